"""One step of training, on all planes."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from sctmodels.design import PLANES
from sctmodels.devices import training_precision
from sctmodels.training.augmentation import blurred, rotated
from sctmodels.training.muon import Muon
from sctmodels.training.objective import Objective
from sctmodels.training.patches import Batch, Pool
from sctmodels.training.plan import TrainingPlan
from sctmodels.training.process_group import ProcessGroup
from sctmodels.training.recipe import Recipe

_WARM_UP_STEPS = 200
_HIGHEST_DISCRIMINATOR_RATE = 2e-4


def _optimisers(networks: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    if recipe.optimiser == "adam":
        return [torch.optim.Adam(networks.parameters(), weight_decay=recipe.weight_decay, fused=True)]
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in networks.named_parameters():
        (hidden if weight.ndim == 4 and "stem" not in name and "head" not in name else others).append(weight)
    return [Muon(hidden, recipe.weight_decay), torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)]


def learning_rate(recipe: Recipe, step: int) -> float:
    """Constant, or warming up and then falling in a straight line to zero."""
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warmth = min((step + 1) / min(_WARM_UP_STEPS, recipe.steps / 10), 1)
    return recipe.learning_rate * warmth * (1 - step / recipe.steps)


class Trainer:
    def __init__(self, plan: TrainingPlan, pool: Pool, process_group: ProcessGroup) -> None:
        recipe, device = plan.recipe, process_group.device
        self._recipe, self._pool, self._team = recipe, pool, process_group
        precision = training_precision(device) if recipe.precision == "auto" else getattr(torch, recipe.precision)
        self.networks = recipe.design.networks().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if plan.start:
            self.networks.load_state_dict(plan.start.state_dict())
        self._objective = Objective(plan, device, precision)
        self._trained = nn.ModuleList([self.networks, self._objective.discriminators])
        # Small gradients vanish in float16 unless the loss is scaled up. Switched off, the scaler does nothing.
        self._scaler = torch.amp.GradScaler(device.type, 2.0**12, enabled=precision == torch.float16)
        self._optimisers = [(optimiser, math.inf) for optimiser in _optimisers(self.networks, recipe)]
        if judges := list(self._objective.discriminators.parameters()):
            self._optimisers.append((torch.optim.Adam(judges, betas=(0.5, 0.999)), _HIGHEST_DISCRIMINATOR_RATE))

    def _batch(self, plane: str) -> Batch:
        recipe, cell = self._recipe, self._recipe.design.size_multiple
        height = recipe.patch_pixels if plane == "axial" else recipe.patch_slices
        wanted = zip((height, recipe.patch_pixels), PLANES[plane][1:], strict=True)
        # No larger than the pairs, and at least two cells, which a normalisation needs.
        sides = (max(math.ceil(min(side, self._pool.extent[axis]) / cell), 2) * cell for side, axis in wanted)
        count = max(recipe.batch * recipe.patch_pixels // height, 1)
        batch = self._pool.draw(plane, count, (2 * recipe.design.neighbours + 1, *sides))
        if recipe.rotation_degrees and plane == "axial":
            batch = rotated(batch, recipe.rotation_degrees)
        return blurred(batch, recipe.blur_pixels) if recipe.blur_pixels else batch

    def step(self, number: int) -> Tensor:
        """Returns the networks' loss, as a mean over the planes."""
        recipe, total = self._recipe, torch.zeros((), device=self._team.device)
        self._trained.zero_grad()
        for plane in recipe.design.planes:
            loss, of_discriminator = self._objective(self.networks, plane, self._batch(plane))
            self._scaler.scale(loss + of_discriminator).backward()
            total += loss.detach()
        self._team.average([weight.grad for weight in self._trained.parameters() if weight.grad is not None])
        for optimiser, _ in self._optimisers:
            self._scaler.unscale_(optimiser)
        norm = nn.utils.clip_grad_norm_(self.networks.parameters(), recipe.gradient_limit or math.inf)
        if not self._scaler.is_enabled() or norm.isfinite():
            for optimiser, highest_rate in self._optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = min(learning_rate(recipe, number), highest_rate)
                self._scaler.step(optimiser)
        self._scaler.update()
        return total / len(recipe.design.planes)

    def state(self) -> dict[str, Any]:
        optimisers = [optimiser.state_dict() for optimiser, _ in self._optimisers]
        return {"weights": self._trained.state_dict(), "optimisers": optimisers, "scaler": self._scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self._trained.load_state_dict(state["weights"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        for (optimiser, _), saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
