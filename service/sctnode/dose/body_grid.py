"""The grid on which the engine computes dose, and the patient on it."""

import numpy as np
import torch
from scipy.ndimage import binary_dilation, find_objects

from sctnode.errors import Refused
from sctnode.imaging.body import find_body, find_plates
from sctnode.imaging.resampling import averaged_for, resample, resized
from sctnode.imaging.volume import Grid, Mask, Volume

VOXEL_MM = 2.5
BEYOND_THE_SKIN_VOXELS = 4


def dose_grid(scan: Volume, voxel_mm: float = VOXEL_MM) -> tuple[Grid, Mask, Mask]:
    """A grid around the patient; the patient on it; and that with a margin, which is where dose is computed.

    Those of two scans on one grid are parts of one lattice.
    """
    extent_mm = np.multiply(scan.grid.shape, scan.grid.spacing_mm)
    whole = resized(scan.grid, tuple(np.rint(extent_mm / voxel_mm).astype(int).tolist()))
    coarse = resample(Volume(averaged_for(scan, whole.spacing_mm), scan.grid), whole)
    solid = find_body(torch.from_numpy(coarse.hu), whole.spacing_mm)
    body = (solid & ~find_plates(solid, whole.spacing_mm)).numpy()  # what is thin and lies on a plate may be a hand
    if not body.any():
        raise Refused("No patient was found in the CT. Check that its values are HU.")
    region = binary_dilation(body, np.ones((3, 3, 3)), BEYOND_THE_SKIN_VOXELS)
    (box,) = find_objects(region.view(np.uint8))
    return whole.cropped(box), body[box], region[box]
