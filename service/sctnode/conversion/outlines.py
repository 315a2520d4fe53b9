"""Today's body and the field of view, as contours for the planning system."""

import numpy as np
import torch
from scipy.ndimage import binary_dilation

from sctmodels.arrays.filters import gaussian_mm, resize
from sctnode.conversion.coarse_volumes import COARSE_MM
from sctnode.conversion.synthesis import Synthesis
from sctnode.dicom.rois import Roi
from sctnode.imaging.body import filled, find_body
from sctnode.imaging.contours import Structure
from sctnode.imaging.resampling import coarsened
from sctnode.imaging.volume import Mask, Volume

_SKIN_HU = -500  # halfway from air to water
_SMALLEST_MM2 = 10  # a smaller island or hole gets no contour
_PLANNERS_MARGIN_MM = 3  # by which today's body may pass the planned outline, where the planning CT is solid too
# The coarse body is blurred by so much. Between these two shares of it, each voxel's own HU place the skin.
_SKIN_BLUR_MM, _OUTSIDE_SHARE, _INSIDE_SHARE = 2, 0.2, 0.9


def todays_outlines(synthesis: Synthesis, planned_body: Structure | None) -> tuple[Roi, ...]:
    grid = synthesis.synthetic.grid
    body = Roi.around(_todays_body(synthesis, planned_body), grid, _SMALLEST_MM2)
    seen = Roi.around(synthesis.field_of_view, grid, _SMALLEST_MM2)
    return (
        Roi("Body_today", "EXTERNAL", body, (0, 200, 0), "The outline in the synthetic CT"),
        Roi("CBCT_FOV", "CONTROL", seen, (255, 160, 0), "Outside it, the image is the planning CT"),
    )


def _todays_body(synthesis: Synthesis, planned: Structure | None) -> Mask:
    """The planner's outline stands in the stitched part, and what they left out, such as a couch, stays out."""
    body, grid = _body(synthesis.synthetic), synthesis.synthetic.grid
    if planned is None:
        return body
    drawn = planned.mask(grid)
    near = binary_dilation(drawn, np.ones((1, 3, 3)), max(round(_PLANNERS_MARGIN_MM / grid.spacing_mm[1]), 1))
    body &= near | ~_body(synthesis.planning) | ~drawn.any((1, 2), keepdims=True)
    return filled(torch.from_numpy(np.where(synthesis.field_of_view, body, drawn))).numpy()


def _body(volume: Volume) -> Mask:
    hu, coarse = torch.from_numpy(volume.hu), coarsened(volume.grid, COARSE_MM)
    rough = find_body(resize(hu, coarse.shape), coarse.spacing_mm).float()
    nearby = resize(gaussian_mm(rough, _SKIN_BLUR_MM, coarse.spacing_mm), hu.shape)
    return filled((nearby > _INSIDE_SHARE) | (nearby > _OUTSIDE_SHARE) & (hu > _SKIN_HU)).numpy()
