"""Running a model on a volume, plane by plane."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad

from sctmodels.arrays.slabs import for_each_slab
from sctmodels.arrays.threads import side_by_side
from sctmodels.bundle import STARTER, Card, read_bundle
from sctmodels.design import PLANES
from sctmodels.devices import choose_device, inference_precision

# A CPU is quickest while a batch's features stay in its cache; a GPU wants few, large batches.
_BATCH_PIXELS = {"cpu": 200_000, "cuda": 3_000_000}
_CONTEXT_PIXELS = 1  # around the region, whose own edge is where the answer is faded out
_SIZE_STEP = 16  # pixels. torch compiles kernels for each size of crop, which takes longer than a few more pixels do.
_WIDEST_GAP = 16  # rows. What lies farther from the patient, as a couch does, gets a crop of its own.
_SAMPLE_STEP, _FEWEST_SAMPLES = 32, 5_000  # slices, voxels
# From simulated heads, chests and pelvises. Up to this mean difference, sparing two planes adds under 1 HU of error.
_AGREEING_HU = 25
_RANGE_OF_THREE = 1.4  # answers, over the mean difference of the axial one from another


@dataclass(frozen=True)
class Prediction:
    hu: Tensor
    mean_disagreement_hu: float  # the range of the planes' answers, over the region
    disagreement: Callable[[], Tensor]  # that range at each voxel. If planes were spared, it runs the sagittal one.


@dataclass(frozen=True)
class _Scan:
    hu: Tensor
    region: Tensor
    conditions: Tensor


@dataclass(frozen=True)
class Model:
    card: Card
    networks: nn.ModuleDict
    device: torch.device
    precision: torch.dtype

    @property
    def name(self) -> str:
        return self.card.name

    @property
    def sha256(self) -> str:
        return self.card.sha256

    @torch.inference_mode()
    def predict(self, hu: Tensor, region: Tensor, conditions: Sequence[float], *, sparing: bool = False) -> Prediction:
        """The planes' fused answer within the mask `region`, and the input elsewhere.

        If `sparing`, the axial answer alone is taken where samples of the other planes agree with it.
        """
        design, scan = self.card.design, _Scan(hu, region, torch.tensor([conditions], device=self.device))
        if not (sparing and design.planes == tuple(PLANES) and design.correction and not design.imported):
            return self._fused(scan, self._answers(scan, dict.fromkeys(design.planes, 1)))
        axial, *samples = self._answers(scan, {"axial": 1, "coronal": _SAMPLE_STEP, "sagittal": _SAMPLE_STEP})
        apart_hu = torch.cat([
            (_sampled(sample, plane) - _sampled(axial, plane))[_sampled(region, plane)]
            for plane, sample in zip(design.planes[1:], samples, strict=True)
        ]).abs_()  # fmt: skip
        del samples
        if len(apart_hu) < _FEWEST_SAMPLES or not apart_hu.mean() <= _AGREEING_HU:
            return self._fused(scan, [axial, *self._answers(scan, dict.fromkeys(design.planes[1:], 1))])
        torch.where(region, axial, hu, out=axial)
        return Prediction(axial, _RANGE_OF_THREE * float(apart_hu.mean()), partial(self._apart_from, axial, scan))

    @torch.inference_mode()
    def _apart_from(self, axial: Tensor, scan: _Scan) -> Tensor:
        (sagittal,) = self._answers(scan, {"sagittal": 1})
        return sagittal.sub_(axial).abs_().mul_(scan.region)

    def _answers(self, scan: _Scan, steps: Mapping[str, int]) -> list[Tensor]:
        """For each plane, the answer on every so many of its slices."""
        answers, batches = [scan.hu.clone() for _ in steps], []
        for (plane, every), answer in zip(steps.items(), answers, strict=True):
            slices, wanted, out = (volume.permute(PLANES[plane]) for volume in (scan.hu, scan.region, answer))
            run = partial(self._answer, self.networks[self.card.design.network_of(plane)], slices)
            batches += [partial(run, box, scan.conditions, out) for box in self._boxes(wanted, every)]
        self._run(batches)
        return answers

    def _fused(self, scan: _Scan, answers: list[Tensor]) -> Prediction:
        design, hu, region = self.card.design, scan.hu, scan.region
        # The results take the places of the first and the last answer.
        disagreement = answers[-1] if answers[1:] else torch.empty_like(hu)

        def join(slices: slice) -> None:
            planes = [answer[slices] for answer in answers]
            highest, lowest, total = (reduce(step, planes) for step in (torch.maximum, torch.minimum, torch.add))
            median = design.fusion == "median" and len(planes) == 3
            fused = total - highest - lowest if median else total / len(planes)
            torch.mul(highest - lowest, region[slices], out=disagreement[slices])
            torch.where(region[slices], fused, hu[slices], out=planes[0])

        for_each_slab(join, hu.shape, self.device)
        return Prediction(answers[0], float(disagreement.sum() / region.count_nonzero()), lambda: disagreement)

    def _run(self, batches: Sequence[Callable[[], None]]) -> None:
        side_by_side(batches, self.device)

    def _boxes(self, wanted: Tensor, every: int) -> Iterator[tuple[slice, ...]]:
        """A few slices each, with the rows and columns that they need. These may reach past the end."""
        design, (count, height, width) = self.card.design, wanted.shape
        step = max(_BATCH_PIXELS[self.device.type] // (height * width * design.bulk), 1) if every == 1 else 1
        mask = wanted.cpu().numpy()
        shadows = np.asarray(mask.any(2))
        for start in range(every // 2, count, step * every):
            slices = slice(start, min(start + step, count))
            if not len(used := np.flatnonzero(shadows[slices].any(0))):
                continue
            if design.imported:  # it may normalise over the slice, so that a crop would change its answer
                yield slices, slice(0, height), slice(0, width)
                continue
            for rows in np.split(used, np.flatnonzero(np.diff(used) > _WIDEST_GAP) + 1):
                columns = np.flatnonzero(mask[slices, rows[0] : rows[-1] + 1].any((0, 1)))
                yield slices, _around(rows, height, design.size_multiple), _around(columns, width, design.size_multiple)

    def _answer(self, network: nn.Module, hu: Tensor, box: tuple[slice, ...], conditions: Tensor, out: Tensor) -> None:
        design, (slices, rows, columns), target = self.card.design, box, out[box]
        first, stop = slices.start - design.neighbours, slices.stop + design.neighbours
        _, height, width = target.shape
        beyond = 0, columns.stop - columns.start - width, 0, rows.stop - rows.start - height
        part = hu[max(first, 0) : stop, rows, columns].contiguous()
        padded = pad(part[None], (*beyond, max(-first, 0), max(stop - len(hu), 0)), "replicate")[0]
        stacks = padded.unfold(0, 2 * design.neighbours + 1, 1).permute(0, 3, 1, 2)
        target.copy_(design.apply(network, stacks, conditions, self.precision)[:, :height, :width])


def _sampled(volume: Tensor, plane: str) -> Tensor:
    return volume.permute(PLANES[plane])[_SAMPLE_STEP // 2 :: _SAMPLE_STEP]


def _around(used: NDArray[np.intp], size: int, cell: int) -> slice:
    """In whole cells of the coarsest level, so that a pixel's answer does not depend on where its crop starts."""
    start, stop = max(int(used[0]) - _CONTEXT_PIXELS, 0), min(int(used[-1]) + 1 + _CONTEXT_PIXELS, size)
    start, whole, step = start - start % cell, size + -size % cell, math.lcm(cell, _SIZE_STEP)
    length = min(stop - start + (start - stop) % step, whole)
    start -= min(max(start + length - whole, (start + length - stop) // 2 // cell * cell), start)
    return slice(start, start + length)


def ready_to_run(
    card: Card, networks: nn.ModuleDict, device: torch.device, precision: torch.dtype | None = None
) -> Model:
    precision = precision or inference_precision(device, whole_image=not card.design.correction)
    networks = networks.eval().to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Model(card, networks, device, precision)


def load_model(bundle: Path | None = None, device: str = "auto") -> Model:
    """The bundle in that folder, or the starter model, on `auto`, `cpu` or `cuda`."""
    return ready_to_run(*read_bundle(Path(bundle or STARTER)), choose_device(device))
