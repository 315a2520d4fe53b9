"""Running a model on a volume, plane by plane."""

from collections.abc import Callable, Iterator, Sequence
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
_BATCH_PIXELS = {"cpu": 120_000, "cuda": 3_000_000}
_CONTEXT_PIXELS = 1  # around the region, whose own edge is where the answer is faded out


@dataclass(frozen=True)
class Prediction:
    hu: Tensor
    disagreement_hu: Tensor  # the range of the planes' answers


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
    def predict(self, hu: Tensor, region: Tensor, conditions: Sequence[float]) -> Prediction:
        """The planes' fused answer within the mask `region`, and the input elsewhere."""
        design, numbers = self.card.design, torch.tensor([conditions], device=self.device)
        answers, batches = [hu.clone() for _ in design.planes], []
        for plane, answer in zip(design.planes, answers, strict=True):
            slices, wanted, out = (volume.permute(PLANES[plane]) for volume in (hu, region, answer))
            network = self.networks[design.network_of(plane)]
            batches += [partial(self._answer, network, slices, box, numbers, out) for box in self._boxes(wanted)]
        self._run(batches)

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
        return Prediction(answers[0], disagreement)

    def _run(self, batches: Sequence[Callable[[], None]]) -> None:
        side_by_side(batches, self.device)

    def _boxes(self, wanted: Tensor) -> Iterator[tuple[slice, ...]]:
        """A few slices each, with the rows and columns that they need. These may reach past the end."""
        design, (count, height, width) = self.card.design, wanted.shape
        step = max(_BATCH_PIXELS[self.device.type] // (height * width * design.bulk), 1)
        shadows = [wanted.view(torch.uint8).amax(axis).cpu().numpy() for axis in (2, 1)]
        for start in range(0, count, step):
            slices = slice(start, min(start + step, count))
            rows, columns = (np.flatnonzero(shadow[slices].any(0)) for shadow in shadows)
            if not len(rows):
                continue
            if design.imported:  # it may normalise over the slice, so that a crop would change its answer
                yield slices, slice(0, height), slice(0, width)
            else:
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


def _around(used: NDArray[np.intp], size: int, cell: int) -> slice:
    """In whole cells of the coarsest level, so that a pixel's answer does not depend on where its crop starts."""
    start, stop = max(int(used[0]) - _CONTEXT_PIXELS, 0), min(int(used[-1]) + 1 + _CONTEXT_PIXELS, size)
    return slice(start - start % cell, stop + -stop % cell)


def ready_to_run(
    card: Card, networks: nn.ModuleDict, device: torch.device, precision: torch.dtype | None = None
) -> Model:
    precision = precision or inference_precision(device, whole_image=not card.design.correction)
    networks = networks.eval().to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Model(card, networks, device, precision)


def load_model(bundle: Path | None = None, device: str = "auto") -> Model:
    """The bundle in that folder, or the starter model, on `auto`, `cpu` or `cuda`."""
    return ready_to_run(*read_bundle(Path(bundle or STARTER)), choose_device(device))
