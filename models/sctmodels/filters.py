"""Separable filters on the last three axes of a tensor, as matrix products: quick on CPU and GPU at any width."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ive
from torch import Tensor
from torch.nn.functional import interpolate


def along(volume: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Multiply every line along `axis` (0, 1, 2 for z, y, x) by `matrix`."""
    if axis == 0:
        return (matrix @ volume.flatten(-2)).unflatten(-1, volume.shape[-2:])
    return matrix @ volume if axis == 1 else volume @ matrix.T


def gaussian(volume: Tensor, sigma_voxels: Sequence[float]) -> Tensor:
    for axis, sigma in enumerate(sigma_voxels):
        if sigma > 0:
            size = volume.shape[axis - 3]
            # Unlike a sampled bell curve, this kernel has the stated variance below one voxel too.
            taps = ive(np.arange(size), sigma**2)
            taps[taps < 1e-5 * taps[0]] = 0
            index = torch.arange(size, device=volume.device)
            matrix = torch.from_numpy(taps).to(volume)[(index[:, None] - index).abs()]
            volume = along(volume, matrix / matrix.sum(1, keepdim=True), axis)
    return volume


def gaussian_mm(volume: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    return gaussian(volume, [sigma_mm / step for step in spacing_mm])


def _resizing(old: int, new: int, device: torch.device) -> Tensor:
    if new > old:
        return interpolate(torch.eye(old, device=device)[None, None], (new, old), mode="bicubic")[0, 0]
    edges = torch.linspace(0, old, new + 1, device=device)[:, None]
    return (edges - torch.arange(old, device=device)).clamp(0, 1).diff(dim=0) * (new / old)


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Another number of voxels over the same extent: by averaging where fewer, by cubic interpolation where more."""
    for axis, new in enumerate(shape):
        if new != (old := volume.shape[axis - 3]):
            volume = along(volume, _resizing(old, new, volume.device), axis)
    return volume


def _neighbours(volume: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    dim, size = axis - 3, volume.shape[axis - 3]
    padded = torch.cat([volume.narrow(dim, 0, 1), volume, volume.narrow(dim, size - 1, 1)], dim)
    return padded.narrow(dim, 0, size), padded.narrow(dim, 2, size)


def gradient(volume: Tensor, spacing: Sequence[float] = (1, 1, 1)) -> Tensor:
    """Central differences along z, y and x, stacked in front."""
    pairs = (_neighbours(volume, axis) for axis in range(3))
    return torch.stack([(after - before) / (2 * step) for (before, after), step in zip(pairs, spacing, strict=True)])


def curvature(volume: Tensor) -> Tensor:
    """Second differences along z, y and x, stacked in front."""
    return torch.stack([torch.add(*_neighbours(volume, axis)) for axis in range(3)]) - 2 * volume


def bounding_box(mask: Tensor, margin: Sequence[int]) -> tuple[slice, ...]:
    """The smallest box around a mask that is not empty, widened by `margin` as far as the array reaches."""
    sides = []
    for axis, extra in enumerate(margin):
        others = [other for other in range(mask.ndim) if other != axis]
        first, last = mask.view(torch.uint8).amax(others).nonzero()[[0, -1], 0].tolist()
        sides.append(slice(max(first - extra, 0), min(last + 1 + extra, mask.shape[axis])))
    return tuple(sides)
