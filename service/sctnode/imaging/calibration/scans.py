"""What the calibration is given."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian
from sctnode.imaging.volume import AIR_HU, Grid, Volume

HIGHEST_HU = 2200  # metal says nothing about tissue
SOFT_HU = 150  # fat and muscle lie within so much of water
BONE_HU = 100  # above it, the two scanners' spectra give different values
_RIM_MM = 10  # the depth over which the error of a truncated scan falls to a third
_MOSTLY_SEEN = 0.85


@dataclass(frozen=True)
class Gantry:
    """The linac's axis of rotation, which is taken to run along z."""

    axis_mm: tuple[float, float]  # (y, x), from the grid's corner
    radius_mm: float  # of the field of view

    def from_axis_mm(self, grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
        """y and x of each row and column, shaped to broadcast."""
        y, x = (
            (torch.arange(size, device=device) + 0.5) * step - axis
            for size, step, axis in zip(grid.shape[1:], grid.spacing_mm[1:], self.axis_mm, strict=True)
        )
        return y[:, None], x

    def rim(self, grid: Grid, device: torch.device) -> Tensor:
        """1 at the edge of the field of view, falling quickly towards the axis."""
        return ((torch.hypot(*self.from_axis_mm(grid, device)) - self.radius_mm) / _RIM_MM).clamp_(max=0).exp_()


@dataclass(frozen=True)
class ScanPair:
    """A CBCT and a planning CT, rigidly aligned on one grid around the field of view."""

    grid: Grid
    cbct: Tensor  # in its own grey scale, and at its floor where it has seen nothing
    seen: Tensor  # the share of each voxel that the CBCT has measured
    planning_hu: Tensor
    whole_planning: Volume  # with all that the rays cross outside the field of view; it may be coarse
    gantry: Gantry
    floor: float  # the lowest value that the scanner writes


def softened(
    cbct: Tensor, seen: Tensor, planning_hu: Tensor, sigma_voxels: tuple[float, ...]
) -> tuple[Tensor, Tensor, Tensor]:
    """A CBCT, what it has seen and a planning CT, a little blurred. Nothing unseen gets into the CBCT."""
    whole = (seen > 0.99).float()
    stacked = torch.stack([cbct * whole, whole, planning_hu.clamp(AIR_HU, HIGHEST_HU)])
    weighted, share, planning_hu = gaussian(stacked, sigma_voxels)
    return weighted / (share + 1e-6), share > _MOSTLY_SEEN, planning_hu
