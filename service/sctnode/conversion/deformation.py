"""Registering the planning CT's patient to today's."""

from sctmodels.arrays.filters import bounding_box, resize
from sctmodels.arrays.slabs import shrunk
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.deformable import Patient, Registration

_MARGIN_VOXELS = 6  # of air around the patient of either day


def registration_to(cbct: CalibratedCbct) -> Registration:
    """It sees the calibrated CBCT and not the model's answer, so it need not wait for that, and no model sways it."""
    planned, today, grid = cbct.inputs.planned_body(), cbct.coarse, cbct.inputs.scan_pair.grid
    either = today.either_body
    box = bounding_box(either | ~either.any(), (len(either), _MARGIN_VOXELS, _MARGIN_VOXELS))
    seen, part = shrunk(cbct.usable, grid.shape)[box], grid.cropped(box)
    return Registration(
        planned=planned.to_register,
        today=Patient.of(today.hu[box], today.body[box], part),
        seen=seen * ~planned.near_supports_on(part),  # they stay put, and would hold back the skin that lies on them
        changed=resize(cbct.calibration.changed, grid.shape)[box].contiguous(),
    )
