"""The calibration's steps, in order."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool3d

from sctmodels.arrays.filters import curvature, gaussian_mm, resize
from sctmodels.arrays.sampling import positions, sample
from sctmodels.arrays.slabs import voxelwise
from sctmodels.arrays.threads import leaving_a_core
from sctmodels.change_detector import detect_changes
from sctnode.imaging.calibration.arcs import find_crescents
from sctnode.imaging.calibration.comparison import MATCHING, compare
from sctnode.imaging.calibration.model_levels import ModelLevels
from sctnode.imaging.calibration.residual import SOFTENING_VOXELS, Reference, less_offsets
from sctnode.imaging.calibration.result import Calibration, calibrated
from sctnode.imaging.calibration.scans import HIGHEST_HU, ScanPair, softened
from sctnode.imaging.deformable.elasticity import Elasticity
from sctnode.imaging.deformable.step import improved
from sctnode.imaging.neighbourhoods import Neighbourhoods
from sctnode.imaging.volume import AIR_HU

FIT_SPACING_MM = 2.4
# Empirical, from the simulated validation scans of tests/benchmarks/changes.py.
_NEIGHBOUR_ODDS = 1.0  # a voxel's logit of change is at least its neighbours', less this
_SHARPNESS = 2.0  # its weight falls so many times as fast as its probability of no change
_TISSUE = Elasticity(stretching_mm2=0.5, bending_mm4=100)
_BLUR_OUTLIER_HU, _BLUR_DETAIL_MM, _BLUR_PASSES = 80, 5, 2
_BLUR_RANGE_MM2, _UNCLIPPED_HU = (-1.0, 6.0), HIGHEST_HU - 400


def _deformed(planning_hu: Tensor, shift_mm: Tensor, local: Neighbourhoods) -> tuple[Tensor, Tensor]:
    """As sharp as it was, and what a blur of 1 mm² would add to it along z and in plane."""
    step_mm = shift_mm.new_tensor(local.spacing_mm).view(3, 1, 1, 1)
    at = positions(local.shape, shift_mm.device) + local.spread(shift_mm / step_mm)
    moved_hu = sample(planning_hu, at)
    bent, fraction = curvature(moved_hu) / 2, at - at.floor()
    z, y, x = bent / step_mm**2
    return moved_hu.sub_((fraction * (1 - fraction) * bent).sum(0)), torch.stack([z, y + x])


def _blur_mm2(today_hu: Tensor, sharp: Reference, bends: Tensor) -> Tensor:
    """A little more blur adds a multiple of the second derivative. The third term takes up any error in gain."""
    detail_hu = sharp.hu - gaussian_mm(sharp.hu, _BLUR_DETAIL_MM, sharp.local.spacing_mm)
    terms, misfit_hu = torch.cat([bends, detail_hu[None]]).flatten(1), (today_hu - sharp.hu).flatten()
    trust, blur_mm2 = (sharp.trust * (sharp.hu < _UNCLIPPED_HU)).flatten(), terms.new_zeros(2)
    for _ in range(_BLUR_PASSES):
        weighted = terms * (trust / (1 + ((misfit_hu - blur_mm2 @ terms[:2]) / _BLUR_OUTLIER_HU).square_()).square_())
        normal = (weighted @ terms.T).double() + torch.eye(3, device=terms.device)
        blur_mm2 = torch.linalg.solve(normal, (weighted @ misfit_hu).double())[:2].float().clamp(*_BLUR_RANGE_MM2)
    return blur_mm2


def _unchanged(logit: Tensor) -> Tensor:
    """The weight of each voxel in the fits. A change's blurred edge reaches beyond what the detector marks."""
    near = max_pool3d(logit[None], 3, 1, 1)[0] - _NEIGHBOUR_ODDS
    return torch.sigmoid(-_SHARPNESS * torch.maximum(logit, near))


def calibrate(scans: ScanPair) -> Calibration:
    """The scans have voxels of about FIT_SPACING_MM."""
    with leaving_a_core():  # its many small steps gain nothing from one more, and other work is waiting
        comparison = compare(scans)
    detection = detect_changes(comparison.evidence)

    grid, local = scans.grid, Neighbourhoods(scans.grid.shape, scans.grid.spacing_mm)
    expected = resize(torch.cat([detection.offsets_hu, torch.zeros_like(detection.logit)[None]]), local.lattice)
    no_arcs = expected.new_zeros(1, 1, 1)
    first_hu = calibrated(scans.cbct, scans.floor, comparison, no_arcs, torch.zeros_like(expected))
    first_hu, seen, planning_hu = softened(
        first_hu.clamp_(AIR_HU, HIGHEST_HU), scans.seen, scans.planning_hu, SOFTENING_VOXELS
    )
    today_hu = voxelwise(less_offsets, grid.shape, first_hu, expected)
    trust = local.spread(_unchanged(detection.logit)).clamp_(0, 1).mul_(seen)

    shift_mm = resize(comparison.shift_mm, local.lattice)
    moved_hu, _ = _deformed(planning_hu, shift_mm, local)
    equations = MATCHING.equations(torch.where(seen, today_hu, moved_hu), moved_hu, trust, local)
    shift_mm = improved(shift_mm, local, _TISSUE, equations)
    moved_hu, bends = _deformed(planning_hu, shift_mm, local)
    sharp = Reference(moved_hu, trust, local)
    blur_mm2 = _blur_mm2(today_hu, sharp, bends)
    planned_hu = moved_hu + torch.tensordot(blur_mm2, bends, 1)

    arcs_hu = find_crescents(today_hu, planned_hu, seen, grid, scans.gantry)
    offsets = Reference(planned_hu, trust, local).offsets(first_hu - arcs_hu, expected)
    along_z, in_plane = blur_mm2.tolist()
    changed = resize(detection.logit, comparison.grid.shape).sigmoid_()
    levels = ModelLevels.of(sharp, voxelwise(less_offsets, grid.shape, first_hu - arcs_hu, offsets), seen)
    return Calibration(comparison, scans.floor, offsets, arcs_hu, changed, shift_mm, levels, (along_z, in_plane))
