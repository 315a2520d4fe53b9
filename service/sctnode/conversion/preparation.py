"""The network's input: the CBCT on the planning CT's grid, calibrated, with the region to compute.

Training sets are made by this same code.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.filters import bounding_box, gaussian_mm, resize
from sctmodels.arrays.slabs import shrunk, voxelwise
from sctmodels.arrays.threads import side_by_side
from sctmodels.design import CONDITIONS, Preprocessing
from sctnode.conversion.working_grid import reached_box, working_grid
from sctnode.errors import NoOverlap
from sctnode.imaging.body import filled, find_body
from sctnode.imaging.calibration import FIT_SPACING_MM, Calibration, calibrate
from sctnode.imaging.field_of_view import find_field_of_view
from sctnode.imaging.resampling import averaged_for, coarsened, resized, values_on
from sctnode.imaging.trim import Reference
from sctnode.imaging.volume import AIR_HU, Box, Grid, Mask, Volume


@dataclass(frozen=True)
class Prepared:
    """Tensors on `grid`, which covers `box` of the planning CT."""

    box: Box
    grid: Grid
    hu: Tensor  # the CBCT, continued by the planning CT outside the field of view
    raw: Tensor  # the CBCT in its own grey scale
    planning: Tensor
    usable: Tensor  # measured, and bright enough to read
    in_view: Tensor  # 1 inside the field of view, falling to 0 at its edge
    unusable: Tensor  # measured, but too dark to use, and so not in view
    patient: Tensor  # 1 in the patient of either day, falling to 0 just outside the skin
    conditions: tuple[float, ...]
    calibration: Calibration
    reference: Reference

    @cached_property
    def region(self) -> Tensor:
        return (self.in_view > 0) & (self.patient > 0)

    @property
    def share(self) -> Tensor:
        """How much of each voxel is today's in the synthetic CT."""
        return self.in_view * self.patient

    @property
    def uncalibrated(self) -> Tensor:
        """`hu` as a model without calibration gets it."""
        return torch.where(self.usable, self.raw, self.planning)


@dataclass(frozen=True)
class _PlannedBody:
    mask: Tensor
    grid: Grid

    @classmethod
    def find(cls, planning: Volume, slices: slice, device: torch.device) -> "_PlannedBody":
        """On whole slices, so that a lung which the field of view cuts open still counts as inside."""
        grid = _coarse(planning.grid.cropped((slices, *(slice(0, size) for size in planning.grid.shape[1:]))))
        hu = shrunk(torch.from_numpy(planning.hu[slices]).to(device), grid.shape)
        if not (solid := hu > -400).any():
            raise NoOverlap
        box = bounding_box(solid, (0, 4, 4))
        return cls(find_body(hu[box], grid.spacing_mm), grid.cropped(box))

    def on(self, grid: Grid) -> Tensor:
        return values_on(grid, self.mask.float(), self.grid, 0) > 0.5

    def shadow_on(self, grid: Grid) -> Mask:
        """Where any slice of that grid meets the body."""
        return self.on(resized(grid, (min(grid.shape[0], 16), *grid.shape[1:]))).any(0).cpu().numpy()


def _coarse(grid: Grid) -> Grid:
    return coarsened(grid, FIT_SPACING_MM)


def _resampled(cbct: Volume, seen: Mask, grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """The CBCT's values on the grid, and where it has any."""
    # NaN marks the unseen, so that one interpolation carries both the image and the field of view.
    measured = averaged_for(cbct, grid.spacing_mm)
    np.copyto(measured, np.nan, where=~seen)
    values = values_on(grid, torch.from_numpy(measured).to(device), cbct.grid, math.nan)
    known = ~values.isnan()
    return values.nan_to_num_(AIR_HU), known


def _patient_of_either_day(hu: Tensor, grid: Grid, planned: _PlannedBody) -> Tensor:
    coarse = _coarse(grid)
    either = filled(find_body(shrunk(hu, coarse.shape), coarse.spacing_mm) | planned.on(coarse))
    soft = gaussian_mm(either.float(), 2, coarse.spacing_mm)
    return voxelwise(lambda share: (share * 8 - 0.5).clamp_(0, 1), grid.shape, soft)


def _in_view(usable: Tensor, grid: Grid) -> Tensor:
    return gaussian_mm(usable.float(), 2, grid.spacing_mm).mul_(4).sub_(2.9).clamp_(0, 1).masked_fill_(~usable, 0)


def _conditions(fit: Calibration, grid: Grid) -> tuple[float, ...]:
    """Blur in voxels and loss of contrast, each scaled to lie within about 1 of zero."""
    (z_mm2, in_plane_mm2), (slice_mm, pixel_mm, _) = fit.blur_mm2, grid.spacing_mm
    return 3 * z_mm2 / slice_mm**2, in_plane_mm2 / pixel_mm**2 - 0.7, fit.contrast_loss


def prepare(cbct: Volume, planning: Volume, preprocessing: Preprocessing, device: torch.device) -> Prepared:
    """Both volumes are upright and in the planning CT's frame."""
    planned = _PlannedBody.find(planning, reached_box(cbct.grid, planning.grid)[0], device)
    seen = find_field_of_view(cbct, lambda: planned.shadow_on(cbct.grid))
    box, grid = working_grid(cbct.grid, seen, planning.grid, preprocessing)
    planning_hu = resize(torch.from_numpy(planning.hu[box]).to(device), grid.shape)
    values, measured = _resampled(cbct, seen, grid, device)

    coarse = _coarse(grid)
    few_values, few_planning, few_measured = (shrunk(v, coarse.shape) for v in (values, planning_hu, measured))
    fit, as_blurred, reference = calibrate(few_values, few_planning, few_measured, coarse.spacing_mm)
    usable = measured & fit.usable(measured.shape)

    def continued(hu: Tensor) -> Tensor:
        return torch.where(usable, hu, planning_hu, out=hu)

    calibrated = continued(as_blurred.trimmed(continued(fit.hu(values))))
    masks = partial(_in_view, usable, grid), partial(_patient_of_either_day, calibrated, grid, planned)
    in_view, patient = side_by_side(masks, device)
    return Prepared(
        box=box,
        grid=grid,
        hu=calibrated if preprocessing.calibrate else continued(values.clone()),
        raw=values,
        planning=planning_hu,
        usable=usable,
        in_view=in_view,
        unusable=measured & ~usable,
        patient=patient,
        conditions=_conditions(fit, grid) if preprocessing.calibrate else (0.0,) * CONDITIONS,
        calibration=fit,
        reference=reference,
    )
