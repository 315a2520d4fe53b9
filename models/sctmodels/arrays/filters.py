"""Separable filters on the last three axes of a tensor, as matrix products: quick on CPU and GPU at any width."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.special import ive
from torch import Tensor
from torch.nn.functional import interpolate

from sctmodels.arrays.lines import LineMap

_MAPS_KEPT = 64


@lru_cache(_MAPS_KEPT)
def _blurring(size: int, sigma: float) -> LineMap:
    # Unlike a sampled bell curve, this kernel has the stated variance below one voxel too.
    taps = ive(np.arange(size), sigma**2)
    matrix = np.where(taps < 1e-5 * taps[0], 0, taps).astype(np.float32)[
        abs(np.arange(size)[:, None] - np.arange(size))
    ]
    return LineMap(matrix / matrix.sum(1, keepdims=True))


def gaussian(volume: Tensor, sigma_voxels: Sequence[float]) -> Tensor:
    for axis, sigma in enumerate(sigma_voxels):
        if sigma > 0:
            volume = _blurring(volume.shape[axis - 3], float(sigma)).along(volume, axis)
    return volume


def gaussian_mm(volume: Tensor, sigma_mm: float, spacing_mm: Sequence[float]) -> Tensor:
    return gaussian(volume, [sigma_mm / step for step in spacing_mm])


@lru_cache(_MAPS_KEPT)
def _resizing(old: int, new: int) -> LineMap:
    if new > old:
        return LineMap(interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic")[0, 0].numpy())
    edges = torch.linspace(0, old, new + 1)[:, None]
    return LineMap(((edges - torch.arange(old)).clamp(0, 1).diff(dim=0) * (new / old)).numpy())


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Another number of voxels over the same extent: by averaging where fewer, by cubic interpolation where more."""
    # Products along x are the slowest, so they get the smallest volume.
    fewer, more = ([axis for axis in range(3) if sign * (shape[axis] - volume.shape[axis - 3]) > 0] for sign in (-1, 1))
    for axis in (*fewer, *reversed(more)):
        volume = _resizing(volume.shape[axis - 3], shape[axis]).along(volume, axis)
    return volume


def resized_slices(volume: Tensor, shape: Sequence[int], slices: slice) -> Tensor:
    """Those slices of `resize(volume, shape)`, without computing the others."""
    count = volume.shape[-3]
    part = volume[..., slices, :, :] if count == shape[0] else _resizing(count, shape[0]).along(volume, 0, slices)
    return resize(part, (part.shape[-3], *shape[1:]))


def _with_neighbours(volume: Tensor, combine: Callable[..., Tensor]) -> Tensor:
    """`combine(after, before)` along z, y and x, stacked in front. An edge is its own neighbour."""
    result = volume.new_empty(3, *volume.shape)
    for dim, out in zip((-3, -2, -1), result, strict=True):
        last = volume.shape[dim] - 1
        parts = [(0, 1, min(1, last), 0), (last, 1, last, max(last - 1, 0))] + [(1, last - 1, 2, 0)] * (last > 1)
        for at, count, after, before in parts:
            neighbours = volume.narrow(dim, after, count), volume.narrow(dim, before, count)
            combine(*neighbours, out=out.narrow(dim, at, count))
    return result


def gradient(volume: Tensor, spacing: Sequence[float] = (1, 1, 1)) -> Tensor:
    """Central differences along z, y and x, stacked in front."""
    return _with_neighbours(volume, torch.sub).div_(2 * volume.new_tensor(spacing).view(3, *[1] * volume.ndim))


def curvature(volume: Tensor) -> Tensor:
    """Second differences along z, y and x, stacked in front."""
    return _with_neighbours(volume, torch.add).sub_(volume, alpha=2)


def length_squared(vectors: Tensor) -> Tensor:
    z, y, x = vectors
    return (z * z).addcmul_(y, y).addcmul_(x, x)


def ramp(values: Tensor, levels: tuple[float, float]) -> Tensor:
    """From 0 at the first level to 1 at the second."""
    return (values - levels[0]).div_(levels[1] - levels[0]).clamp_(0, 1)


def bounding_box(mask: Tensor, margin: Sequence[int]) -> tuple[slice, ...]:
    """The smallest box around a mask that is not empty, widened by `margin` as far as the array reaches."""
    sides = []
    for axis, extra in enumerate(margin):
        others = [other for other in range(mask.ndim) if other != axis]
        first, last = mask.view(torch.uint8).amax(others).nonzero()[[0, -1], 0].tolist()
        sides.append(slice(max(first - extra, 0), min(last + 1 + extra, mask.shape[axis])))
    return tuple(sides)
