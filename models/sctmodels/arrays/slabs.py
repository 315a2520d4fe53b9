"""Arithmetic on large volumes, a few slices at a time: these stay in a core's cache, and need next to no memory.

Each function that is given here gets the same slices of all volumes, resized to one shape. It must treat every voxel
alone, and change no argument.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from sctmodels.arrays.filters import resize, resized_slices
from sctmodels.arrays.threads import Outcome, side_by_side

_SLAB_VOXELS = 500_000


def for_each_slab(work: Callable[[slice], Outcome], shape: Sequence[int], device: torch.device) -> list[Outcome]:
    """A GPU gets all slices at once."""
    step = math.ceil(_SLAB_VOXELS / (shape[1] * shape[2])) if device.type == "cpu" else shape[0]
    return side_by_side([partial(work, slice(start, start + step)) for start in range(0, shape[0], step)], device)


def voxelwise(
    function: Callable[..., Tensor], shape: Sequence[int], *volumes: Tensor, dtype: torch.dtype = torch.float32
) -> Tensor:
    result = volumes[0].new_empty(*shape, dtype=dtype)

    def fill(slices: slice) -> None:
        result[slices] = function(*(resized_slices(volume, shape, slices) for volume in volumes))

    for_each_slab(fill, shape, result.device)
    return result


def averages(function: Callable[..., Tensor], shape: Sequence[int], *volumes: Tensor, to: Sequence[int]) -> Tensor:
    """What `voxelwise` would give, resized `to` fewer voxels. The function may stack several results in front."""

    def flattened(slices: slice) -> Tensor:
        values = function(*(resized_slices(volume, shape, slices) for volume in volumes))
        return resize(values, (values.shape[-3], *to[1:]))

    return resize(torch.cat(for_each_slab(flattened, shape, volumes[0].device), -3), to)


def shrunk(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """`resize`, for a large volume or mask."""
    return averages(Tensor.float, volume.shape, volume, to=shape)
