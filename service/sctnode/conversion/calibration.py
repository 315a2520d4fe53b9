"""Step 4: put the CBCT on the planning CT's grey scale, and find the region that the network is to compute.

Training sets are made by this same code.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, ramp
from sctmodels.arrays.slabs import shrunk, voxelwise
from sctmodels.arrays.threads import side_by_side
from sctmodels.design import CONDITIONS
from sctnode.conversion.field_of_view import AlignedInputs
from sctnode.imaging.body import filled, find_body
from sctnode.imaging.calibration import Calibration, calibrate
from sctnode.imaging.volume import Grid

# A mask is blurred by so much, and fades in between two levels of the result.
_FADE_MM = 2
_PATIENT_LEVELS = (0.0625, 0.1875)  # from 3 to 2 mm outside the skin
_IN_VIEW_LEVELS = (0.725, 0.975)  # from 1 to 4 mm inside the edge
_USUAL_BLUR_PIXELS2 = 0.7
# The middle 96% of the starter's training pairs. Beyond that, a model shifts the whole image.
_CONDITION_RANGES = ((-0.4, 2.2), (-1.1, 0.9), (0.0, 1.5))


@dataclass(frozen=True)
class CalibratedCbct:
    """The network's input. The tensors are on the inputs' grid."""

    inputs: AlignedInputs
    calibration: Calibration
    hu: Tensor  # the CBCT, continued by the planning CT outside the field of view
    usable: Tensor  # measured, and neither too dark nor too bright to read
    in_view: Tensor  # 1 inside the usable field of view, falling to 0 at its edge
    patient: Tensor  # 1 in the patient of either day, falling to 0 just outside the skin
    conditions: tuple[float, ...]

    @cached_property
    def region(self) -> Tensor:
        return (self.in_view > 0) & (self.patient > 0)

    @property
    def share(self) -> Tensor:
        """How much of each voxel is today's in the synthetic CT."""
        return self.in_view * self.patient

    @property
    def uncalibrated(self) -> Tensor:
        """`hu` as a model without calibration gets it."""
        return torch.where(self.usable, self.inputs.raw, self.inputs.planning_hu)


def _patient_of_either_day(hu: Tensor, inputs: AlignedInputs) -> Tensor:
    coarse = inputs.scan_pair.grid
    either = filled(find_body(shrunk(hu, coarse.shape), coarse.spacing_mm) | inputs.planned_body.on(coarse))
    return voxelwise(
        partial(ramp, levels=_PATIENT_LEVELS), hu.shape, gaussian_mm(either.float(), _FADE_MM, coarse.spacing_mm)
    )


def _in_view(usable: Tensor, grid: Grid) -> Tensor:
    return ramp(gaussian_mm(usable.float(), _FADE_MM, grid.spacing_mm), _IN_VIEW_LEVELS).masked_fill_(~usable, 0)


def _conditions(calibration: Calibration, grid: Grid) -> tuple[float, ...]:
    """Blur in voxels and loss of contrast, each scaled to lie within about 1 of zero."""
    (z_mm2, in_plane_mm2), (slice_mm, pixel_mm, _) = calibration.blur_mm2, grid.spacing_mm
    found = 3 * z_mm2 / slice_mm**2, in_plane_mm2 / pixel_mm**2 - _USUAL_BLUR_PIXELS2, calibration.contrast_loss
    return tuple(min(max(value, low), high) for value, (low, high) in zip(found, _CONDITION_RANGES, strict=True))


def calibrate_cbct(inputs: AlignedInputs) -> CalibratedCbct:
    """A model that wants the scanner's own values gets those. The masks and the checks need the calibration even so."""
    calibration = calibrate(inputs.scan_pair)
    usable = inputs.measured & calibration.usable(inputs.measured.shape)
    hu = calibration.hu(inputs.raw)
    torch.where(usable, hu, inputs.planning_hu, out=hu)
    masks = partial(_in_view, usable, inputs.grid), partial(_patient_of_either_day, hu, inputs)
    in_view, patient = side_by_side(masks, hu.device)
    if inputs.preprocessing.calibrate:
        return CalibratedCbct(inputs, calibration, hu, usable, in_view, patient, _conditions(calibration, inputs.grid))
    raw = torch.where(usable, inputs.raw, inputs.planning_hu)
    return CalibratedCbct(inputs, calibration, raw, usable, in_view, patient, (0.0,) * CONDITIONS)
