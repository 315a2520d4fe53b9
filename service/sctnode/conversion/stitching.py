"""Step 6: set today's anatomy into the planning CT, whose patient is bent to meet it."""

from torch import Tensor

from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.deformable import Deformation
from sctnode.imaging.metal import restore_implants
from sctnode.imaging.stitching import bent, stitch
from sctnode.imaging.volume import Floats, Volume


def bent_to_meet(cbct: CalibratedCbct, deformation: Deformation) -> Floats:
    inputs = cbct.inputs
    return bent(inputs.planning, inputs.planned_body().to_bend, deformation, cbct.in_view, inputs.grid)


def on_the_planning_grey_scale(cbct: CalibratedCbct, answer_hu: Tensor) -> Tensor:
    """The model's answer, with the residual correction, and the values of the implants that both scans show."""
    inputs, calibration = cbct.inputs, cbct.calibration
    today_hu = calibration.model_levels.corrected(answer_hu) if inputs.preprocessing.calibrate else answer_hu
    return restore_implants(today_hu, inputs.real_hu, calibration.shift_mm, inputs.grid.spacing_mm)


def stitch_into(bent_hu: Floats, cbct: CalibratedCbct, today_hu: Tensor) -> Volume:
    """It overwrites the bent CT."""
    return Volume(stitch(bent_hu, cbct.inputs.box, today_hu, cbct.share), cbct.inputs.planning.grid)
