"""Today's body and the field of view, as contours for the planning system."""

from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.slabs import shrunk, voxelwise
from sctnode.conversion.coarse_volumes import COARSE_MM
from sctnode.conversion.synthesis import Synthesis
from sctnode.dicom.rois import Roi
from sctnode.imaging.body import filled, find_body
from sctnode.imaging.carrying import carry, on_slices, polygons_on
from sctnode.imaging.contours import Points, Structure
from sctnode.imaging.level_sets import zero_contours
from sctnode.imaging.new_air import SKIN_HU
from sctnode.imaging.resampling import coarsened
from sctnode.imaging.structure_rules import FIELD_OF_VIEW_NAME
from sctnode.imaging.volume import Box, Grid, Mask, Volume

UNPLANNED_BODY = Structure(0, "Body_today", "EXTERNAL", (0, 200, 0), np.array([0.0, 0.0, 1.0]), ())

_SMALLEST_MM2 = 10  # a smaller island or hole gets no contour
_PLANNERS_MARGIN_MM = 3  # by which today's body may pass the planned outline, where the planning CT is solid too
# The coarse body is blurred by so much. Between these two shares of it, each voxel's own HU place the skin.
_SKIN_BLUR_MM, _OUTSIDE_SHARE, _INSIDE_SHARE = 2, 0.2, 0.9
_SMOOTHING_PIXELS, _TOLERANCE_PIXELS = 1, 0.35  # they take the pixels' steps out of the skin


def todays_outlines(synthesis: Synthesis, planned_body: Structure | None) -> tuple[Roi, ...]:
    grid, new = synthesis.synthetic.grid, UNPLANNED_BODY
    mask = planned_body.mask(grid) if planned_body else np.zeros(grid.shape, np.bool_)
    box = _redrawn_box(synthesis, planned_body)
    mask[box] = _todays_body(synthesis, planned_body, box)
    body, seen = (Roi.around(each, grid, _SMALLEST_MM2) for each in (mask, synthesis.field_of_view))
    return (
        Roi(new.name, new.kind, body, new.colour, "The outline in the synthetic CT"),
        Roi(FIELD_OF_VIEW_NAME, "CONTROL", seen, (255, 160, 0), "Outside it, the image is the planning CT"),
    )


def smooth_body(synthesis: Synthesis, planned: Structure | None) -> Structure:
    """The same body, with smooth contours, and under the planned one's name."""
    grid, box = synthesis.synthetic.grid, _redrawn_box(synthesis, planned)
    mask, along = _todays_body(synthesis, planned, box), box[0]
    traced = {at: each for at, image in enumerate(mask, along.start) if (each := _smooth_contours(image, at, grid))}
    drawn = polygons_on(carry(planned, grid, None).structure, grid) if planned else None
    beyond = {index: each for index, each in (drawn or {}).items() if not along.start <= index < along.stop}
    return on_slices(planned or UNPLANNED_BODY, beyond | traced, grid)


def _smooth_contours(image: Mask, index: int, grid: Grid) -> tuple[Points, ...]:
    left, top, width, height = cv2.boundingRect(image.view(np.uint8))
    sides = slice(max(top - 4, 0), top + height + 4), slice(max(left - 4, 0), left + width + 4)
    level = image[sides] - np.float32(0.5)
    cv2.GaussianBlur(level, (5, 5), _SMOOTHING_PIXELS, level)
    part, tolerance_mm = grid.cropped((slice(index, index + 1), *sides)), _TOLERANCE_PIXELS * grid.spacing_mm[1]
    return zero_contours(level[None], part, tolerance_mm, _SMALLEST_MM2).get(0, ())


def _redrawn_box(synthesis: Synthesis, planned: Structure | None) -> Box:
    """The slices that differ from the planning CT's. On the others, the planner's outline stands if there is one."""
    today, planning = synthesis.synthetic.hu, synthesis.planning.hu
    changed = [at for at in range(len(today)) if not planned or not np.array_equal(today[at], planning[at])] or [0]
    return slice(changed[0], changed[-1] + 1), *(slice(0, size) for size in today.shape[1:])


def _todays_body(synthesis: Synthesis, planned: Structure | None, box: Box) -> Mask:
    """What the planner left out, such as a couch, stays out."""
    grid = synthesis.synthetic.grid.cropped(box)
    body = _body(Volume(synthesis.synthetic.hu[box], grid))
    if planned is None:
        return body
    drawn = planned.mask(grid)
    width = 2 * max(round(_PLANNERS_MARGIN_MM / grid.spacing_mm[1]), 1) + 1
    planned_body = cache(lambda: _body(Volume(synthesis.planning.hu[box], grid)))
    for at, (image, outlined) in enumerate(zip(body, drawn, strict=True)):
        if not outlined.any():
            image &= synthesis.field_of_view[box][at]
        elif (far := image & (cv2.dilate(outlined.view(np.uint8), np.ones((width, width), np.uint8)) == 0)).any():
            image &= ~(far & planned_body()[at])
    return filled(torch.from_numpy(body)).numpy()


def _body(volume: Volume) -> Mask:
    hu, coarse = torch.from_numpy(volume.hu), coarsened(volume.grid, COARSE_MM)
    rough = find_body(shrunk(hu, coarse.shape), coarse.spacing_mm).float()

    def inside(nearby: Tensor, hu: Tensor) -> Tensor:
        return filled((nearby > _INSIDE_SHARE) | (nearby > _OUTSIDE_SHARE) & (hu > SKIN_HU))

    return voxelwise(
        inside, hu.shape, gaussian_mm(rough, _SKIN_BLUR_MM, coarse.spacing_mm), hu, dtype=torch.bool
    ).numpy()
