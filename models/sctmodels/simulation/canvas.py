"""Drawing shapes on a voxel grid with the partial volumes of a real CT.

A shape is a level: a volume that is positive inside it. Unions are maxima and intersections minima.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from sctmodels.arrays.filters import gradient
from sctmodels.simulation.random_source import RandomSource

AIR_HU = -1000.0


@dataclass(frozen=True)
class Canvas:
    """A grid centred on the origin, with z to the head, y to the back and x to the patient's left."""

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    random: RandomSource

    @property
    def coarseness(self) -> float:
        """How many times as wide as a planning CT's widest its pixels are, or 1."""
        return max(self.spacing_mm[2] / 1.4, 1)

    def axes_mm(self) -> list[Tensor]:
        """z, y and x, shaped to broadcast."""
        lines = [
            (torch.arange(size, device=self.random.device) - (size - 1) / 2) * step
            for size, step in zip(self.shape, self.spacing_mm, strict=True)
        ]
        return [lines[0][:, None, None], lines[1][None, :, None], lines[2][None, None, :]]

    def field(self, feature_mm: float, stretch_z: float = 1.0) -> Tensor:
        z, y, x = (feature_mm / step for step in self.spacing_mm)
        return self.random.field(self.shape, (z * stretch_z, y, x))

    def fill(self, level: Tensor) -> Tensor:
        """How much of each voxel lies inside."""
        return self.layers(level, [0.0])[0]

    def layers(self, level: Tensor, depths_mm: Sequence[float | Tensor]) -> list[Tensor]:
        """For each depth, how much of each voxel lies deeper than that inside."""
        squares = gradient(level.expand(self.shape)).square_()
        per_voxel = squares.sum(0).sqrt_() + 1e-6
        per_mm = torch.stack([square / step**2 for square, step in zip(squares, self.spacing_mm, strict=True)])
        slope = per_mm.sum(0).sqrt_()
        return [((level - depth * slope) / per_voxel + 0.5).clamp_(0, 1) for depth in depths_mm]


def ellipsoid(axes_mm: Sequence[Tensor], centre_mm: Sequence[float], radii_mm: Sequence[float]) -> Tensor:
    """A level that is roughly the depth in mm."""
    z, y, x = (((axis - at) / radius) ** 2 for axis, at, radius in zip(axes_mm, centre_mm, radii_mm, strict=True))
    return (1 - (y + x + z).sqrt()) * min(radii_mm)


def union(*levels: Tensor) -> Tensor:
    return reduce(torch.maximum, levels)


def enclosed(body: Tensor) -> Tensor:
    """Voxels with tissue to the left, to the right, in front and behind."""
    rows, columns = (body.cummax(axis)[0] & body.flip(axis).cummax(axis)[0].flip(axis) for axis in (1, 2))
    return rows & columns


def paint(hu: Tensor, value: Tensor | float, share: Tensor) -> Tensor:
    return hu + (value - hu) * share
