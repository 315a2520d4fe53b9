"""Random patches for training, cut on the device from a pool of pairs whose size is bounded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from sctmodels.design import CONDITIONS, PLANES
from sctmodels.training.pairs import Pair
from sctmodels.training.process_group import ProcessGroup
from sctmodels.training.recipe import Recipe
from sctmodels.training.stream import PairStream

_UNSCORED = -32768
_CENTRES, _CENTRES_IN_A_PAIR = 2**21, 2000
_CELL = 4
_VOXEL_BYTES = 4
_POOLS, _STEPS_FOR_EACH_POOL = 30, 200  # at least
_MIRRORED_AXES = {"all": (0, 1, 2), "left-right": (2,), "none": ()}


@dataclass(frozen=True)
class Batch:
    slices_hu: Tensor
    conditions: Tensor
    target_hu: Tensor  # outside the mask, the input
    mask: Tensor


def _centres_in(pair: Pair, hard: float) -> Tensor:
    """Random voxels of the region. The share `hard` goes where the input is far off, as in a filled cavity."""
    error = (pair.hu.clamp(-1000, 2000) - pair.target_hu.clamp(max=2000)) * pair.body
    cells, wrong = avg_pool2d(torch.stack([pair.region, error]).float(), _CELL)
    wrong = wrong.square() + 1e-3 * cells
    odds = 4 * (1 - hard) * cells / cells.sum() + 4 * hard * wrong / wrong.sum()
    chosen = torch.multinomial(odds.flatten(), _CENTRES_IN_A_PAIR, True)
    z, y, x = torch.unravel_index(chosen, cells.shape)
    return torch.stack([z, y * _CELL, x * _CELL], 1)


class Pool:
    """Pairs laid end to end in one tensor, so that a batch is cut with a single index."""

    def __init__(self, pairs: PairStream, recipe: Recipe, process_group: ProcessGroup) -> None:
        device = process_group.device
        self.extent = tuple(map(max, zip(*pairs.shapes, strict=True)))  # of the largest pairs
        # With few pairs, shares of unequal size would give some pairs much more weight than others.
        self._pairs = (
            pairs.share(process_group.rank, process_group.size)
            if len(pairs.paths) >= 10 * process_group.size
            else pairs
        )
        self._recipe, self._device = recipe, device
        self._sizes = [math.prod(shape) for shape in self._pairs.shapes]
        on_gpu = device.type == "cuda"
        room = (
            torch.cuda.get_device_properties(device).total_memory / 4
            if on_gpu
            else recipe.pool_gb * 1e9 / process_group.size
        )
        voxels = max(min(sum(self._sizes), int(room / _VOXEL_BYTES)), *self._sizes)
        self._hu, self._target_hu = torch.empty(2, voxels, dtype=torch.int16, device=device)
        self._centres = torch.empty(_CENTRES, 7, dtype=torch.int64, device=device)  # offset, shape, voxel
        self._conditions = torch.empty(_CENTRES, CONDITIONS, device=device)

    def is_spent(self, step: int) -> bool:
        """Whether other pairs should have their turn: the patches have covered these, or the run is short."""
        recipe = self._recipe
        covered = len(self._hu) // (recipe.batch * recipe.patch_pixels**2 * len(recipe.design.planes))
        interval = max(min(covered, recipe.steps // _POOLS), _STEPS_FOR_EACH_POOL)
        return len(self._hu) < sum(self._sizes) and step % interval == 0

    def refill(self) -> None:
        """Load as many pairs as fit, chosen at random."""
        offset, centres, conditions = 0, [], []
        for index in torch.randperm(len(self._sizes)).tolist():
            if offset + self._sizes[index] > len(self._hu):
                break
            pair = self._pairs.read(index, self._device)
            end = offset + pair.hu.numel()
            self._hu[offset:end] = pair.hu.flatten()
            self._target_hu[offset:end] = pair.target_hu.masked_fill(~pair.region, _UNSCORED).flatten()
            voxels = _centres_in(pair, self._recipe.hard_patches)
            centres.append(torch.cat([voxels.new_tensor([offset, *pair.hu.shape]).expand(len(voxels), -1), voxels], 1))
            conditions.append(pair.conditions.repeat(len(voxels), 1))  # a view would keep the whole file mapped
            offset = end
        chosen = torch.randint(_CENTRES_IN_A_PAIR * len(centres), (_CENTRES,), device=self._device)
        self._centres[:], self._conditions[:] = torch.cat(centres)[chosen], torch.cat(conditions)[chosen]

    def draw(self, plane: str, count: int, size: Sequence[int]) -> Batch:
        """Patches of `size` (slices, height, width) in that plane, mirrored at random as the recipe allows."""
        chosen = torch.randint(_CENTRES, (count,), device=self._device)
        offset, *columns = self._centres[chosen].T[..., None, None, None]
        shape, centre = columns[:3], columns[3:]
        strides = (shape[1] * shape[2], shape[2], 1)
        index, inside = offset, offset >= 0
        for place, (axis, length) in enumerate(zip(PLANES[plane], size, strict=True)):
            start = centre[axis] - length // 2
            if place:
                start = torch.minimum(start, shape[axis] - length).clamp(min=0)
            steps = torch.arange(length, device=self._device).view(-1, *[1] * (2 - place))
            unmirrored = 0.5 if axis in _MIRRORED_AXES[self._recipe.mirror] else 1
            forwards = torch.rand_like(start, dtype=torch.float32) < unmirrored
            at = start + torch.where(forwards, steps, length - 1 - steps)
            index = index + torch.minimum(at.clamp(min=0), shape[axis] - 1) * strides[axis]
            inside = inside & (at < shape[axis]) if place else inside
        target_hu = self._target_hu[index[:, size[0] // 2]]
        mask = inside[:, 0] & (target_hu != _UNSCORED)
        slices_hu = self._hu[index].float()
        return Batch(slices_hu, self._conditions[chosen], target_hu.where(mask, slices_hu[:, size[0] // 2]), mask)
