"""Step 6: set today's anatomy into the planning CT, whose patient is bent to meet it."""

from dataclasses import dataclass

from torch import Tensor

from sctnode.conversion.calibration import CalibratedCbct
from sctnode.conversion.deformation import registration_to
from sctnode.imaging.deformable import Registration
from sctnode.imaging.metal import restore_implants
from sctnode.imaging.stitching import bent, stitch
from sctnode.imaging.volume import Floats, Volume


@dataclass(frozen=True)
class BentPlanningCt:
    hu: Floats
    registration: Registration

    @classmethod
    def meeting(cls, cbct: CalibratedCbct) -> "BentPlanningCt":
        inputs, registration = cbct.inputs, registration_to(cbct)
        patient = inputs.planned_body().to_bend
        return cls(bent(inputs.planning, patient, registration.rough, cbct.in_view, inputs.grid), registration)


def on_the_planning_grey_scale(cbct: CalibratedCbct, answer_hu: Tensor) -> Tensor:
    """The model's answer, with the residual correction, and the values of the implants that both scans show."""
    inputs, calibration = cbct.inputs, cbct.calibration
    today_hu = calibration.model_levels.corrected(answer_hu) if inputs.preprocessing.calibrate else answer_hu
    return restore_implants(today_hu, inputs.real_hu, calibration.shift_mm, inputs.grid.spacing_mm)


def stitch_into(around: BentPlanningCt, cbct: CalibratedCbct, today_hu: Tensor) -> Volume:
    """It overwrites the bent CT."""
    return Volume(stitch(around.hu, cbct.inputs.box, today_hu, cbct.share), cbct.inputs.planning.grid)
