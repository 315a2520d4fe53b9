"""Step 6: set today's anatomy into the planning CT, whose patient is bent to meet it."""

from torch import Tensor

from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.deformable import Registration
from sctnode.imaging.metal import restore_implants
from sctnode.imaging.stitching import bent, stitch
from sctnode.imaging.volume import Volume


def on_the_planning_grey_scale(cbct: CalibratedCbct, answer_hu: Tensor) -> Tensor:
    """The model's answer, with the residual correction."""
    return cbct.calibration.model_levels.corrected(answer_hu) if cbct.inputs.preprocessing.calibrate else answer_hu


def stitch_into_planning_ct(cbct: CalibratedCbct, today_hu: Tensor, registration: Registration) -> Volume:
    """Today's image first gets the values of the implants that both scans show."""
    inputs = cbct.inputs
    today_hu = restore_implants(today_hu, inputs.real_hu, cbct.calibration.shift_mm, inputs.grid.spacing_mm)
    around_hu = bent(inputs.planning, registration.planned, registration.rough, cbct.in_view, inputs.grid)
    return Volume(stitch(around_hu, inputs.box, today_hu, cbct.share), inputs.planning.grid)
