"""An abdomen whose bowel has churned, so that its fine detail has no twin in the planning CT.

There, only the wide regions of gas, fat and organs can be followed. Bone, lung, the body's wall and all that does match
stay as the detail has placed them.
"""

import math
from functools import partial

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian, gaussian_mm, gradient, length_squared, ramp, resize
from sctnode.imaging.body import filled
from sctnode.imaging.deformable.elasticity import Elasticity
from sctnode.imaging.deformable.folding import unfolded
from sctnode.imaging.deformable.match import local_match
from sctnode.imaging.deformable.moving import Moving
from sctnode.imaging.deformable.patient import Patient
from sctnode.imaging.neighbourhoods import Neighbourhoods, Problem
from sctnode.imaging.resampling import no_finer_than

_SKIN_HU, _BONE_HU, _LUNG_HU, _GAS_HU, _ORGAN_HU = -500, 150, (-900, -450), (-200, -800), (-90, -10)
_VOXEL_MM, _WIDE_MM, _BESIDE_BONE_MM = 4, 12, 6
_DEEP_SHARES, _BONE_SHARES, _LUNG_SHARES = (0.9, 0.99), (0.01, 0.08), (0.25, 0.4)  # after those blurs
# Empirical, from the pairs of tests/benchmarks/deformation.py. Those with churned bowel have over 2,500 cc that does
# not match, and the others, with their new gas and fluid, under 200.
_CHURNED_CC = (500, 1000)
_UNMATCHED, _MOVABLE = (0.75, 0.6), (0.85, 0.7)  # levels of the match
_LEVELS = (16, 24, 8), (10, 16, 8), (7, 12, 8), (5, 10, 6)  # mm of a voxel and of a cell, and steps
_TISSUE, _ANCHOR = Elasticity(stretching_mm2=5, bending_mm4=500), 0.3
_BLUR_VOXELS, _FAINT_PER_VOXEL = (0.5, 0.5, 0.5), 0.35


def _churned(today_hu: Tensor, moved_hu: Tensor, seen: Tensor, spacing_mm: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """The share of each voxel that is to be followed, and the share that may move."""
    body = filled(torch.where(seen > 0.5, today_hu, moved_hu) > _SKIN_HU)
    lung = body & (moved_hu > _LUNG_HU[0]) & (moved_hu < _LUNG_HU[1])
    match = local_match(today_hu, moved_hu, seen, spacing_mm)
    known = body & ~match.isnan()
    wide = gaussian_mm(torch.stack([body, lung, known, known * match.nan_to_num()]), _WIDE_MM, spacing_mm)
    bone = gaussian_mm((torch.minimum(today_hu, moved_hu) > _BONE_HU).float(), _BESIDE_BONE_MM, spacing_mm)
    free = ramp(wide[0], _DEEP_SHARES) * (1 - ramp(wide[1], _LUNG_SHARES)) * (1 - ramp(bone, _BONE_SHARES))
    match = wide[3] / (wide[2] + 1e-3)
    unmatched = free * seen * ramp(match, _UNMATCHED)
    volume_cc = unmatched.sum() * math.prod(spacing_mm) / 1000
    return unmatched * ramp(volume_cc, _CHURNED_CC), free * ramp(match, _MOVABLE)


def _regions(hu: Tensor) -> Tensor:
    return torch.stack([ramp(hu, _GAS_HU), ramp(hu, _ORGAN_HU)])


def with_viscera_followed(shift_mm: Tensor, planned: Patient, today: Patient, seen: Tensor) -> Tensor:
    """`seen` is the weight of each of today's voxels."""
    grid = no_finer_than(today.grid, (_VOXEL_MM,) * 3)
    moved_hu = Moving(planned.hu, planned.grid, grid, _VOXEL_MM)(shift_mm)
    today_hu, seen = resize(today.hu, grid.shape), resize(seen, grid.shape).clamp(0, 1)
    followed, movable = _churned(today_hu, moved_hu, seen, grid.spacing_mm)
    if not followed.any():
        return shift_mm
    regions, more_mm = (_regions(planned.hu), _regions(today.hu)), torch.zeros_like(shift_mm)
    for voxel_mm, cell_mm, steps in _LEVELS:
        grid = no_finer_than(today.grid, (voxel_mm,) * 3)
        local = Neighbourhoods(grid.shape, grid.spacing_mm, cell_mm)
        moving, problem = Moving(regions[0], planned.grid, grid, voxel_mm), partial(_problem, voxel_mm)
        fixed, trust = gaussian(resize(regions[1], grid.shape), _BLUR_VOXELS), resize(followed, grid.shape).clamp(0, 1)
        anchor = _ANCHOR * (1 - resize(movable, local.lattice).clamp(0, 1))
        start_mm, more_mm = resize(shift_mm, local.lattice), resize(more_mm, local.lattice)
        for _ in range(steps):
            normal, pull = torch.eye(3, device=anchor.device).view(3, 3, 1, 1, 1) * anchor, -anchor * more_mm
            for todays, moved in zip(fixed, gaussian(moving(start_mm + more_mm), _BLUR_VOXELS), strict=True):
                slope = gradient((todays + moved) / 2, grid.spacing_mm)
                own_normal, own_pull = local.least_squares(problem, slope, todays - moved, trust)
                normal, pull = normal + own_normal, pull + own_pull
            more_mm = _TISSUE.balanced(more_mm, normal, pull, math.prod(local.lattice_mm) ** (1 / 3))
            more_mm = unfolded(start_mm + more_mm, local.lattice_mm) - start_mm
    return shift_mm + resize(more_mm, shift_mm.shape[1:])


def _problem(voxel_mm: float, slope: Tensor, misfit: Tensor, trust: Tensor) -> Problem:
    return slope.unbind(), misfit, trust / (length_squared(slope) + (_FAINT_PER_VOXEL / voxel_mm) ** 2)
