"""Where a known change can be inserted into a patient, and how much contrast the CBCT has there.

Places are in mm from the corner of the case's box, along z, y and x. The thresholds are set by judgement.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, resize
from sctnode.commissioning.cases import Case
from sctnode.imaging.resampling import coarsened
from sctnode.imaging.volume import Grid

_COARSE_MM = 4
_RAMP_HU = 80  # past a tissue's range, its share falls to zero over this much
_EDGE_MM = 3  # the width of a ball's edge
_RIM_MM = 5  # is not measured, since the two scans may be that far out of register
_GAP_MM = 15  # between two balls
_LEAST_FILL = 0.8  # the share of a ball that its tissue must fill
_LEAST_CORE_CC = 1
_LEAST_LUNG_CC = 200  # more than gas in the bowel and the edges of airways amount to
_LUNG_BLUR_MM = 6  # wider than its vessels, and than the edge of any air
# The contrast is measured on detail that is coarser than the misregistration and finer than the shading.
_DETAIL_MM, _SHADING_MM, _NEIGHBOURHOOD_MM = 3, 10, 20
_METAL_HU = 1500


class Tissue(Enum):
    """Each with its range in HU."""

    SOFT = -150, 150
    ORGAN = 0, 150  # what takes up contrast agent
    LUNG = -950, -550

    def share_of(self, hu: Tensor) -> Tensor:
        low, high = self.value
        return (1 + torch.minimum(hu - low, high - hu) / _RAMP_HU).clamp_(0, 1)


@dataclass(frozen=True)
class Site:
    share: Tensor  # of each voxel of the box
    core: Tensor  # where the change is measured
    centre_mm: Sequence[float]
    radius_mm: float


def _axes_mm(grid: Grid) -> list[Tensor]:
    sides = enumerate(zip(grid.shape, grid.spacing_mm, strict=True))
    return [((torch.arange(size) + 0.5) * step).view(-1, *[1] * (2 - axis)) for axis, (size, step) in sides]


def _distance_mm(grid: Grid, point_mm: Sequence[float]) -> Tensor:
    z, y, x = ((axis - at) ** 2 for axis, at in zip(_axes_mm(grid), point_mm, strict=True))
    return (z + y + x).sqrt_()


def _cc(mask: Tensor, grid: Grid) -> float:
    return float(mask.sum()) * math.prod(grid.spacing_mm) / 1000


class Anatomy:
    def __init__(self, case: Case) -> None:
        self._case, self._grid = case, case.planning.grid.cropped(case.box)
        self._coarse = coarsened(self._grid, _COARSE_MM)
        self._planned_hu, self._todays_hu, self._scored = (
            resize(volume, self._coarse.shape)
            for volume in (torch.from_numpy(case.planning.hu[case.box]), case.reference_hu, case.scored.float())
        )

    def ball_in(
        self, tissue: Tissue, diameter_mm: float, others: Iterable[Site], random: np.random.Generator
    ) -> Site | None:
        """A ball at a random place where both scans show that tissue, or None if there is no room."""
        if tissue is Tissue.LUNG and _cc(self._lungs, self._coarse) < _LEAST_LUNG_CC:
            return None
        radius_mm, where = diameter_mm / 2, self._in_both(tissue)
        # A Gaussian of this width has the ball's variance. The box ends where the field of view does.
        fits = where & (self._blurred(where.float(), radius_mm / math.sqrt(5)) > _LEAST_FILL)
        for axis, size, step in zip(_axes_mm(self._coarse), self._coarse.shape, self._coarse.spacing_mm, strict=True):
            fits &= (axis > radius_mm) & (axis < size * step - radius_mm)
        for other in others:
            fits &= _distance_mm(self._coarse, other.centre_mm) > radius_mm + other.radius_mm + _GAP_MM
        if not fits.any():
            return None
        centre_mm = ((random.choice(fits.nonzero().numpy()) + 0.5) * self._coarse.spacing_mm).tolist()
        depth_mm = radius_mm - _distance_mm(self._grid, centre_mm)
        core = (depth_mm > _RIM_MM) & self._fine(where)
        return self._site((depth_mm / _EDGE_MM + 0.5).clamp_(0, 1), core, centre_mm, radius_mm)

    def one_lung(self) -> Site | None:
        """The lung of which the field of view shows more, or None if it shows none."""
        x_mm, body = _axes_mm(self._coarse)[2], self._scored
        is_right = x_mm < (x_mm * body).sum() / body.sum()
        lung = max(self._lungs & is_right, self._lungs & ~is_right, key=lambda side: int(side.sum()))
        if _cc(lung, self._coarse) < _LEAST_LUNG_CC:
            return None
        depth = self._blurred(lung.float(), _LUNG_BLUR_MM)
        centre_mm = ((lung.nonzero().float().mean(0).numpy() + 0.5) * self._coarse.spacing_mm).tolist()
        # Up to the chest wall, where the tissue's own share ends it.
        return self._site(self._fine(depth > 0.02).float(), self._fine(depth > _LEAST_FILL), centre_mm, 0)

    def cbct_contrast_at(self, point_mm: Sequence[float]) -> float:
        """The CBCT's grey values for each HU, by regression on the edges of the deformed planning CT around a point."""
        usable, cbct, ct = self._detail
        weights = usable * (_distance_mm(self._coarse, point_mm) / _NEIGHBOURHOOD_MM).square_().div_(-2).exp_()
        return float((weights * cbct * ct).sum() / (weights * ct * ct).sum())

    @cached_property
    def _detail(self) -> tuple[Tensor, Tensor, Tensor]:
        case, shape = self._case, self._coarse.shape
        unusable = ~case.computed | case.changed | (case.deformed_hu > _METAL_HU)
        usable = (resize(unusable.float(), shape) < 0.01).float()

        def band(volume: Tensor) -> Tensor:
            values = resize(volume, shape) * usable
            fine, wide = (
                self._blurred(values, mm) / self._blurred(usable, mm).clamp(min=1e-6)
                for mm in (_DETAIL_MM, _SHADING_MM)
            )
            return fine - wide

        return usable, band(case.raw), band(case.deformed_hu)

    @cached_property
    def _lungs(self) -> Tensor:
        return self._blurred(self._in_both(Tissue.LUNG).float(), _LUNG_BLUR_MM) > 0.5

    def _in_both(self, tissue: Tissue) -> Tensor:
        return (tissue.share_of(self._planned_hu) * tissue.share_of(self._todays_hu) * self._scored) > 0.75

    def _site(self, share: Tensor, core: Tensor, centre_mm: Sequence[float], radius_mm: float) -> Site | None:
        core = core & self._case.scored
        return Site(share, core, centre_mm, radius_mm) if _cc(core, self._grid) >= _LEAST_CORE_CC else None

    def _fine(self, mask: Tensor) -> Tensor:
        return resize(mask.float(), self._grid.shape) > 0.5

    def _blurred(self, volume: Tensor, sigma_mm: float) -> Tensor:
        return gaussian_mm(volume, sigma_mm, self._coarse.spacing_mm)
