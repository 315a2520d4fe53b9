"""What several checks measure with."""

import torch
from scipy.ndimage import minimum_filter
from torch import Tensor

from sctnode.conversion.scene import Coarse

SOFT_HU = 150  # fat and muscle lie within so much of water
GAS_HU = -700


def percent(part: Tensor, whole: Tensor) -> float:
    """Of nothing, it is 100: a check that has nothing to look at fails."""
    return 100 * float(((part & whole).count_nonzero() + 1e-9) / (whole.count_nonzero() + 1e-9))


def deep_soft_tissue(coarse: Coarse) -> Tensor:
    """What was soft tissue at planning, a voxel clear of bone and air, and has become neither air nor gas."""
    soft = minimum_filter((coarse.planning.abs() < SOFT_HU).numpy(), 3)
    return torch.from_numpy(soft) & coarse.inside & (coarse.synthetic > GAS_HU)
