"""The part of the planning CT's grid on which a conversion works."""

import math

import torch

from sctmodels.arrays.filters import bounding_box
from sctmodels.design import Preprocessing
from sctnode.errors import NoOverlap
from sctnode.imaging.resampling import box_around, resized
from sctnode.imaging.volume import Box, Grid, Mask

_BEYOND_THE_EDGE_MM = (3, 8, 8)  # of the field of view, so that the edge itself is on the grid


def reached_box(cbct: Grid, planning: Grid) -> Box:
    box = box_around(cbct, planning)
    if any(side.stop - side.start < 3 for side in box):
        raise NoOverlap
    return box


def working_grid(cbct: Grid, seen: Mask, planning: Grid, preprocessing: Preprocessing) -> tuple[Box, Grid]:
    """The box around the field of view, and the grid over it.

    That grid has the planning CT's voxels, merged or split by a whole factor where the model does not know their size.
    A model that knows a single size gets just that.
    """
    sides = zip(bounding_box(torch.from_numpy(seen), (0, 0, 0)), _BEYOND_THE_EDGE_MM, cbct.spacing_mm, strict=True)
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
