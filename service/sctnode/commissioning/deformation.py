"""Bending the planning CT onto a calibrated CBCT, and finding the anatomy that no bending explains."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool3d

from sctmodels.arrays.filters import gaussian_mm, gradient, resize
from sctmodels.arrays.sampling import positions, sample, sample_sharp
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.calibration.scans import HIGHEST_HU
from sctnode.imaging.flow import Neighbourhoods, flow_step
from sctnode.imaging.resampling import resized
from sctnode.imaging.volume import AIR_HU, Grid, Volume

# From coarse to fine: the voxels' size and the window for matching in mm, and the number of steps.
_LEVELS = ((6, 30, 6), (3.5, 16, 5), (2, 9, 6))
_STIFFNESS_MM = 4  # the whole field is smoothed by so much at every step
_REACH_MM = 25  # how far beyond the field of view the planning CT is drawn on
_CHANGE_HU, _CHANGE_SHARE = 250, 0.3
_BLOB_HU, _BLOB_MM = 75, 3


@dataclass(frozen=True)
class Deformed:
    hu: Tensor  # on the planning CT's voxels in the inputs' box
    known: Tensor  # on the inputs' grid; False where the tissue would come from beyond the planning CT
    shift_mm: float  # the 95th percentile in the patient
    folded_percent: float


def _bent_positions(grid: Grid, source: Grid, shift_mm: Tensor) -> Tensor:
    """Where in `source` each voxel of `grid` comes from. The two have the same axes."""
    matrix = torch.linalg.solve(*map(torch.from_numpy, (source.index_to_patient, grid.index_to_patient))).numpy()
    shift = shift_mm / shift_mm.new_tensor(source.spacing_mm).view(3, 1, 1, 1)
    return positions(grid.shape, shift_mm.device, matrix) + resize(shift, grid.shape)


def no_finer_than(grid: Grid, spacing_mm: tuple[float, ...]) -> Grid:
    sizes = zip(grid.shape, grid.spacing_mm, spacing_mm, strict=True)
    return resized(grid, tuple(max(round(size * min(step / finest, 1)), 2) for size, step, finest in sizes))


def _find_shift_mm(planning_hu: Tensor, source: Grid, calibrated: CalibratedCbct) -> Tensor:
    today, planning_hu = calibrated.hu.clamp(AIR_HU, HIGHEST_HU), planning_hu.clamp(AIR_HU, HIGHEST_HU)
    shift_mm = today.new_zeros(3, 1, 1, 1)
    for voxel_mm, window_mm, steps in _LEVELS:
        grid, few = (no_finer_than(each, (voxel_mm,) * 3) for each in (calibrated.inputs.grid, source))
        local = Neighbourhoods(grid.shape, grid.spacing_mm)
        fixed = gaussian_mm(resize(today, grid.shape), voxel_mm / 3, grid.spacing_mm)
        moving = gaussian_mm(resize(planning_hu, few.shape), voxel_mm / 3, few.spacing_mm)
        trust = resize(calibrated.share, grid.shape)
        shift_mm = resize(shift_mm, local.lattice)
        for _ in range(steps):
            moved = sample(moving, _bent_positions(grid, few, shift_mm))
            shift_mm = local.blurred(shift_mm, _STIFFNESS_MM) + flow_step(fixed, moved, trust, local, window_mm)
    return shift_mm


def deform(planning: Volume, calibrated: CalibratedCbct) -> Deformed:
    """The field is too smooth to close a cavity or to follow a streak."""
    reach = (math.ceil(_REACH_MM / step) for step in planning.grid.spacing_mm)
    sides = zip(calibrated.inputs.box, reach, planning.grid.shape, strict=True)
    wide = tuple(slice(max(side.start - more, 0), min(side.stop + more, size)) for side, more, size in sides)
    source, planning_hu = planning.grid.cropped(wide), torch.from_numpy(planning.hu[wide]).to(calibrated.hu.device)
    shift_mm = _find_shift_mm(planning_hu, source, calibrated)

    hu = sample_sharp(planning_hu, _bent_positions(planning.grid.cropped(calibrated.inputs.box), source, shift_mm))
    z = _bent_positions(calibrated.inputs.grid, source, shift_mm)[0]
    lattice = resized(calibrated.inputs.grid, tuple(shift_mm.shape[1:]))
    inside = resize(calibrated.region.float(), lattice.shape) > 0.5
    strain = gradient(shift_mm, lattice.spacing_mm).permute(2, 3, 4, 0, 1)[inside]
    return Deformed(
        hu=hu.clamp(min=AIR_HU),
        known=(z > -0.5) & (z < source.shape[0] - 0.5),
        shift_mm=float(shift_mm.norm(dim=0)[inside].quantile(0.95)),
        folded_percent=100 * float((torch.linalg.det(strain + torch.eye(3, device=z.device)) <= 0).float().mean()),
    )


def _widened(volume: Tensor, mm: float, spacing_mm: tuple[float, ...]) -> Tensor:
    """The largest value within about so many mm along each axis."""
    for axis, step in enumerate(spacing_mm):
        reach = [round(mm / step) * (other == axis) for other in range(3)]
        volume = max_pool3d(volume[None], [2 * each + 1 for each in reach], 1, reach)[0]
    return volume


def changed_anatomy(today_hu: Tensor, planned_hu: Tensor, spacing_mm: tuple[float, ...]) -> Tensor:
    """Where one scan shows what the other has nowhere near: gas, lost tissue, a marker, a lesion that has gone.

    Blur, noise, thin streaks and an edge that is a voxel off do not count, since those are what a model learns from.
    """
    today, planned = gaussian_mm(torch.stack([today_hu, planned_hu]).clamp(min=AIR_HU), 1.2, spacing_mm)
    difference = today - planned
    stark = torch.zeros_like(today, dtype=torch.bool)
    for one, other in ((today, planned), (planned, today)):
        high, low = _widened(other, 1.2, spacing_mm), -_widened(-other, 1.2, spacing_mm)
        stark |= torch.maximum(one - high, low - one) > _CHANGE_HU + _CHANGE_SHARE * torch.minimum(one, other).relu()
    soft = (_widened(torch.minimum(today.abs(), planned.abs()), 1.2, spacing_mm) < 150).float()
    blobs = gaussian_mm(difference.clamp(-_CHANGE_HU, _CHANGE_HU) * soft, _BLOB_MM, spacing_mm).abs() > _BLOB_HU
    return _widened((stark | blobs).float(), 2.5, spacing_mm) > 0


def edge_match(today_hu: Tensor, planned_hu: Tensor, where: Tensor, spacing_mm: tuple[float, ...]) -> float:
    """The correlation of the two scans' detail of a few mm: near 1 if every edge lies on its twin."""
    both = torch.stack([today_hu, planned_hu]).clamp(AIR_HU, HIGHEST_HU)
    detail = gaussian_mm(both, 2, spacing_mm) - gaussian_mm(both, 5, spacing_mm)
    return float(torch.corrcoef(detail[:, where])[0, 1].nan_to_num()) if where.sum() > 1 else 0.0
