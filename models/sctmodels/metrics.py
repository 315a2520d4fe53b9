"""How far a synthetic CT is from a reference. Each figure is taken within a mask.

As in the SynthRAD challenges, errors in HU are not clipped, and PSNR and SSIM are taken within `CT_RANGE_HU`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor

from sctmodels.density import electron_density

CT_RANGE_HU = (-1024, 3071)
# Each class runs from its first value up to, but not including, its second.
TISSUES_HU = {
    "air": (-math.inf, -850),
    "lung": (-850, -200),
    "fat": (-200, -30),
    "soft": (-30, 150),
    "bone": (150, math.inf),
}
_SPAN_HU = CT_RANGE_HU[1] - CT_RANGE_HU[0]
_SSIM_WINDOW = 7
_SHORTEST_RAY_MM = 30


def mean_absolute_error_hu(hu: Tensor, reference: Tensor, mask: Tensor) -> float:
    return float((hu - reference)[mask].abs().mean())


def mean_error_hu(hu: Tensor, reference: Tensor, mask: Tensor) -> float:
    """Positive where the image is too dense."""
    return float((hu - reference)[mask].mean())


def psnr_db(hu: Tensor, reference: Tensor, mask: Tensor) -> float:
    error = hu[mask].clamp(*CT_RANGE_HU).double() - reference[mask].clamp(*CT_RANGE_HU)
    return float(10 * torch.log10(_SPAN_HU**2 / error.square().mean()))


def ssim(hu: Tensor, reference: Tensor, mask: Tensor) -> float:
    """Wang's index in cubes of seven voxels, on values counted from the bottom of the range."""
    a, b = (image.clamp(*CT_RANGE_HU).cpu().numpy().astype(np.float64) - CT_RANGE_HU[0] for image in (hu, reference))
    where, count = mask.cpu().numpy(), _SSIM_WINDOW**a.ndim
    mean_a, mean_b, squares, product = (uniform_filter(v, _SSIM_WINDOW)[where] for v in (a, b, a * a + b * b, a * b))
    power = mean_a**2 + mean_b**2
    variances, covariance = ((count / (count - 1)) * v for v in (squares - power, product - mean_a * mean_b))
    c1, c2 = (0.01 * _SPAN_HU) ** 2, (0.03 * _SPAN_HU) ** 2
    return float(((2 * mean_a * mean_b + c1) * (2 * covariance + c2) / ((power + c1) * (variances + c2))).mean())


def tissue_masks(reference: Tensor, mask: Tensor) -> dict[str, Tensor]:
    return {name: mask & (reference >= low) & (reference < high) for name, (low, high) in TISSUES_HU.items()}


def path_errors_mm(hu: Tensor, reference: Tensor, mask: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """The error in water-equivalent length of each lateral and vertical ray through the mask."""
    excess = (
        torch.from_numpy(electron_density(hu.cpu().numpy()) - electron_density(reference.cpu().numpy())).to(hu) * mask
    )
    rays = [
        excess.sum(axis)[mask.sum(axis) * spacing_mm[axis] > _SHORTEST_RAY_MM] * spacing_mm[axis] for axis in (1, 2)
    ]
    return torch.cat(rays)


def path_error_mm(hu: Tensor, reference: Tensor, mask: Tensor, spacing_mm: Sequence[float]) -> float:
    return float(path_errors_mm(hu, reference, mask, spacing_mm).abs().mean())
