"""The levels that a model's answer is held to. It may sharpen a change and remove noise, but not fade or shift it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, gradient, length_squared, ramp
from sctmodels.arrays.slabs import voxelwise
from sctnode.imaging.calibration.residual import Reference, less_offsets

_PLAIN_AIR_HU = (-920, -970)  # from the darkest lung
# Empirical, from the simulated validation scans of tests/benchmarks/changes.py.
_WINDOWS = (22, 0.01), (8, 0.01)  # a model's answer is trusted less than the change detector's estimate
_FLAT_MM, _FLAT_HU_PER_MM = 2.5, 12  # tissue is flat where, blurred by so much, its slope is less than that
_LESION_MM, _LESION_DOUBT = 3, 0.15  # the window inside a change, and the weight at which it counts half


def _corrected(hu: Tensor, offsets: Tensor, faded_hu: Tensor) -> Tensor:
    """What the model has made plain air is not lifted."""
    corrected = less_offsets(hu, offsets).add_(faded_hu)
    return corrected.addcmul_((corrected - hu).clamp_(min=0), ramp(hu, _PLAIN_AIR_HU), value=-1)


@dataclass(frozen=True)
class ModelLevels:
    """The deformed planning CT's where nothing has changed, and the calibrated CBCT's inside a change."""

    reference: Reference
    today_hu: Tensor
    changed: Tensor  # the weight of flat tissue in a change. At an edge the model knows better.

    @classmethod
    def of(cls, planned: Reference, today_hu: Tensor, seen: Tensor) -> "ModelLevels":
        spacing_mm = planned.local.spacing_mm
        slope = gradient(gaussian_mm(today_hu, _FLAT_MM, spacing_mm), spacing_mm)
        changed = (seen.float() - planned.trust).div_(length_squared(slope).div_(_FLAT_HU_PER_MM**2).square_().add_(1))
        trust = planned.trust + changed
        both = Reference(torch.lerp(planned.hu, today_hu, changed / (trust + 1e-6)), trust, planned.local)
        return cls(both, today_hu, changed)

    def corrected(self, hu: Tensor) -> Tensor:
        local, softened_hu = self.reference.local, self.reference.softened(hu)
        offsets = self.reference.offsets(softened_hu, hu.new_zeros(3, *local.lattice), _WINDOWS)
        faded_hu = self.today_hu - voxelwise(less_offsets, local.shape, softened_hu, offsets)
        total, mass = gaussian_mm(torch.stack([faded_hu * self.changed, self.changed]), _LESION_MM, local.spacing_mm)
        return voxelwise(_corrected, hu.shape, hu, offsets, total / (mass + _LESION_DOUBT))
