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
class CoarsePatient:
    """On the grid of the calibration's scans."""

    hu: Tensor  # calibrated, whatever the model gets
    body: Tensor
    either_body: Tensor  # today's or the planned one

    @classmethod
    def of(cls, hu: Tensor, inputs: AlignedInputs) -> "CoarsePatient":
        grid = inputs.scan_pair.grid
        hu = shrunk(hu, grid.shape)
        body = find_body(hu, grid.spacing_mm)
        return cls(hu, body, filled(body | inputs.planned_body().on(grid)))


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
    coarse: CoarsePatient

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


def _patient_of_either_day(coarse: CoarsePatient, inputs: AlignedInputs) -> Tensor:
    blurred = gaussian_mm(coarse.either_body.float(), _FADE_MM, inputs.scan_pair.grid.spacing_mm)
    return voxelwise(partial(ramp, levels=_PATIENT_LEVELS), inputs.grid.shape, blurred)


def faded_in_view(usable: Tensor, grid: Grid) -> Tensor:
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
    coarse, conditions = CoarsePatient.of(hu, inputs), _conditions(calibration, inputs.grid)
    masks = partial(faded_in_view, usable, inputs.grid), partial(_patient_of_either_day, coarse, inputs)
    in_view, patient = side_by_side(masks, hu.device)
    if not inputs.preprocessing.calibrate:
        hu, conditions = torch.where(usable, inputs.raw, inputs.planning_hu), (0.0,) * CONDITIONS
    return CalibratedCbct(inputs, calibration, hu, usable, in_view, patient, conditions, coarse)
