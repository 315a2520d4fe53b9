"""Reading a volume between its voxels."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import grid_sample

from sctmodels.arrays.filters import curvature
from sctmodels.arrays.slabs import for_each_slab


def positions(shape: Sequence[int], device: torch.device, matrix: NDArray[np.float64] | None = None) -> Tensor:
    """The (z, y, x) index of every voxel, stacked in front, after a 4x4 `matrix` that acts on (x, y, z, 1)."""
    rows = torch.tensor(np.eye(4) if matrix is None else matrix, dtype=torch.float32, device=device)[[2, 1, 0]]
    z, y, x = (torch.arange(size, device=device) for size in shape)
    weights = rows.T[..., None, None, None]
    return (weights[0] * x + weights[1] * y[:, None] + weights[3]) + weights[2] * z[:, None, None]


def sample(volume: Tensor, at: Tensor, outside: float | None = None) -> Tensor:
    """Trilinear values at the indices `at`. Beyond the outer voxels' faces: `outside`, or else the edge's value."""
    sizes = volume.shape[-3:]
    grid = torch.stack([(at[axis] + 0.5) * (2 / sizes[axis]) - 1 for axis in (2, 1, 0)], -1)
    return _sampled(volume, grid, outside)


def sample_points(volume: Tensor, at: Tensor, outside: float | None = None) -> Tensor:
    """`sample` at a list of points, whose z, y and x are the rows of `at`."""
    return sample(volume, at[:, None, None], outside)[..., 0, 0, :]


def sample_affine(volume: Tensor, shape: Sequence[int], matrix: NDArray[np.float64], outside: float) -> Tensor:
    """`sample` at the `positions` of that shape and matrix, in much less time and memory."""
    sizes = np.array(volume.shape[::-1])
    to_unit = np.r_[np.c_[np.diag(2 / sizes), 1 / sizes - 1], [[0, 0, 0, 1]]] @ matrix
    first = positions((1, *shape[1:]), volume.device, to_unit).flip(0).movedim(0, -1).flatten()
    step = volume.new_tensor(to_unit[:3, 2]).repeat(shape[1] * shape[2])
    result, z = volume.new_empty(*shape), torch.arange(shape[0], device=volume.device).float()[:, None]

    def fill(slices: slice) -> None:
        result[slices] = _sampled(volume, torch.addcmul(first, z[slices], step).view(-1, *shape[1:], 3), outside)

    for_each_slab(fill, shape, volume.device)
    return result


def _sampled(volume: Tensor, grid: Tensor, outside: float | None) -> Tensor:
    """`grid` holds (x, y, z) last, from -1 to 1 across the volume. It is overwritten."""
    channels = volume.reshape(1, -1, *volume.shape[-3:])
    # torch shares this work among threads by batch only, so each slice is one entry.
    values = grid_sample(channels.expand(len(grid), -1, -1, -1, -1), grid[:, None], "bilinear", "border", False)
    values = values[:, :, 0].transpose(0, 1).reshape(*volume.shape[:-3], *grid.shape[:-1])
    if outside is None:
        return values
    x, y, z = grid.abs_().unbind(-1)
    return values.masked_fill_(torch.maximum(torch.maximum(x, y), z) > 1, outside)


def sample_sharp(volume: Tensor, at: Tensor) -> Tensor:
    """Like `sample`, less the blur that linear interpolation adds between voxels."""
    values = sample(torch.cat([volume[None], curvature(volume)]), at)
    fraction = at - at.floor()
    return values[0] - (fraction * (1 - fraction) * values[1:]).sum(0) / 2
