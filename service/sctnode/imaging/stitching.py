"""Setting today's anatomy into the planning CT."""

import torch
from torch import Tensor

from sctmodels.filters import resize
from sctnode.imaging.volume import AIR_HU, Box, Floats


def stitch(planning_hu: Floats, box: Box, today_hu: Tensor, share: Tensor) -> Floats:
    """A copy of the planning CT with `today_hu`, which covers `box`, blended in by `share`.

    Where the share is zero, the planning CT's voxels stay exactly as they are.
    """
    result = planning_hu.copy()
    part = torch.from_numpy(result)[box]
    today_hu, share = resize(torch.stack([today_hu, share]), part.shape).cpu()
    part.lerp_(today_hu.clamp_(min=AIR_HU), share.clamp_(0, 1).masked_fill_(share < 0.02, 0))
    return result
