"""How far a synthetic CT is from a reference. Each figure is taken within a mask.

As in the SynthRAD challenges, errors in HU are not clipped, and PSNR and SSIM are taken within `CT_RANGE_HU`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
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


def psnr_db(hu: Tensor, reference: Tensor, mask: Tensor, range_hu: tuple[int, int] = CT_RANGE_HU) -> float:
    error = hu[mask].clamp(*range_hu).double() - reference[mask].clamp(*range_hu)
    return float(10 * torch.log10((range_hu[1] - range_hu[0]) ** 2 / error.square().mean()))


def ssim(hu: Tensor, reference: Tensor, mask: Tensor) -> float:
    """On values counted from the bottom of the range."""
    a, b = (image.clamp(*CT_RANGE_HU).cpu().numpy().astype(np.float64) - CT_RANGE_HU[0] for image in (hu, reference))
    return float(local_ssims(a, b, mask.cpu().numpy(), _SPAN_HU).mean())


def local_ssims(
    a: NDArray[np.float64], b: NDArray[np.float64], where: NDArray[np.bool_], span: float
) -> NDArray[np.float64]:
    """Wang's index in the cube of seven voxels around each voxel of the mask."""
    count = _SSIM_WINDOW**a.ndim
    mean_a, mean_b, squares, product = (uniform_filter(v, _SSIM_WINDOW)[where] for v in (a, b, a * a + b * b, a * b))
    power = mean_a**2 + mean_b**2
    variances, covariance = ((count / (count - 1)) * v for v in (squares - power, product - mean_a * mean_b))
    c1, c2 = (0.01 * span) ** 2, (0.03 * span) ** 2
    return (2 * mean_a * mean_b + c1) * (2 * covariance + c2) / ((power + c1) * (variances + c2))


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
