"""The two scans side by side on a coarse grid, after only those corrections that leave a change standing."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, gradient, length_squared, resize
from sctmodels.arrays.sampling import positions, sample
from sctmodels.change_detector import VOXEL_MM, Evidence
from sctnode.imaging.calibration.arcs import find_arcs
from sctnode.imaging.calibration.grey_scale import GreyScale, GreyScaleFit, not_lifted, reliability, skin_gain
from sctnode.imaging.calibration.scans import HIGHEST_HU, Gantry, ScanPair, softened
from sctnode.imaging.deformable.elasticity import Elasticity
from sctnode.imaging.deformable.step import Matching, improved
from sctnode.imaging.neighbourhoods import Neighbourhoods
from sctnode.imaging.resampling import resized
from sctnode.imaging.volume import AIR_HU, Grid

SOFTENING_VOXELS = (0.4, 0.4, 0.4)  # makes the comparison blind to noise and to small misalignment
# Empirical, from the simulated validation scans of tests/benchmarks/changes.py.
# The views of each fit of the grey scale, and the steps of registration after it: the images' blur in mm, and the
# tissue's firmness.
_ROUNDS = ((48, ((6, 8), (3, 4), (0, 2))), (48, ((0, 1.5), (0, 1), (0, 1))), (96, ()))
_CELL_MM, _STRETCHING_MM2, _BENDING_MM4 = 12, 1.0, 300
# Its slopes are in HU per mm. A stricter one leaves lost tissue unfollowed, which misleads the grey scale.
MATCHING = Matching(faint=30, reach_mm=3, strictness=0.3)
_LEVEL_MM, _LEVEL_HU = 12, 200  # a difference so wide and so low is not taken for a shift
_SHADING_MM, _SHADING_PASSES = 30, 2  # much wider than an organ's edge, so that most of any change is left
_LEAST_SHADING_WEIGHT = 0.02
_TISSUE_HU = 300  # that shading is measured within so much of water
_EDGE_HU_PER_MM = 20  # a slope that halves a voxel's weight
_OUTLIER_MEDIANS, _LEAST_MISFIT_HU = 3, 6  # a misfit that halves it
_RIM_TOLERANCE = 10  # truncation can put the rim off by so many times more
_PLANNED_AIR_HU, _TODAYS_AIR_HU = -950, -750  # what is air by both is projected without the CBCT's haze


@dataclass(frozen=True)
class Comparison:
    grid: Grid
    cbct: Tensor  # in its own grey scale
    grey_scale: GreyScale
    shift_mm: Tensor  # from today's tissue to where it lay at planning, on the lattice
    evidence: Evidence


def _wide_shading(misfit_hu: Tensor, planned_hu: Tensor, seen: Tensor, grid: Grid, gantry: Gantry) -> Tensor:
    """What the grey scale leaves in fat and muscle that is very wide, or follows the gantry's turn."""
    local, rim = Neighbourhoods(grid.shape, grid.spacing_mm), gantry.rim(grid, seen.device)
    flat = seen / (1 + length_squared(gradient(planned_hu, grid.spacing_mm)) / _EDGE_HU_PER_MM**2)
    weight = flat * reliability(planned_hu).square_() * (planned_hu.abs() < _TISSUE_HU)
    usual = (weight > weight.max() / 3)[::2, ::2, ::2]

    def trusted(left_hu: Tensor, tolerance: Tensor | float) -> Tensor:
        typical_hu = left_hu[::2, ::2, ::2][usual].abs().median().nan_to_num().clamp(min=_LEAST_MISFIT_HU)
        return weight / (1 + (left_hu / (_OUTLIER_MEDIANS * typical_hu * tolerance)).square_())

    left_hu = misfit_hu.clone()
    for _ in range(_SHADING_PASSES):
        now = trusted(left_hu, 1)
        total, mass = local.blurred(local.pooled(torch.stack([now * left_hu, now])), _SHADING_MM)
        left_hu -= local.spread(total / (mass + _LEAST_SHADING_WEIGHT))
        left_hu -= resize(find_arcs(left_hu, trusted(left_hu, 1 + _RIM_TOLERANCE * rim), grid, gantry), grid.shape)
    return misfit_hu - left_hu


def compare(scans: ScanPair) -> Comparison:
    """Fit the grey scale and register the planning CT in turns, since each needs the other."""
    sizes = zip(scans.grid.shape, scans.grid.spacing_mm, strict=True)
    grid = resized(scans.grid, tuple(2 * max(round(size * step / VOXEL_MM / 2), 2) for size, step in sizes))
    local, cells = Neighbourhoods(grid.shape, grid.spacing_mm), Neighbourhoods(grid.shape, grid.spacing_mm, _CELL_MM)
    cbct, seen, planning_hu = (resize(volume, grid.shape) for volume in (scans.cbct, scans.seen, scans.planning_hu))
    cbct, seen, planning_hu = softened(cbct, seen, planning_hu, SOFTENING_VOXELS)
    fit, trust = GreyScaleFit(scans, grid, (cbct - scans.floor) / 1000, seen), seen.float()

    home, shift_mm = positions(grid.shape, cbct.device), cbct.new_zeros(3, *cells.lattice)
    step_mm = cbct.new_tensor(grid.spacing_mm).view(3, 1, 1, 1)
    moved_hu, projected_hu, grey_scale = planning_hu, planning_hu, None
    for views, steps in _ROUNDS:
        grey_scale = fit(projected_hu, moved_hu, grey_scale, views)
        planned_hu, above_hu = grey_scale.blurred(moved_hu), (cbct - scans.floor) / grey_scale.gain
        today_hu = grey_scale.without_bone_excess(as_scanned_hu := above_hu + grey_scale.floor_hu)
        shading_hu = _wide_shading(today_hu - planned_hu, planned_hu, seen, grid, scans.gantry)
        today_hu = torch.where(seen, not_lifted(today_hu - shading_hu, above_hu), planned_hu).clamp_(max=HIGHEST_HU)
        plain_air = (today_hu < _TODAYS_AIR_HU) & (moved_hu < _PLANNED_AIR_HU)
        projected_hu = torch.where(seen & ~plain_air, as_scanned_hu - shading_hu, moved_hu).clamp_(AIR_HU, HIGHEST_HU)
        for blur_mm, firmness in steps:
            misfit_hu = (today_hu.clamp(min=AIR_HU) - moved_hu).mul_(trust)
            misfit_hu -= local.spread(local.blurred(local.pooled(misfit_hu.clamp(-_LEVEL_HU, _LEVEL_HU)), _LEVEL_MM))
            fixed_hu, moving_hu = gaussian_mm(torch.stack([moved_hu + misfit_hu, moved_hu]), blur_mm, grid.spacing_mm)
            tissue = Elasticity(firmness * _STRETCHING_MM2, firmness * _BENDING_MM4)
            shift_mm = improved(shift_mm, cells, tissue, MATCHING.equations(fixed_hu, moving_hu, trust, cells))
            moved_hu = sample(planning_hu, home + local.spread(shift_mm / step_mm))
    assert grey_scale
    radius = torch.hypot(*scans.gantry.from_axis_mm(grid, cbct.device)) / scans.gantry.radius_mm
    gain = grey_scale.gain / skin_gain(grey_scale.gain, seen)
    evidence = Evidence(today_hu, planned_hu, shading_hu, gain, radius.expand(grid.shape), trust)
    return Comparison(grid, cbct, grey_scale, shift_mm, evidence)
