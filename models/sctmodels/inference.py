"""Running a model on a volume, plane by plane."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sctmodels.bundle import STARTER, Card, read_bundle
from sctmodels.design import PLANES
from sctmodels.devices import choose_device, inference_precision
from sctmodels.filters import bounding_box

# A CPU is quickest while a batch's features stay in its cache; a GPU wants few, large batches.
_BATCH_PIXELS = {"cpu": 150_000, "cuda": 3_000_000}
_CONTEXT_PIXELS = 4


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
    commissioned: bool = False

    @property
    def name(self) -> str:
        return self.card.name

    @property
    def sha256(self) -> str:
        return self.card.sha256

    @torch.inference_mode()
    def predict(self, hu: Tensor, region: Tensor, conditions: Sequence[float]) -> Prediction:
        """The planes' fused answer within the mask `region`, and the input elsewhere."""
        numbers = torch.tensor([conditions], device=self.device)
        planes = [self._one_plane(plane, hu, region, numbers) for plane in self.card.design.planes]
        highest, lowest, total = (reduce(join, planes) for join in (torch.maximum, torch.minimum, torch.add))
        median = self.card.design.fusion == "median" and len(planes) == 3
        fused = total - highest - lowest if median else total / len(planes)
        return Prediction(torch.where(region, fused, hu), (highest - lowest).mul_(region))

    def _one_plane(self, plane: str, hu: Tensor, region: Tensor, conditions: Tensor) -> Tensor:
        design, result = self.card.design, hu.clone()
        slices, wanted, answers = (volume.permute(PLANES[plane]) for volume in (hu, region, result))
        count, height, width = slices.shape
        reach, cell = design.neighbours, design.size_multiple
        padded = pad(slices[None], (0, cell, 0, cell, reach, reach), "replicate")[0]
        stacks = padded.unfold(0, 2 * reach + 1, 1).permute(0, 3, 1, 2)
        step = max(_BATCH_PIXELS[self.device.type] // (height * width * design.bulk), 1)
        for start in range(0, count, step):
            if not (batch := wanted[start : start + step]).any():
                continue
            if design.imported:  # it may normalise over the slice, so that a crop would change its answer
                rows, columns = slice(height), slice(width)
            else:
                rows, columns = bounding_box(batch, (0, _CONTEXT_PIXELS, _CONTEXT_PIXELS))[1:]
                rows, columns = _on_the_lattice(rows, cell), _on_the_lattice(columns, cell)
            stack = stacks[start : start + step, :, rows, columns]
            target = answers[start : start + step, rows, columns]
            answer = design.apply(self.networks[design.network_of(plane)], stack, conditions, self.precision)
            target.copy_(answer[:, : target.shape[1], : target.shape[2]])
        return result


def _on_the_lattice(side: slice, cell: int) -> slice:
    """Widen to whole cells of the coarsest level, so that a pixel's answer does not depend on where its crop starts."""
    return slice(side.start - side.start % cell, side.stop + -side.stop % cell)


def ready_to_run(
    card: Card, networks: nn.ModuleDict, device: torch.device, precision: torch.dtype | None = None
) -> Model:
    precision = precision or inference_precision(device, whole_image=not card.design.correction)
    networks = networks.eval().to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Model(card, networks, device, precision)


def load_model(bundle: Path | None = None, device: str = "auto") -> Model:
    """The bundle in that folder, or the starter model, on `auto`, `cpu` or `cuda`."""
    return ready_to_run(*read_bundle(Path(bundle or STARTER)), choose_device(device))
