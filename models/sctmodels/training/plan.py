"""What one training run will do: a recipe, fitted to a set and to the model that it starts from."""

import math
import random
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from torch import nn

from sctmodels.bundle import STARTER, Card, read_bundle
from sctmodels.errors import ModelError
from sctmodels.training.pairs import TrainingSet
from sctmodels.training.perceptual import PerceptualLoss
from sctmodels.training.recipe import Recipe
from sctmodels.training.stream import PairStream

_STEPS_FOR_EACH_VALIDATION = 50  # at least, in a run that is cut short


@dataclass(frozen=True)
class TrainingPlan:
    recipe: Recipe  # counted in steps, with the design that is trained
    card: Card  # still without scores and hash
    training: PairStream
    validation: PairStream
    start: nn.ModuleDict | None
    perceptual: PerceptualLoss | None


def _fraction(paths: list[Path], recipe: Recipe) -> tuple[Path, ...]:
    """Of the patients. Under one seed, a smaller fraction is part of every larger one."""
    patient_of = {path: path.stem.partition("-")[0] for path in paths}
    patients = sorted(set(patient_of.values()))
    random.Random(recipe.seed).shuffle(patients)
    chosen = set(patients[: max(round(recipe.data_fraction * len(patients)), 1)])
    return tuple(path for path in paths if patient_of[path] in chosen)


def _in_steps(recipe: Recipe, training: PairStream, processes: int, max_steps: int | None) -> Recipe:
    """An epoch draws a patch for each axial slice, or as many as would cover it."""
    patches = sum(z * max(y * x / recipe.patch_pixels**2, 1) for z, y, x in training.shapes)
    steps = recipe.steps or recipe.epochs * math.ceil(patches / (recipe.batch * processes))
    if max_steps and max_steps < steps:
        validations = min(recipe.validations, max(max_steps // _STEPS_FOR_EACH_VALIDATION, 1))
        return replace(recipe, steps=max_steps, epochs=0, validations=validations)
    return replace(recipe, steps=steps, epochs=0)


def make_plan(
    pairs: TrainingSet,
    recipe: Recipe,
    *,
    start: Path | None = None,
    vgg: Path | None = None,
    max_steps: int | None = None,
    processes: int = 1,
) -> TrainingPlan:
    """`start` is the bundle to fine-tune, the starter unless given. `vgg` is a file to use instead of the hub's."""
    if start and not recipe.fine_tune:
        raise ModelError(f"The recipe {recipe.name} trains a new model. To go on from another, use `fine-tune`.")
    first, networks = read_bundle(start or STARTER) if recipe.fine_tune else (None, None)
    if first:
        recipe = replace(recipe, design=first.design, calibrate=first.preprocessing.calibrate)
    if recipe.calibrate and not pairs.preprocessing.calibrate:
        raise ModelError(f"The model needs calibrated scans, but {pairs.folder} was prepared without calibration.")
    training = PairStream(_fraction(pairs.paths("train"), recipe), recipe.calibrate)
    # In a trial of a few steps, validating on every pair would take far longer than the training.
    validation = PairStream(tuple(pairs.paths("validation")[:max_steps]), recipe.calibrate)
    validation.check()
    recipe = _in_steps(recipe, training, processes, max_steps)
    perceptual = PerceptualLoss.pretrained(vgg) if recipe.perceptual_loss else None

    history = {"data": pairs.origin, "pairs": len(training.paths), "processes": processes, "recipe": asdict(recipe)}
    if first:
        history["fine_tuned_from"] = {"name": first.name, "sha256": first.sha256, "training": first.training}
    if perceptual:
        history["vgg_sha256"] = perceptual.sha256()
    covers = recipe.covers or pairs.regions() or (first.covers if first else ())
    preprocessing = replace(pairs.preprocessing, calibrate=recipe.calibrate)
    card = Card(recipe.name, recipe.design, preprocessing, history, covers=covers)
    return TrainingPlan(recipe, card, training, validation, networks, perceptual)
