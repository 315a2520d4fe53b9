"""Training from a set to a bundle, with validation and checkpoints."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

import torch

from sctmodels.bundle import Card, write_bundle
from sctmodels.errors import ModelError
from sctmodels.inference import ready_to_run
from sctmodels.training.pairs import TrainingSet
from sctmodels.training.patches import Pool
from sctmodels.training.recipe import Recipe
from sctmodels.training.trainer import Trainer
from sctmodels.training.validation import validate

CHECKPOINT = "checkpoint.pt"
_STEPS_FOR_EACH_POOL = 200

Progress = Callable[[int, Mapping[str, float] | None], None]


def train(pairs: TrainingSet, recipe: Recipe, out: Path, device: torch.device, progress: Progress) -> Card:
    """Write a bundle into `out`, going on from a checkpoint there. `progress` gets each step and each validation."""
    training = {"data": pairs.origin, "pairs": len(pairs.paths("train")), "recipe": asdict(recipe)}
    card, checkpoint = Card(recipe.name, recipe.design, pairs.preprocessing, training), out / CHECKPOINT
    saved = torch.load(checkpoint, device, weights_only=True) if checkpoint.exists() else None
    if (saved and saved["training"] != training) or (not saved and any(out.glob("*"))):
        raise ModelError(f"{out} already holds something else. Give a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    done = saved["step"] if saved else 0
    torch.manual_seed(recipe.seed + done)
    pool = Pool(pairs.paths("train"), device)
    trainer = Trainer(recipe, pool, device)
    if saved:
        trainer.restore(saved["trainer"])

    for step in range(done, recipe.steps):
        if step == done or (not pool.holds_all and step % _STEPS_FOR_EACH_POOL == 0):
            pool.refill()
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            trainer.step(step)
        scores = None
        if (step + 1) * recipe.validations // recipe.steps > step * recipe.validations // recipe.steps:
            scores = validate(ready_to_run(card, copy.deepcopy(trainer.networks), device), pairs.paths("validation"))
            if not math.isfinite(scores["mae_hu"]):
                raise ModelError(f"Training diverged before step {step + 1}. Lower the recipe's learning_rate.")
            card = replace(card, scores={"validation": scores, "pairs": len(pairs.paths("validation"))})
            if step + 1 < recipe.steps:
                torch.save({"step": step + 1, "training": training, "trainer": trainer.state()}, out / "partial")
                (out / "partial").replace(checkpoint)
        progress(step + 1, scores)
    card = write_bundle(out, card, trainer.networks)
    checkpoint.unlink(missing_ok=True)
    return card
