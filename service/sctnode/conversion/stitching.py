"""Step 6: set today's anatomy into the planning CT."""

from torch import Tensor

from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.metal import restore_implants
from sctnode.imaging.stitching import stitch
from sctnode.imaging.volume import Volume


def stitch_into_planning_ct(cbct: CalibratedCbct, answer_hu: Tensor) -> Volume:
    """The model's answer first gets the residual correction, and the values of the implants that both scans show."""
    inputs, calibration = cbct.inputs, cbct.calibration
    hu = calibration.reference.corrected(answer_hu) if inputs.preprocessing.calibrate else answer_hu
    hu = restore_implants(hu, inputs.real_hu, calibration.shift_mm, inputs.grid.spacing_mm)
    return Volume(stitch(inputs.planning.hu, inputs.box, hu, cbct.share), inputs.planning.grid)
