"""Separable filters on the last three axes of a tensor, as matrix products: quick on CPU and GPU at any width."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy.special import ive
from torch import Tensor
from torch.nn.functional import interpolate

_BAND_ROWS = 32
_FEW_VOXELS = 200_000


def _bands(matrix: Tensor) -> Iterator[tuple[slice, slice]]:
    """A few rows at a time, with the columns where they are not zero."""
    used = matrix.numpy() != 0
    for start in range(0, len(matrix), _BAND_ROWS):
        columns = np.flatnonzero(used[start : start + _BAND_ROWS].any(0))
        yield slice(start, start + _BAND_ROWS), slice(columns[0], columns[-1] + 1)


def along(volume: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Multiply every line along `axis` (0, 1, 2 for z, y, x) by `matrix`, which has no row of zeros."""
    dim = volume.ndim - 3 + axis
    lines = volume.reshape(math.prod(volume.shape[:dim]), volume.shape[dim], -1)
    result = volume.new_empty(len(lines), len(matrix), lines.shape[2])
    # On a CPU, skipping the zeros keeps the time in proportion to the voxels.
    whole = volume.is_cuda or max(lines.numel(), result.numel()) < _FEW_VOXELS
    for rows, columns in [(slice(None), slice(None))] if whole else _bands(matrix):
        band = matrix[rows, columns]
        if axis == 2:
            torch.mm(lines[:, columns, 0], band.T, out=result[:, rows, 0])
        else:
            torch.bmm(band.expand(len(lines), -1, -1), lines[:, columns], out=result[:, rows])
    return result.view(*volume.shape[:dim], len(matrix), *volume.shape[dim + 1 :])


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
    # Products along x are the slowest, so they get the smallest volume.
    fewer, more = ([axis for axis in range(3) if sign * (shape[axis] - volume.shape[axis - 3]) > 0] for sign in (-1, 1))
    for axis in (*fewer, *reversed(more)):
        volume = along(volume, _resizing(volume.shape[axis - 3], shape[axis], volume.device), axis)
    return volume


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


def bounding_box(mask: Tensor, margin: Sequence[int]) -> tuple[slice, ...]:
    """The smallest box around a mask that is not empty, widened by `margin` as far as the array reaches."""
    sides = []
    for axis, extra in enumerate(margin):
        others = [other for other in range(mask.ndim) if other != axis]
        first, last = mask.view(torch.uint8).amax(others).nonzero()[[0, -1], 0].tolist()
        sides.append(slice(max(first - extra, 0), min(last + 1 + extra, mask.shape[axis])))
    return tuple(sides)
