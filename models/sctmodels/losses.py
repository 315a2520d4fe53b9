"""What training minimises. Errors and images are [batch, h, w]; errors are zero outside the mask."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

_SHADING_PIXELS = 8
_SSIM_REACH, _SSIM_SIGMA = 5, 1.5


def l1(error: Tensor, mask: Tensor) -> Tensor:
    return error.abs().sum() / mask.sum().clamp(min=1)


def shading(error: Tensor, mask: Tensor) -> Tensor:
    """L1 of local means. L1 alone aims at the median, whose bias adds up along a beam."""
    return l1(avg_pool2d(error[:, None], _SHADING_PIXELS), mask) * _SHADING_PIXELS**2


def ssim(image: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    """One minus the mean structural similarity in the mask, of images that range from 0 to 1."""
    taps = torch.arange(-_SSIM_REACH, _SSIM_REACH + 1, device=image.device).square().div(-2 * _SSIM_SIGMA**2).softmax(0)
    moments = torch.stack([image, truth, image.square() + truth.square(), image * truth], 1)
    kernel = taps.expand(4, 1, 1, -1)
    moments = conv2d(moments, kernel, padding=(0, _SSIM_REACH), groups=4)
    first, second, squares, products = conv2d(moments, kernel.mT, padding=(_SSIM_REACH, 0), groups=4).unbind(1)
    cross, power = first * second, first.square() + second.square()
    luminance = (2 * cross + 0.01**2) / (power + 0.01**2)
    structure = (2 * (products - cross) + 0.03**2) / (squares - power + 0.03**2)
    return l1((1 - luminance * structure) * mask, mask)


def least_squares(verdicts: Tensor, real: bool) -> Tensor:
    """How far a discriminator's verdicts are from 1 for real, or from 0 for synthetic."""
    return (verdicts.float() - float(real)).square().mean()
