"""The part of the planning CT's grid on which a conversion works."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import binary_opening, binary_propagation

from sctmodels.arrays.filters import bounding_box
from sctmodels.design import Preprocessing
from sctnode.conversion.planned_body import PlannedBody
from sctnode.errors import NoOverlap
from sctnode.imaging.calibration.scans import SOFT_HU
from sctnode.imaging.resampling import box_around, every, resample, resized, thinned
from sctnode.imaging.volume import Box, Grid, Mask, Volume

_BEYOND_THE_EDGE_MM = (3, 8, 8)  # of the field of view, so that the edge itself is on the grid
_SAMPLE_MM = 4  # what is thinner than three samples is a sheet
_PLAIN_AIR_HU = -950
_LEAST_CONTRAST = 500  # of soft tissue over air. With less, today's patient has filled the planned air.
_MATTER, _SOLID = 0.25, 0.5  # of the way from air to water. Even a dark rim reaches the first.
_AROUND_MATTER_MM = 12  # with the margin above, the air that the calibration needs beside the skin


def reached_box(cbct: Grid, planning: Grid) -> Box:
    box = box_around(cbct, planning)
    if any(side.stop - side.start < 3 for side in box):
        raise NoOverlap
    return box


def seen_box(seen: Mask) -> Box:
    return bounding_box(torch.from_numpy(seen), (0, 0, 0))


def patient_box(cbct: Volume, seen: Mask, planning: Volume, planned_body: Callable[[], PlannedBody]) -> Box:
    """`seen_box`, without the rows and columns that hold nothing of either day's patient, or of what lies on them."""
    (along, *whole), sample = seen_box(seen), thinned(cbct, _SAMPLE_MM)
    planned_hu, measured = resample(planning, sample.grid).hu, seen[every(cbct.grid, _SAMPLE_MM)]
    air, soft = (sample.hu[measured & where] for where in (planned_hu < _PLAIN_AIR_HU, abs(planned_hu) < SOFT_HU))
    if not (len(air) and len(soft)):
        return along, *whole
    air_level, soft_level = float(np.median(air)), float(np.median(soft))
    density = 1 + (sample.hu - soft_level) / max(soft_level - air_level, _LEAST_CONTRAST)
    thick = binary_opening(measured & (density > _MATTER), np.ones((1, 3, 3)))
    today = binary_propagation(thick, np.ones((3, 3, 3)), measured & (density > _SOLID))
    either = today | measured & planned_body().on(sample.grid).cpu().numpy()
    margins = [round(_AROUND_MATTER_MM / step) for step in sample.grid.spacing_mm]
    around = bounding_box(torch.from_numpy(either if either.any() else measured), margins)
    sides = zip(whole, box_around(sample.grid.cropped(around), cbct.grid)[1:], strict=True)
    return along, *(slice(max(side.start, near.start), min(side.stop, near.stop)) for side, near in sides)


def working_grid(cbct: Grid, wanted: Box, planning: Grid, preprocessing: Preprocessing) -> tuple[Box, Grid]:
    """The planning CT's box around the `wanted` voxels of the CBCT, and the grid over it.

    That grid has the planning CT's voxels, merged or split by a whole factor where the model does not know their size.
    A model that knows a single size gets just that.
    """
    sides = zip(wanted, _BEYOND_THE_EDGE_MM, cbct.spacing_mm, strict=True)
    widened = tuple(slice(side.start - round(mm / step), side.stop + round(mm / step)) for side, mm, step in sides)
    box = reached_box(cbct.cropped(widened), planning)
    grid = planning.cropped(box)
    factors = map(_factor, grid.spacing_mm, cbct.spacing_mm, preprocessing.finest_mm, preprocessing.coarsest_mm)
    return box, resized(grid, tuple(max(round(size * by), 1) for size, by in zip(grid.shape, factors, strict=True)))


def _factor(planning_mm: float, cbct_mm: float, finest_mm: float, coarsest_mm: float) -> float:
    """Working voxels for each voxel of the planning CT, along one axis."""
    if finest_mm == coarsest_mm:
        return planning_mm / finest_mm
    return math.ceil(planning_mm / max(coarsest_mm, cbct_mm) - 0.01) / math.ceil(finest_mm / planning_mm - 0.01)
