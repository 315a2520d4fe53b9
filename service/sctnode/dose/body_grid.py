"""The grid on which the engine computes dose, and the patient on it."""

import numpy as np
import torch
from scipy.ndimage import binary_dilation, binary_erosion, find_objects, label

from sctnode.errors import Refused
from sctnode.imaging.body import find_body
from sctnode.imaging.resampling import averaged_for, resample, resized
from sctnode.imaging.volume import Grid, Mask, Volume

VOXEL_MM = 2.5
BEYOND_THE_SKIN_VOXELS = 4
# An erosion by so many voxels removes a couch top of up to 15 mm, and the dilation brings ears and nose back.
COUCH_EROSION_VOXELS, REGROWTH_VOXELS = 3, 8
SMALLEST_PIECE_SHARE = 0.02  # of the largest piece that the erosion leaves


def dose_grid(scan: Volume, voxel_mm: float = VOXEL_MM) -> tuple[Grid, Mask, Mask]:
    """A grid around the patient; the patient on it; and that with a margin, which is where dose is computed.

    Those of two scans on one grid are parts of one lattice.
    """
    extent_mm = np.multiply(scan.grid.shape, scan.grid.spacing_mm)
    whole = resized(scan.grid, tuple(np.rint(extent_mm / voxel_mm).astype(int).tolist()))
    coarse = resample(Volume(averaged_for(scan, whole.spacing_mm), scan.grid), whole)
    body = _without_couch(find_body(torch.from_numpy(coarse.hu), whole.spacing_mm).numpy())
    region = binary_dilation(body, np.ones((3, 3, 3)), BEYOND_THE_SKIN_VOXELS)
    (box,) = find_objects(region.view(np.uint8))
    return whole.cropped(box), body[box], region[box]


def _without_couch(body: Mask) -> Mask:
    """The body without a solid couch top that touches it, which is thinner than any part worth keeping."""
    pieces, count = label(binary_erosion(body, iterations=COUCH_EROSION_VOXELS, border_value=1))
    if not count:
        raise Refused("No patient was found in the CT. Check that its values are HU.")
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    return binary_dilation((sizes > SMALLEST_PIECE_SHARE * sizes.max())[pieces], iterations=REGROWTH_VOXELS, mask=body)
