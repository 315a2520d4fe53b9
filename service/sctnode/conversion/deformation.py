"""Registering the planning CT's patient to today's."""

from torch import Tensor

from sctmodels.arrays.slabs import shrunk
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.body import find_body
from sctnode.imaging.deformable import Patient, Registration


def registration_to(today_hu: Tensor, cbct: CalibratedCbct) -> Registration:
    """`today_hu` is on the inputs' grid: the model's answer, or the calibrated CBCT."""
    planned, grid = cbct.inputs.planned_body, cbct.inputs.scan_pair.grid
    today_hu = shrunk(today_hu, grid.shape)
    return Registration(
        planned=Patient.of(planned.hu, planned.mask, planned.grid),
        today=Patient.of(today_hu, find_body(today_hu, grid.spacing_mm), grid),
        seen=shrunk(cbct.usable, grid.shape),
        changed=cbct.calibration.changed,
    )
