"""What training minimises. Errors are [batch, h, w], in the network's units, and zero outside the mask."""

from torch import Tensor
from torch.nn.functional import avg_pool2d

_SHADING_PIXELS = 8


def l1(error: Tensor, mask: Tensor) -> Tensor:
    return error.abs().sum() / mask.sum().clamp(min=1)


def shading(error: Tensor, mask: Tensor) -> Tensor:
    """L1 of local means. L1 alone aims at the median, whose bias adds up along a beam."""
    return l1(avg_pool2d(error[:, None], _SHADING_PIXELS), mask) * _SHADING_PIXELS**2
