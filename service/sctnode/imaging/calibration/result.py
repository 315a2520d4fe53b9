"""A fitted calibration: how to apply it, and what it has found and done."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.slabs import voxelwise
from sctnode.imaging.body import filled
from sctnode.imaging.calibration.comparison import Comparison
from sctnode.imaging.calibration.grey_scale import not_lifted
from sctnode.imaging.calibration.model_levels import ModelLevels
from sctnode.imaging.calibration.residual import less_offsets
from sctnode.imaging.calibration.scans import SOFT_HU
from sctnode.imaging.volume import AIR_HU

_SKIN_HU, _PLAIN_AIR_HU = -500, -950
# Tissue must lie so far above the scanner's floor, and need no larger a correction, or the rim is not used.
_READABLE_HU, _LARGEST_RIM_HU = 400, 350
_RIM = 0.8  # of the field of view's radius
_LARGEST_DOUBT_HU = 500
_DEEP_GAIN_QUANTILE = 0.1


def calibrated(cbct: Tensor, floor: float, comparison: Comparison, arcs_hu: Tensor, offsets: Tensor) -> Tensor:
    grey_scale = comparison.grey_scale

    def to_hu(cbct: Tensor, fields: Tensor, arcs_hu: Tensor, offsets: Tensor) -> Tensor:
        hu_per_unit, floor_hu = fields
        above_hu = (cbct - floor).mul_(hu_per_unit)
        hu = grey_scale.without_bone_excess(above_hu + floor_hu).sub_(arcs_hu)
        return not_lifted(less_offsets(hu, offsets), above_hu)

    fields = torch.stack([1 / grey_scale.gain, grey_scale.floor_hu - comparison.evidence.shading_hu])
    return voxelwise(to_hu, cbct.shape, cbct, fields, arcs_hu, offsets)


@dataclass(frozen=True)
class Calibration:
    """Its fields cover the scans' extent, each on a coarse grid of its own. The maps are on the comparison's."""

    comparison: Comparison
    floor: float
    offsets: Tensor  # of the residual correction
    arcs_hu: Tensor
    changed: Tensor  # the map of the probability that tissue differs from the planning CT's
    shift_mm: Tensor  # from today's tissue to where it lay at planning
    model_levels: ModelLevels
    blur_mm2: tuple[float, float]  # the CBCT's variance beyond the planning CT's, along z and in plane

    def hu(self, cbct: Tensor) -> Tensor:
        """The calibrated CBCT, on any grid over the same extent."""
        return calibrated(cbct, self.floor, self.comparison, self.arcs_hu, self.offsets)

    def usable(self, shape: torch.Size) -> Tensor:
        """False where a rim is so dark or so bright that the scan has in effect seen nothing."""
        evidence, spacing_mm = self.comparison.evidence, self.comparison.grid.spacing_mm
        readable_hu = evidence.shading_hu - self.comparison.grey_scale.floor_hu - _READABLE_HU
        spare_hu = _LARGEST_RIM_HU - self.local_correction_hu.abs() * (evidence.radius > _RIM)
        margin_hu = torch.minimum(gaussian_mm(readable_hu, spacing_mm[2], spacing_mm), spare_hu)
        return voxelwise(lambda hu: hu > 0, shape, margin_hu, dtype=torch.bool)

    @cached_property
    def patient(self) -> Tensor:
        """The map of what the CBCT has seen of today's patient."""
        evidence = self.comparison.evidence
        return filled(evidence.today_hu > _SKIN_HU) & (evidence.seen > 0)

    @cached_property
    def soft_tissue(self) -> Tensor:
        """The map of what it has seen of the planning CT's fat and muscle."""
        evidence = self.comparison.evidence
        return (evidence.seen > 0) & (evidence.planned_hu.abs() < SOFT_HU)

    @cached_property
    def _today_hu(self) -> Tensor:
        def corrected(hu: Tensor, arcs_hu: Tensor, offsets: Tensor) -> Tensor:
            return less_offsets(hu - arcs_hu, offsets)

        first_hu = self.comparison.evidence.today_hu
        return voxelwise(corrected, first_hu.shape, first_hu, self.arcs_hu, self.offsets)

    @property
    def change_hu(self) -> Tensor:
        """The map of today's value less the deformed planning CT's, where a change was found."""
        evidence = self.comparison.evidence
        found = filled(torch.maximum(evidence.today_hu, evidence.planned_hu) > _SKIN_HU) & (self.changed > 0.5)
        return (self._today_hu.clamp(min=AIR_HU) - evidence.planned_hu) * evidence.seen * found

    @property
    def correction_hu(self) -> Tensor:
        """The map of all that was added to the CBCT in the patient, beyond one scale and one offset."""
        air, water = self.levels
        return (self._today_hu - (self.comparison.cbct - water) * (AIR_HU / (air - water))) * self.patient

    @property
    def local_correction_hu(self) -> Tensor:
        """The map of that part of the correction which the scan's known faults do not explain."""
        return self._today_hu - self.comparison.evidence.today_hu - self.comparison.evidence.shading_hu

    @property
    def doubt_hu(self) -> Tensor:
        """The map of the scans' difference: whole where change and shading are equally likely, 0 where one is sure."""
        evidence = self.comparison.evidence
        difference_hu = (evidence.today_hu - evidence.planned_hu).clamp(-_LARGEST_DOUBT_HU, _LARGEST_DOUBT_HU)
        return 2 * torch.minimum(self.changed, 1 - self.changed) * difference_hu

    @cached_property
    def levels(self) -> tuple[float, float]:
        """What the CBCT typically shows for air and for water."""
        cbct, seen = self.comparison.cbct, self.comparison.evidence.seen > 0
        water = (cbct - self.comparison.grey_scale.gain * self._today_hu)[self.soft_tissue].median()
        air = cbct[seen & (self._today_hu < _PLAIN_AIR_HU)]
        return min(float(air.median()) if len(air) else self.floor, float(water) - 1), float(water)

    @property
    def contrast_loss(self) -> float:
        """The logarithm of the gain at the skin over that deep in the patient."""
        return -float(self.comparison.evidence.gain[self.soft_tissue][::3].quantile(_DEEP_GAIN_QUANTILE).log())
