"""How far a synthetic CT is from a reference."""

from collections.abc import Sequence

import torch
from torch import Tensor

_SHORTEST_RAY_MM = 30


def electron_density(hu: Tensor) -> Tensor:
    """Relative to water, by a generic curve with one slope below water and half of it above."""
    return 1 + hu.clamp(-1000, 0) / 1000 + hu.clamp(0, 3000) * 0.00055


def mean_absolute_error_hu(hu: Tensor, reference: Tensor, mask: Tensor) -> float:
    return float((hu - reference)[mask].abs().mean())


def path_error_mm(hu: Tensor, reference: Tensor, mask: Tensor, spacing_mm: Sequence[float]) -> float:
    """The mean absolute error in water-equivalent length of the lateral and vertical rays through the mask."""
    excess = (electron_density(hu) - electron_density(reference)) * mask
    rays = [
        excess.sum(axis)[mask.sum(axis) * spacing_mm[axis] > _SHORTEST_RAY_MM] * spacing_mm[axis] for axis in (1, 2)
    ]
    return float(torch.cat(rays).abs().mean())
