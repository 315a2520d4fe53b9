"""Setting today's anatomy into the planning CT."""

import torch
from torch import Tensor

from sctmodels.arrays.filters import resized_slices
from sctmodels.arrays.slabs import for_each_slab
from sctnode.imaging.volume import AIR_HU, Box, Floats


def stitch(planning_hu: Floats, box: Box, today_hu: Tensor, share: Tensor) -> Floats:
    """A copy of the planning CT with `today_hu`, which covers `box`, blended in by `share`.

    Where the share is zero, the planning CT's voxels stay exactly as they are.
    """
    result = planning_hu.copy()
    part = torch.from_numpy(result)[box]

    def blend(slices: slice) -> None:
        hu, weight = (resized_slices(volume, part.shape, slices).cpu() for volume in (today_hu, share))
        part[slices].lerp_(hu.clamp(min=AIR_HU), weight.clamp(0, 1).masked_fill_(weight < 0.02, 0))

    for_each_slab(blend, part.shape, today_hu.device)
    return result
