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
    channels, points = volume.reshape(-1, *volume.shape[-3:]).contiguous(), at.flatten(1)
    result = volume.new_empty(len(channels), points.shape[1])

    def fill(part: slice) -> None:
        result[:, part] = _sampled(channels, points[:, part], outside)

    if result.numel():
        for_each_slab(fill, (points.shape[1], 1, 1), volume.device)
    return result.view(*volume.shape[:-3], *at.shape[1:])


def sample_affine(volume: Tensor, shape: Sequence[int], matrix: NDArray[np.float64], outside: float) -> Tensor:
    """`sample` at the `positions` of that shape and matrix, in much less time and memory."""
    channels, result = volume[None].contiguous(), volume.new_empty(*shape)
    first, step = positions((1, *shape[1:]), volume.device, matrix), volume.new_tensor(matrix[2::-1, 2].copy())
    along = (step[:, None] * torch.arange(shape[0], device=volume.device))[..., None, None]

    def fill(slices: slice) -> None:
        result[slices] = _sampled(channels, (first + along[:, slices]).flatten(1), outside).view(-1, *shape[1:])

    for_each_slab(fill, shape, volume.device)
    return result


def _sampled(channels: Tensor, points: Tensor, outside: float | None) -> Tensor:
    """On a CPU, torch is five times as quick in two dimensions as in three.

    So the slices that are needed are read as one tall image, whose second channel lies a slice farther on.
    """
    count, depth, height, width = channels.shape
    z, y, x = points
    past = z.clamp(0, depth - 1)
    below = past.floor().clamp_(max=max(depth - 2, 0)).nan_to_num_()
    first, last = (int(end) for end in below.aminmax())
    rows, area = (last + 1 - first) * height, height * width
    tall = channels[:, first:].as_strided((count, 2, rows, width), (depth * area, area * (depth > 1), width, 1))
    grid = channels.new_empty(len(z), 2)
    torch.mul(x + (1 - width) / 2, 2 / width, out=grid[:, 0])
    row = y.clamp(0, height - 1).add_((below - first).mul_(height).add_((1 - rows) / 2))
    torch.mul(row, 2 / rows, out=grid[:, 1])
    lower, upper = grid_sample(tall, grid.expand(count, 1, -1, 2), "bilinear", "border", False)[:, :, 0].unbind(1)
    values = torch.lerp(lower, upper, past.sub_(below).to(lower))
    if outside is None:
        return values
    half = points.new_tensor([depth, height, width])[:, None] / 2
    return values.masked_fill_((points + (0.5 - half)).abs_().sub_(half).amax(0) > 0, outside)


def sample_sharp(volume: Tensor, at: Tensor) -> Tensor:
    """Like `sample`, less the blur that linear interpolation adds between voxels."""
    values = sample(torch.cat([volume[None], curvature(volume)]), at)
    fraction = at - at.floor()
    return values[0] - (fraction * (1 - fraction) * values[1:]).sum(0) / 2
