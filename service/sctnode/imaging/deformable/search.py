"""A step of registration that tries every shift within reach, so that no nearer edge can mislead it.

The pattern is the self-similarity context of Heinrich et al. (2013), and the coupling that of Siebert et al. (2021).
"""

import itertools
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from sctmodels.arrays.filters import gaussian, ramp
from sctmodels.arrays.threads import side_by_side
from sctnode.imaging.neighbourhoods import Neighbourhoods

# Empirical, from the pairs with churned bowel of tests/benchmarks/deformation.py.
_SOFT_HU, _GAS_SCALE = (-200, 150), 0.15  # below soft tissue, differences count so much
_PATCH_VOXELS, _NOISE_HU = (0.5, 0.5, 0.5), 35
_GAS_HU, _ORGAN_HU = (-200, -800), (-60, 10)
_WINDOW_CELLS, _SMOOTHING_CELLS = (0.4, 0.4, 0.4), (0.8, 0.8, 0.8)
# The costs of a shift of one voxel: where tissue may not move, and from the neighbours' shifts, in each round.
_HOLDING, _COUPLINGS = 0.02, (0.001, 0.004, 0.015, 0.05, 0.15, 0.4)


def _shifted(padded: Tensor, start: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    z, y, x = (slice(at, at + size) for at, size in zip(start, shape, strict=True))
    return padded[..., z, y, x]


def _self_similarity(hu: Tensor) -> Tensor:
    """For each voxel, how alike the 12 pairs of its adjacent neighbours are, which shading leaves as it is."""
    squeezed = torch.lerp(hu.clamp(*_SOFT_HU), hu.clamp(max=_SOFT_HU[1]), _GAS_SCALE)
    padded = pad(squeezed[None], (1,) * 6, "replicate")[0]
    sides = [
        [_shifted(padded, tuple(1 + way * (each == axis) for each in range(3)), hu.shape) for way in (-1, 1)]
        for axis in range(3)
    ]
    pairs = (pair for axes in itertools.combinations(sides, 2) for pair in itertools.product(*axes))
    apart = gaussian(torch.stack([one - other for one, other in pairs]).square_(), _PATCH_VOXELS)
    apart -= apart.amin(0)
    return apart.div_(-(_NOISE_HU**2) - apart.mean(0)).exp_()


def descriptors(hu: Tensor) -> Tensor:
    """What is compared, stacked in front: the pattern around each voxel, and whether it is gas, fat or an organ."""
    return torch.cat([_self_similarity(hu), torch.stack([ramp(hu, _GAS_HU), ramp(hu, _ORGAN_HU)])])


def best_shift(
    today: Tensor, moved: Tensor, trust: Tensor, movable: Tensor, local: Neighbourhoods, reach: int
) -> Tensor:
    """From two images' descriptors, a smooth shift on the lattice of up to `reach` voxels along each axis.

    `movable` is on the lattice too.
    """
    # The squared difference, less today's own square, which is the same for every shift.
    weights = torch.cat([-2 * today * trust, trust[None]])
    padded = pad(torch.cat([moved, moved.square().sum(0, keepdim=True)]), (reach,) * 6, "replicate")

    def misfit(start: tuple[int, ...]) -> Tensor:
        total = torch.zeros_like(trust)
        for weight, channel in zip(weights, _shifted(padded, start, local.shape), strict=True):
            total.addcmul_(weight, channel)
        return local.pooled(total)

    starts = list(itertools.product(range(2 * reach + 1), repeat=3))
    misfits = torch.stack(side_by_side([partial(misfit, start) for start in starts], trust.device))
    shifts = trust.new_tensor(starts) - reach
    squares = shifts.square().sum(1)
    costs = gaussian(misfits, _WINDOW_CELLS).flatten(1).T + _HOLDING * (1 - movable.view(-1, 1)) * squares

    def smoothed_best(cost: Tensor) -> Tensor:
        return gaussian(shifts[cost.argmin(1)].T.reshape(3, *local.lattice), _SMOOTHING_CELLS)

    best = smoothed_best(costs)
    for coupling in _COUPLINGS:
        best = smoothed_best(costs + coupling * (squares - 2 * best.flatten(1).T @ shifts.T))
    return best * movable
