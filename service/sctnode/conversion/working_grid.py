"""The part of the planning CT's grid on which a conversion works."""

import math

import numpy as np
import torch

from sctmodels.design import Preprocessing
from sctmodels.filters import bounding_box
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
    """
    sides = zip(bounding_box(torch.from_numpy(seen), (0, 0, 0)), _BEYOND_THE_EDGE_MM, cbct.spacing_mm, strict=True)
    widened = tuple(slice(side.start - round(mm / step), side.stop + round(mm / step)) for side, mm, step in sides)
    box = reached_box(cbct.cropped(widened), planning)
    grid, shape = planning.cropped(box), []
    limits = zip(preprocessing.finest_mm, np.maximum(preprocessing.coarsest_mm, cbct.spacing_mm), strict=True)
    for size, step, (finest, coarsest) in zip(grid.shape, grid.spacing_mm, limits, strict=True):
        merged, split = math.ceil(finest / step - 0.01), math.ceil(step / coarsest - 0.01)
        shape.append(max(round(size * split / merged), 1))
    return box, resized(grid, tuple(shape))
