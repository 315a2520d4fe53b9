"""Bending the planning CT onto a calibrated CBCT, and finding the anatomy that no bending explains."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool3d

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.sampling import sample_sharp
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.conversion.deformation import registration_to
from sctnode.imaging.calibration.scans import HIGHEST_HU
from sctnode.imaging.resampling import box_around, values_on
from sctnode.imaging.volume import AIR_HU, Volume

_CHANGE_HU, _CHANGE_SHARE = 250, 0.3
_BLOB_HU, _BLOB_MM = 75, 3


@dataclass(frozen=True)
class Deformed:
    hu: Tensor  # on the planning CT's voxels in the inputs' box
    known: Tensor  # on the inputs' grid; False where the tissue would come from beyond the planning CT
    shift_mm: float  # the 95th percentile in the patient


def deform(planning: Volume, calibrated: CalibratedCbct) -> Deformed:
    inputs, device = calibrated.inputs, calibrated.hu.device
    deformation = registration_to(calibrated).refined
    wide = box_around(deformation.grid, planning.grid)
    source, planning_hu = planning.grid.cropped(wide), torch.from_numpy(planning.hu[wide]).to(device)
    hu = sample_sharp(planning_hu, deformation.origins(planning.grid.cropped(inputs.box), source).to(device))
    z = deformation.origins(inputs.grid, source)[0].to(device)
    inside = values_on(deformation.grid, calibrated.region.float(), inputs.grid, 0).cpu() > 0.5
    return Deformed(
        hu=hu.clamp(min=AIR_HU),
        known=(z > -0.5) & (z < source.shape[0] - 0.5),
        shift_mm=float(deformation.shift_mm.norm(dim=0)[inside].quantile(0.95)),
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
