"""Training the change detector on simulated scans, whose true anatomy is known."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, binary_cross_entropy_with_logits

from sctmodels.arrays.filters import bounding_box, gaussian, gradient, length_squared
from sctmodels.change_detector import VOXEL_MM, ChangeDetector, Detection, Evidence
from sctmodels.devices import has_bfloat16
from sctmodels.simulation.canvas import AIR_HU, Canvas, enclosed
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.wide_changes import with_faint_lesions, with_wide_changes
from sctmodels.training.muon import Muon
from sctmodels.training.pairs import read_tensors, write_tensors

STEPS = 36000
_LEARNING_RATE, _WARM_UP_STEPS, _WEIGHT_DECAY, _CHECKPOINT_STEPS = 0.0008, 150, 0.03, 250
_CROP_VOXELS = (32, 64, 96)
Change = Callable[[Canvas, Tensor], Tensor]
# The share of examples that get each kind of further change as they are drawn. Half as many get it at planning.
_MORE_CHANGES = (0.25, partial(with_wide_changes, rate=1, contrast_agent=0.1)), (0.6, with_faint_lesions)
# Tissue has changed where it differs by more than this, plus what a small misalignment does to an edge.
_CHANGE_HU, _MISALIGNMENT_VOXELS, _CHANGE_BLUR_VOXELS = 22, 0.2, 0.8
_EDGE_HU_PER_VOXEL = 120  # a slope that halves a voxel's weight
_WEIGHT_OF_CHANGES = 3  # in the offsets' loss, beyond 1: elsewhere the calibration corrects them
_WEIGHT_OF_SMALL_CHANGES, _SMALL_CHANGE_VOXELS = 2, 2.0  # beyond 1, or whole lungs and organs would drown them
_OFFSET_LOSS_HU = 20  # beyond it the loss grows as a logarithm, so that hopeless scans do not take over

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    evidence: Evidence
    truth_hu: Tensor

    @classmethod
    def around_the_patient(cls, evidence: Evidence, truth_hu: Tensor) -> "Example":
        box = bounding_box((evidence.seen > 0) & (truth_hu > -300), (1, 4, 4))
        return cls(evidence, truth_hu).mapped(lambda volume: volume[box])

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Example":
        return Example(Evidence(*map(function, vars(self.evidence).values())), function(self.truth_hu))

    def write(self, path: Path) -> None:
        half = self.mapped(Tensor.half)
        write_tensors(vars(half.evidence) | {"truth_hu": half.truth_hu}, path)

    @classmethod
    def read(cls, path: Path) -> "Example":
        tensors = read_tensors(path, torch.device("cpu"))
        truth_hu = tensors.pop("truth_hu")
        return cls(Evidence(**tensors), truth_hu)


def _augmented(example: Example, random: RandomSource) -> Example:
    sizes = [min(size - size % 2, most) for size, most in zip(example.truth_hu.shape, _CROP_VOXELS, strict=True)]
    starts = [random.below(whole - size + 1) for whole, size in zip(example.truth_hu.shape, sizes, strict=True)]
    box = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
    mirrored = [axis for axis in range(3) if random.chance(0.5)]
    example = example.mapped(lambda volume: volume[box].flip(mirrored).float())
    canvas = Canvas(tuple(sizes), (VOXEL_MM,) * 3, random)
    for chance, change in _MORE_CHANGES:
        if random.chance(chance):
            example = _changed_today(example, canvas, change)
        if random.chance(chance / 2):
            example = _changed_at_planning(example, canvas, change)
    return example


def _added_hu(canvas: Canvas, hu: Tensor, change: Change) -> Tensor:
    hu = hu.clamp(min=AIR_HU)
    return gaussian(change(canvas, hu) - hu, (0.5,) * 3)


def _changed_today(example: Example, canvas: Canvas, change: Change) -> Example:
    evidence, more_hu = example.evidence, _added_hu(canvas, example.truth_hu, change)
    return Example(replace(evidence, today_hu=evidence.today_hu + more_hu * evidence.seen), example.truth_hu + more_hu)


def _changed_at_planning(example: Example, canvas: Canvas, change: Change) -> Example:
    evidence = example.evidence
    planned_hu = evidence.planned_hu + _added_hu(canvas, evidence.planned_hu, change)
    today_hu = torch.lerp(planned_hu, evidence.today_hu, evidence.seen)
    return replace(example, evidence=replace(evidence, planned_hu=planned_hu, today_hu=today_hu))


def losses(detection: Detection, example: Example) -> tuple[Tensor, Tensor]:
    """The cross-entropy of what has changed, and the offsets' mean error in HU."""
    evidence, truth_hu = example.evidence, example.truth_hu
    slope = length_squared(gradient(evidence.planned_hu)).sqrt_()
    change_hu, near_slope = gaussian(torch.stack([truth_hu - evidence.planned_hu, slope]), (_CHANGE_BLUR_VOXELS,) * 3)
    changed = change_hu.abs() > _CHANGE_HU + _MISALIGNMENT_VOXELS * near_slope
    patient = enclosed(torch.maximum(truth_hu, evidence.planned_hu) > -700)
    weight = evidence.seen * (0.03 + patient) / (1 + length_squared(gradient(truth_hu)) / _EDGE_HU_PER_VOXEL**2)
    of_offsets = weight * (truth_hu < 350) * (1 + _WEIGHT_OF_CHANGES * changed)
    today_hu = evidence.today_hu.clamp(min=AIR_HU - 100)
    air = (today_hu / AIR_HU).clamp(0, 1)
    volumes = weight, changed.float(), of_offsets * (today_hu - truth_hu), of_offsets * air, of_offsets * (1 - air)
    weight, changed, error_hu, air, tissue = avg_pool3d(torch.stack(volumes), 2)
    changed = (2 * changed).clamp(max=1)
    emphasis = 1 + _WEIGHT_OF_SMALL_CHANGES * changed * (1 - gaussian(changed, (_SMALL_CHANGE_VOXELS,) * 3)) ** 2
    entropy = binary_cross_entropy_with_logits(detection.logit, changed, weight * emphasis, reduction="sum")
    left_hu = error_hu - air * detection.offsets_hu[0] - tissue * detection.offsets_hu[1]
    total = weight.sum() + 100
    return entropy / total, (left_hu.abs() * emphasis).sum() / total


