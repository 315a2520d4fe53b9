"""Arithmetic on large volumes, a few slices at a time: these stay in a core's cache, and need next to no memory."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from sctmodels.filters import resize, resized_slices
from sctmodels.threads import side_by_side

_SLAB_VOXELS = 350_000


def for_each_slab(work: Callable[[slice], object], shape: Sequence[int], device: torch.device) -> None:
    """A GPU gets all slices at once."""
    step = max(_SLAB_VOXELS // (shape[1] * shape[2]), 1) if device.type == "cpu" else shape[0]
    side_by_side([partial(work, slice(start, start + step)) for start in range(0, shape[0], step)], device)


def voxelwise(
    function: Callable[..., Tensor], shape: Sequence[int], *volumes: Tensor, dtype: torch.dtype = torch.float32
) -> Tensor:
    """`function` of the volumes, each resized to `shape`. It must treat every voxel alone, and change no argument."""
    result = volumes[0].new_empty(*shape, dtype=dtype)

    def fill(slices: slice) -> None:
        result[slices] = function(*(resized_slices(volume, shape, slices) for volume in volumes))

    for_each_slab(fill, shape, result.device)
    return result


def resized_by_slabs(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """`resize`, for a large volume or mask that becomes a smaller one."""
    flat = volume.new_empty(len(volume), *shape[1:], dtype=torch.float32)

    def fill(slices: slice) -> None:
        flat[slices] = resize(volume[slices].float(), flat[slices].shape)

    for_each_slab(fill, volume.shape, volume.device)
    return resize(flat, shape)
