"""Training from a plan to a bundle, with validation, early stopping and checkpoints."""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sctmodels.bundle import Card, write_bundle
from sctmodels.errors import ModelError
from sctmodels.inference import ready_to_run
from sctmodels.training.checkpoint import CHECKPOINT, random_state, read_checkpoint, set_random_state, write_checkpoint
from sctmodels.training.curves import CURVES, Curves
from sctmodels.training.patches import Pool
from sctmodels.training.plan import TrainingPlan
from sctmodels.training.process_group import ProcessGroup
from sctmodels.training.trainer import Trainer
from sctmodels.training.validation import validate

_POINTS_OF_A_CURVE = 200
_SEEDS_APART = 2**30

Progress = Callable[[int, Curves], None]


class _Diverged(ModelError):
    pass


class _Run:
    def __init__(self, plan: TrainingPlan, process_group: ProcessGroup) -> None:
        self._plan, self._recipe, self._team = plan, plan.recipe, process_group
        # The members start from the same weights, and then draw different patches.
        torch.manual_seed(plan.recipe.seed)
        self._pool = Pool(plan.training, plan.recipe, process_group)
        self._trainer = Trainer(plan, self._pool, process_group)
        if not process_group.leads:
            torch.manual_seed(plan.recipe.seed + process_group.rank * _SEEDS_APART)
        self.step, self.curves, self.diverged = 0, Curves(), False
        self._best: dict[str, Tensor] = {}
        self._loss_sum = torch.zeros((), device=process_group.device)
        self._before_refill: list[Tensor] = []

    @property
    def finished(self) -> bool:
        return self.step == self._recipe.steps or self.curves.has_stalled(self._recipe.patience)

    def _is_due(self, times_in_all: int) -> bool:
        return self.step * times_in_all // self._recipe.steps > (self.step - 1) * times_in_all // self._recipe.steps

    def _refill(self) -> None:
        self._before_refill = random_state(self._team.device)
        self._pool.refill()

    def advance(self) -> None:
        if not self.step or self._pool.is_spent(self.step):
            self._refill()
        # What is left in float32, such as the variances in SSIM, needs all of its digits.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            self._loss_sum += self._trainer.step(self.step)
        self.step += 1
        if self._is_due(_POINTS_OF_A_CURVE):
            self._team.average([self._loss_sum])
            self._require_finite(loss := float(self._loss_sum) / (self.step - max(self.curves.losses, default=0)))
            self.curves.losses[self.step] = round(loss, 6)
            self._loss_sum.zero_()
        if self._is_due(self._recipe.validations):
            self.validate()

    def _require_finite(self, value: float) -> None:
        if not abs(value) < 1e6:
            raise _Diverged(f"Training diverged by step {self.step}. Lower the recipe's learning_rate.")

    def validate(self) -> None:
        networks, process_group = self._trainer.networks, self._team
        process_group.average([statistics for statistics in networks.buffers() if statistics.is_floating_point()])
        model = ready_to_run(self._plan.card, copy.deepcopy(networks), process_group.device)
        scores = validate(model, self._plan.validation, process_group)
        self._require_finite(scores["mae_hu"])
        self.curves.scores[self.step] = scores
        if self._recipe.keep == "best" and self.curves.best_step == self.step:
            self._best = {name: value.to("cpu", copy=True) for name, value in networks.state_dict().items()}

    def state(self) -> dict[str, Any]:
        members = self._team.gather((self._before_refill, random_state(self._team.device), float(self._loss_sum)))
        shared = {"step": self.step, "curves": vars(self.curves), "best": self._best, "trainer": self._trainer.state()}
        return shared | {"members": members}

    def restore(self, state: dict[str, Any]) -> None:
        self.step, self.curves, self._best = state["step"], Curves(**state["curves"]), state["best"]
        self._trainer.restore(state["trainer"])
        before_refill, latest, loss_sum = state["members"][self._team.rank]
        set_random_state(before_refill, self._team.device)
        self._refill()
        set_random_state(latest, self._team.device)
        self._loss_sum.fill_(loss_sum)

    def write(self, out: Path) -> Card:
        card, scores, kept = self._plan.card, self.curves.scores, self.curves.best_step if self._best else self.step
        if self._best:
            self._trainer.networks.load_state_dict(self._best)
        found = {"validation": scores[kept], "pairs": len(self._plan.validation.paths)}
        card = replace(
            card,
            training={**card.training, "stopped_at_step": self.step, "kept_step": kept, "diverged": self.diverged},
            scores=found | ({"before_fine_tuning": scores[0]} if 0 in scores else {}),
        )
        self.curves.write(out / CURVES)
        card = write_bundle(out, card, self._trainer.networks)
        (out / CHECKPOINT).unlink(missing_ok=True)
        return card


def _train(plan: TrainingPlan, out: Path, process_group: ProcessGroup, progress: Progress) -> Card | None:
    saved = read_checkpoint(out, plan.card)
    if len(set(process_group.gather(saved and saved["step"]))) > 1:
        raise ModelError(f"The processes see different checkpoints. {out} must be on a disk that all hosts share.")
    out.mkdir(parents=True, exist_ok=True)
    run = _Run(plan, process_group)
    if saved:
        run.restore(saved)
        del saved
    elif plan.start:  # the first model competes too, so that the best is never worse than it
        run.validate()
        progress(0, run.curves)
    while not run.finished:
        try:
            run.advance()
        except _Diverged:
            if plan.recipe.keep != "best" or not run.curves.scores:
                raise
            run.diverged = True  # the best weights so far are still good
            break
        if not run.finished and (run.step in run.curves.scores or run.step % plan.recipe.checkpoint_steps == 0):
            state = run.state()
            if process_group.leads:
                write_checkpoint(out, plan.card, state)
                run.curves.write(out / CURVES)
        progress(run.step, run.curves)
    return run.write(out) if process_group.leads else None


def train(
    plan: TrainingPlan, out: Path, process_group: ProcessGroup, progress: Progress = lambda *_: None
) -> Card | None:
    """Write a bundle into `out`, going on from a checkpoint there. The team's leader gets its card."""
    try:
        return _train(plan, out, process_group, progress)
    except torch.OutOfMemoryError as error:
        raise ModelError("The GPU has too little memory. Lower the recipe's batch or patch_pixels.") from error
    except OSError as error:
        raise ModelError(f"The model cannot be written to {out}: {error}") from error