def train_detector(examples: Sequence[Path], checkpoint: Path, weights: Path, steps: int = STEPS) -> None:
    """On the CPU. It goes on from the checkpoint, and writes the weights with each."""
    torch.manual_seed(0)
    detector, first = ChangeDetector().to(memory_format=torch.channels_last_3d), 0  # type: ignore[call-overload]
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in detector.named_parameters():
        (hidden if weight.ndim > 1 and "head" not in name else others).append(weight)
    optimisers = Muon(hidden, _WEIGHT_DECAY), torch.optim.Adam(others, betas=(0.9, 0.99))
    parts = detector, *optimisers
    if checkpoint.exists():
        first, *states = torch.load(checkpoint, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    totals = torch.zeros(2)
    for step in range(first, steps):
        random = RandomSource(step)
        example = _augmented(Example.read(examples[random.below(len(examples))]), random)
        with torch.autocast("cpu", torch.bfloat16, has_bfloat16(random.device)):
            detection = detector(example.evidence.channels())
        entropy, error_hu = losses(detection, example)
        detector.zero_grad()
        (entropy + (error_hu / _OFFSET_LOSS_HU).log1p()).backward()
        nn.utils.clip_grad_norm_(detector.parameters(), 1)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = _LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / steps)
            optimiser.step()
        totals += torch.stack([entropy, error_hu]).detach()
        if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == steps:
            log.info("Step %d: cross-entropy %.3f, offsets %.1f HU", step + 1, *totals / _CHECKPOINT_STEPS)
            totals.zero_()
            torch.save([step + 1, *(part.state_dict() for part in parts)], checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            write_tensors({name: value.half() for name, value in detector.state_dict().items()}, weights)
