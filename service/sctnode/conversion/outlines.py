"""Today's body and the field of view, as contours for the planning system."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.filters import bounding_box, gaussian_mm
from sctmodels.arrays.slabs import for_each_slab, shrunk
from sctnode.conversion.coarse_volumes import COARSE_MM
from sctnode.conversion.synthesis import Synthesis
from sctnode.dicom.rois import Roi
from sctnode.imaging.body import filled, find_body
from sctnode.imaging.carrying import carry, on_slices, polygons_on
from sctnode.imaging.contours import Points, Structure
from sctnode.imaging.level_sets import zero_contours
from sctnode.imaging.new_air import SKIN_HU
from sctnode.imaging.resampling import AlongAxes, box_around, coarsened
from sctnode.imaging.structure_rules import FIELD_OF_VIEW_NAME
from sctnode.imaging.volume import Box, Grid, Mask, Volume

UNPLANNED_BODY = Structure(0, "Body_today", "EXTERNAL", (0, 200, 0), np.array([0.0, 0.0, 1.0]), ())

_SMALLEST_MM2 = 10  # a smaller island or hole gets no contour
_PLANNERS_MARGIN_MM = 3  # by which today's body may pass the planned outline, where the planning CT is solid too
# The coarse body is blurred by so much. Between these two shares of it, each voxel's own HU place the skin.
_SKIN_BLUR_MM, _OUTSIDE_SHARE, _INSIDE_SHARE = 2, 0.2, 0.9
_MARGIN_VOXELS = (0, 4, 4)  # coarse ones
_SMOOTHING_PIXELS, _TOLERANCE_PIXELS = 1, 0.35  # they take the pixels' steps out of the skin


def todays_outlines(synthesis: Synthesis, planned_body: Structure | None) -> tuple[Roi, ...]:
    grid, new = synthesis.synthetic.grid, UNPLANNED_BODY
    mask = planned_body.mask(grid) if planned_body else np.zeros(grid.shape, np.bool_)
    box, redrawn = _todays_body(synthesis, planned_body)
    mask[box[0]] = False
    mask[box] = redrawn
    body, seen = (Roi.around(each, grid, _SMALLEST_MM2) for each in (mask, synthesis.field_of_view))
    return (
        Roi(new.name, new.kind, body, new.colour, "The outline in the synthetic CT"),
        Roi(FIELD_OF_VIEW_NAME, "CONTROL", seen, (255, 160, 0), "Outside it, the image is the planning CT"),
    )


def smooth_body(synthesis: Synthesis, planned: Structure | None) -> Structure:
    """The same body, with smooth contours, and under the planned one's name."""
    grid, (box, mask) = synthesis.synthetic.grid, _todays_body(synthesis, planned)
    along, part = box[0], grid.cropped(box)
    traced = {along.start + at: each for at, image in enumerate(mask) if (each := _smooth_contours(image, at, part))}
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


def _redrawn_slices(synthesis: Synthesis, planned: Structure | None) -> slice:
    """Those that differ from the planning CT's. On the others, the planner's outline stands if there is one."""
    today, planning = synthesis.synthetic.hu, synthesis.planning.hu

    def differs(at: int) -> bool:
        return not planned or not np.array_equal(today[at], planning[at])

    first, last = (next(filter(differs, order), 0) for order in (range(len(today)), range(len(today))[::-1]))
    return slice(first, last + 1)


def _todays_body(synthesis: Synthesis, planned: Structure | None) -> tuple[Box, Mask]:
    """In a box around it, on the redrawn slices. What the planner left out, such as a couch, stays out."""
    today, along = synthesis.synthetic, _redrawn_slices(synthesis, planned)
    coarse = coarsened(today.grid.cropped((along, *(slice(0, size) for size in today.grid.shape[1:]))), COARSE_MM)
    rough = find_body(shrunk(torch.from_numpy(today.hu[along]), coarse.shape), coarse.spacing_mm)
    box = along, *box_around(coarse.cropped(bounding_box(rough | ~rough.any(), _MARGIN_VOXELS)), today.grid)[1:]
    grid = today.grid.cropped(box)
    in_todays = _skin(rough, coarse, Volume(today.hu[box], grid))
    body = np.concatenate(for_each_slab(in_todays, grid.shape, rough.device))
    if planned is None:
        return box, body
    width = 2 * max(round(_PLANNERS_MARGIN_MM / grid.spacing_mm[1]), 1) + 1
    found = synthesis.cbct.inputs.planned_body()
    in_planned = _skin(found.mask.cpu(), found.grid, Volume(synthesis.planning.hu[box], grid))
    for at, (image, outlined) in enumerate(zip(body, planned.mask(grid), strict=True)):
        if not outlined.any():
            image &= synthesis.field_of_view[box][at]
        elif (far := image & (cv2.dilate(outlined.view(np.uint8), np.ones((width, width), np.uint8)) == 0)).any():
            image &= ~(far & in_planned(slice(at, at + 1))[0])
    return box, filled(torch.from_numpy(body)).numpy()


def _skin(rough: Tensor, coarse: Grid, image: Volume) -> Callable[[slice], Mask]:
    """For any slices of the image, the voxels within the skin, which lies near the edge of a body in coarse voxels."""
    blurred = gaussian_mm(rough.float(), _SKIN_BLUR_MM, coarse.spacing_mm)
    on_image = AlongAxes.between(coarse, image.grid)

    def inside(slices: slice) -> Mask:
        nearby = on_image(blurred, slices).numpy()
        solid = (nearby > _INSIDE_SHARE) | (nearby > _OUTSIDE_SHARE) & (image.hu[slices] > SKIN_HU)
        return filled(torch.from_numpy(solid)).numpy()

    return inside
