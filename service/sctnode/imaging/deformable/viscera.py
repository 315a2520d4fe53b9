"""An abdomen whose bowel has churned, so that its fine detail has no twin in the planning CT.

There, the nearest edge is often the wrong one, so each place's shift is searched for. Bone, lung, the body's wall and
all that does match stay as the detail has placed them.
"""

import math

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, ramp, resize
from sctmodels.arrays.sampling import positions, sample
from sctnode.imaging.body import filled
from sctnode.imaging.deformable.folding import unfolded
from sctnode.imaging.deformable.match import local_match
from sctnode.imaging.deformable.moving import Moving
from sctnode.imaging.deformable.patient import Patient
from sctnode.imaging.deformable.search import best_shift, descriptors
from sctnode.imaging.neighbourhoods import Neighbourhoods
from sctnode.imaging.resampling import no_finer_than, resized

_SKIN_HU, _BONE_HU, _LUNG_HU = -500, 150, (-900, -450)
_VOXEL_MM, _WIDE_MM, _BESIDE_BONE_MM = 4, 12, 6
_DEEP_SHARES, _BONE_SHARES, _LUNG_SHARES = (0.9, 0.99), (0.01, 0.08), (0.25, 0.4)  # after those blurs
# Empirical, from the pairs of tests/benchmarks/deformation.py. Those with churned bowel have over 2,500 cc that does
# not match, and the others, with their new gas and fluid, under 200.
_CHURNED_CC = (500, 1000)
_UNMATCHED, _MOVABLE = (0.75, 0.6), (0.85, 0.7)  # levels of the match
_SEARCHES = (8, (2,)), (6, (2,)), (4, (2, 1, 1))  # mm of a voxel, and how many voxels each search reaches
_CELL_VOXELS = 3


def _churned(today_hu: Tensor, moved_hu: Tensor, seen: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """The share of each voxel that may move."""
    body = filled(torch.where(seen > 0.5, today_hu, moved_hu) > _SKIN_HU)
    lung = body & (moved_hu > _LUNG_HU[0]) & (moved_hu < _LUNG_HU[1])
    match = local_match(today_hu, moved_hu, seen, spacing_mm)
    known = body & ~match.isnan()
    wide = gaussian_mm(torch.stack([body, lung, known, known * match.nan_to_num()]), _WIDE_MM, spacing_mm)
    bone = gaussian_mm((torch.minimum(today_hu, moved_hu) > _BONE_HU).float(), _BESIDE_BONE_MM, spacing_mm)
    free = ramp(wide[0], _DEEP_SHARES) * (1 - ramp(wide[1], _LUNG_SHARES)) * (1 - ramp(bone, _BONE_SHARES))
    match = wide[3] / (wide[2] + 1e-3)
    unmatched_cc = (free * seen * ramp(match, _UNMATCHED)).sum() * math.prod(spacing_mm) / 1000
    return free * ramp(match, _MOVABLE) * ramp(unmatched_cc, _CHURNED_CC)


def with_viscera_followed(shift_mm: Tensor, planned: Patient, today: Patient, seen: Tensor) -> Tensor:
    """`seen` is the weight of each of today's voxels."""
    grid = no_finer_than(today.grid, (_VOXEL_MM,) * 3)
    moved_hu = Moving(planned.hu, planned.grid, grid, _VOXEL_MM)(shift_mm)
    movable = _churned(resize(today.hu, grid.shape), moved_hu, resize(seen, grid.shape).clamp(0, 1), grid.spacing_mm)
    if not movable.any():
        return shift_mm
    nodes = resized(today.grid, shift_mm.shape[1:])
    home, step_mm = positions(nodes.shape, shift_mm.device), shift_mm.new_tensor(nodes.spacing_mm).view(3, 1, 1, 1)
    for voxel_mm, reaches in _SEARCHES:
        grid = no_finer_than(today.grid, (voxel_mm,) * 3)
        local = Neighbourhoods(grid.shape, grid.spacing_mm, _CELL_VOXELS * voxel_mm)
        moving, fixed = Moving(planned.hu, planned.grid, grid, voxel_mm), descriptors(resize(today.hu, grid.shape))
        trust, free = resize(seen, grid.shape).clamp(0, 1), resize(movable, local.lattice).clamp(0, 1)
        for reach in reaches:
            more = best_shift(fixed, descriptors(moving(shift_mm)), trust, free, local, reach)
            more_mm = resize(more * more.new_tensor(grid.spacing_mm).view(3, 1, 1, 1), nodes.shape)
            composed_mm = more_mm + sample(shift_mm, home + more_mm / step_mm)
            shift_mm = unfolded(composed_mm, nodes.spacing_mm, safe_mm=shift_mm)
    return shift_mm
