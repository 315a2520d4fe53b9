"""The standard plan, for a patient who has none: open 6 MV fields from all around, each fitted to a target."""

import numpy as np
from pydicom.uid import RTPlanStorage

from sctnode.dicom.attributes import item
from sctnode.dicom.summarising import header_of
from sctnode.dose.beam_frame import Direction
from sctnode.dose.plans import FARTHEST_MM, USUAL_SOURCE_AXIS_MM, Beam, BeamLimitingDevice, Plan
from sctnode.imaging.contours import Points
from sctnode.imaging.volume import Grid, Mask

FIELDS = 7
_ENERGY_MV, _MONITOR_UNITS, _MARGIN_MM = 6.0, 40.0, 8


def standard_plan(target: Mask, grid: Grid) -> Plan:
    points_mm = np.argwhere(target)[:, ::-1] @ grid.index_to_patient[:3, :3].T + grid.index_to_patient[:3, 3]
    beams = tuple(_field(number, points_mm) for number in range(1, FIELDS + 1))
    return Plan(header_of(item(SOPClassUID=RTPlanStorage)), "Standard", beams, fractions=1, notes=())


def _field(number: int, points_mm: Points) -> Beam:
    direction = Direction(tuple(points_mm.mean(0).tolist()), gantry_degrees=(number - 1) * 360 / FIELDS)
    across_mm, _, along_mm = ((points_mm - direction.isocentre_mm) @ direction.beam_to_patient[:3, :3]).T
    return Beam(
        number=number,
        machine="",
        manufacturer="",
        energy_mv=_ENERGY_MV,
        unflattened=False,
        source_axis_mm=USUAL_SOURCE_AXIS_MM,
        isocentre_mm=direction.isocentre_mm,
        couch_degrees=0,
        patient_position=direction.patient_position,
        monitor_units=np.array([0, _MONITOR_UNITS]),
        gantry_degrees=np.full(2, direction.gantry_degrees),
        collimator_degrees=np.zeros(2),
        limiting_devices=(_jaws(True, across_mm), _jaws(False, along_mm)),
        boli=frozenset(),
    )


def _jaws(along_x: bool, target_mm: Points) -> BeamLimitingDevice:
    banks_mm = [[target_mm.min() - _MARGIN_MM], [target_mm.max() + _MARGIN_MM]]
    return BeamLimitingDevice(along_x, False, np.array([-FARTHEST_MM, FARTHEST_MM]), np.array([banks_mm] * 2))
