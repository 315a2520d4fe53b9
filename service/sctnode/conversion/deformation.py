"""Registering the planning CT's patient to today's."""

from torch import Tensor

from sctmodels.arrays.filters import bounding_box, resize
from sctmodels.arrays.slabs import shrunk
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.body import find_body
from sctnode.imaging.deformable import Patient, Registration

_MARGIN_VOXELS = 6  # of air around the patient of either day


def registration_to(today_hu: Tensor, cbct: CalibratedCbct) -> Registration:
    """`today_hu` is on the inputs' grid: the model's answer, or the calibrated CBCT."""
    planned, grid = cbct.inputs.planned_body, cbct.inputs.scan_pair.grid
    today_hu = shrunk(today_hu, grid.shape)
    body = find_body(today_hu, grid.spacing_mm)
    either = body | planned.on(grid)
    box = bounding_box(either | ~either.any(), (len(either), _MARGIN_VOXELS, _MARGIN_VOXELS))
    return Registration(
        planned=Patient.of(planned.hu, planned.mask, planned.grid),
        today=Patient.of(today_hu[box], body[box], grid.cropped(box)),
        seen=shrunk(cbct.usable, grid.shape)[box].contiguous(),
        changed=resize(cbct.calibration.changed, grid.shape)[box].contiguous(),
    )
