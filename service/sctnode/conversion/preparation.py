"""The network's input: the CBCT on the planning CT's grid, calibrated, with the region to compute.

Training sets are made by this same code.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sctmodels.design import CONDITIONS, Preprocessing
from sctmodels.filters import bounding_box, gaussian_mm, resize
from sctnode.errors import Refused
from sctnode.imaging.body import filled, find_body
from sctnode.imaging.calibration import FIT_SPACING_MM, calibrate
from sctnode.imaging.field_of_view import find_field_of_view
from sctnode.imaging.resampling import averaged_for, box_around, resized, values_on
from sctnode.imaging.trim import Reference
from sctnode.imaging.volume import AIR_HU, Box, Grid, Mask, Volume

_MARGIN_MM = 30  # around the planned patient: room for swelling and bolus
_BEYOND_THE_EDGE_MM = (3, 8, 8)  # of the field of view, so that the edge itself is on the grid
_BLEND_MM = 2.0
_NO_OVERLAP = "The CBCT does not overlap the patient in the planning CT. Check the REG and the planning CT."


@dataclass(frozen=True)
class Prepared:
    """Tensors on `grid`, which covers `box` of the planning CT."""

    box: Box
    grid: Grid
    hu: Tensor  # the CBCT, continued by the planning CT outside the field of view
    planning: Tensor
    in_view: Tensor  # 1 inside the field of view, falling to 0 at its edge
    patient: Tensor  # 1 in the patient of either day, falling to 0 just outside the skin
    conditions: tuple[float, ...]
    skin_value: float  # halfway between air and tissue in the CBCT's own grey scale
    reference: Reference

    @property
    def region(self) -> Tensor:
        return (self.in_view > 0) & (self.patient > 0)


def _working_shape(grid: Grid, cbct: Grid, preprocessing: Preprocessing) -> tuple[int, ...]:
    """The planning CT's voxels, merged or split by a whole factor where the model does not know their size."""
    shape = []
    limits = zip(preprocessing.finest_mm, np.maximum(preprocessing.coarsest_mm, cbct.spacing_mm), strict=True)
    for size, step, (finest, coarsest) in zip(grid.shape, grid.spacing_mm, limits, strict=True):
        merged, split = math.ceil(finest / step - 0.01), math.ceil(step / coarsest - 0.01)
        shape.append(max(round(size * split / merged), 1))
    return tuple(shape)


def _coarse(grid: Grid) -> Grid:
    sizes = zip(grid.shape, grid.spacing_mm, strict=True)
    return resized(grid, tuple(max(round(size / max(round(FIT_SPACING_MM / step), 1)), 1) for size, step in sizes))


def _planned_body(planning: Volume, slices: slice, device: torch.device) -> tuple[Tensor, Grid]:
    """On whole slices, so that a lung which the field of view cuts open still counts as inside."""
    grid = _coarse(planning.grid.cropped((slices, *(slice(0, size) for size in planning.grid.shape[1:]))))
    hu = resize(torch.from_numpy(planning.hu[slices]).to(device), grid.shape)
    if not (solid := hu > -400).any():
        raise Refused(_NO_OVERLAP)
    box = bounding_box(solid, (0, 4, 4))
    grid = grid.cropped(box)
    return find_body(hu[box], grid.spacing_mm), grid


def _common(first: Box, second: Box) -> Box:
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    if any(side.stop - side.start < 3 for side in box):
        raise Refused(_NO_OVERLAP)
    return box


def _around(body: Tensor, grid: Grid) -> Grid:
    if not body.any():
        raise Refused(_NO_OVERLAP)
    margins = (round(_MARGIN_MM / step) for step in grid.spacing_mm)
    sides = zip(bounding_box(body, (0, 0, 0)), margins, strict=True)
    return grid.cropped(tuple(slice(side.start - margin, side.stop + margin) for side, margin in sides))


def prepare(cbct: Volume, planning: Volume, preprocessing: Preprocessing, device: torch.device) -> Prepared:
    """Both volumes are upright and in the planning CT's frame."""
    reach = box_around(cbct.grid, planning.grid)
    body, body_grid = _planned_body(planning, _common(reach, reach)[0], device)

    def planned_tissue() -> Mask:
        slabs = resized(cbct.grid, (min(cbct.grid.shape[0], 16), *cbct.grid.shape[1:]))
        return (values_on(slabs, body.float(), body_grid, 0) > 0.5).any(0).cpu().numpy()

    seen = find_field_of_view(cbct, planned_tissue)
    inner = bounding_box(torch.from_numpy(seen), (0, 0, 0))
    rim = (round(mm / step) for mm, step in zip(_BEYOND_THE_EDGE_MM, cbct.grid.spacing_mm, strict=True))
    seen_part = cbct.grid.cropped(tuple(slice(s.start - n, s.stop + n) for s, n in zip(inner, rim, strict=True)))
    box = _common(box_around(seen_part, planning.grid), box_around(_around(body, body_grid), planning.grid))
    grid = planning.grid.cropped(box)
    grid = resized(grid, _working_shape(grid, cbct.grid, preprocessing))
    planning_hu = resize(torch.from_numpy(planning.hu[box]).to(device), grid.shape)

    # NaN marks the unseen, so that one interpolation carries both the image and the field of view.
    measured = averaged_for(cbct, grid.spacing_mm)
    np.copyto(measured, np.nan, where=~seen)
    values = values_on(grid, torch.from_numpy(measured).to(device), cbct.grid, math.nan)
    known = values.isfinite().float()
    values.nan_to_num_(AIR_HU)

    coarse = _coarse(grid)
    few = (resize(volume, coarse.shape) for volume in (values, planning_hu, known))
    fit, as_blurred, reference = calibrate(next(few), next(few), next(few), coarse.spacing_mm)
    known *= fit.legible(known.shape)
    calibrated = torch.lerp(planning_hu, as_blurred.trimmed(torch.lerp(planning_hu, fit.hu(values), known)), known)

    today = find_body(resize(calibrated, coarse.shape), coarse.spacing_mm)
    either = filled(today | (values_on(coarse, body.float(), body_grid, 0) > 0.5))
    patient = (resize(gaussian_mm(either.float(), 2, coarse.spacing_mm), grid.shape) * 8 - 0.5).clamp_(0, 1)
    in_view = (gaussian_mm(known, _BLEND_MM, grid.spacing_mm) * 4 - 2.9).clamp_(0, 1) * known
    skin_value = float(fit.shading[::4, ::4, ::4].median() - 500 * fit.gain.median())
    if not preprocessing.calibrate:
        hu = torch.lerp(planning_hu, values, known)
        return Prepared(box, grid, hu, planning_hu, in_view, patient, (0.0,) * CONDITIONS, skin_value, reference)
    blurs = (variance / step**2 for variance, step in zip(fit.blur_mm2, grid.spacing_mm, strict=False))
    conditions = (3 * next(blurs), next(blurs) - 0.7, fit.contrast_loss)
    return Prepared(box, grid, calibrated, planning_hu, in_view, patient, conditions, skin_value, reference)
