"""A small phantom series, written just as a patient's would be, for a site to try on its planning system."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from sctnode.demo.examples import Patient, cbct_slices, planning_ct_slices, save
from sctnode.dicom.companions.contours import contours_on
from sctnode.dicom.companions.deformation import deformable_registration
from sctnode.dicom.companions.registration import own_registration
from sctnode.dicom.companions.report import report_on
from sctnode.dicom.companions.structure_set import structure_set_on
from sctnode.dicom.exports import open_export
from sctnode.dicom.profiles import Output, Profile
from sctnode.dicom.references import Referenced
from sctnode.dicom.rois import Roi
from sctnode.dicom.writing import Makers, Provenance, write_outputs
from sctnode.imaging.contour_report import StructureReport
from sctnode.imaging.contours import Slab, Structure
from sctnode.imaging.findings import Finding
from sctnode.imaging.todays_contours import TodaysContours, TodaysStructure
from sctnode.imaging.volume import AIR_HU, Grid, Volume

PATIENT_ID = "SCTNODE-TEST"
# Clockwise from the front, as an axial slice is shown. The last is metal, which shows the destination's HU range.
RODS_HU = (-1000, -700, -100, 300, 1200, 8000)
_GRID = Grid.axial((16, 128, 128), (3.0, 2.0, 2.0))
_NODES = Grid.axial((9, 44, 44), (6.0, 6.0, 6.0))


def write_trial(out: Path, profile: Profile) -> Output:
    """A water cylinder of 200 mm with rods of known HU, as a made-up patient's uncommissioned synthetic CT."""
    y, x = (np.indices(_GRID.shape)[1:] - (_GRID.shape[1] - 1) / 2) * _GRID.spacing_mm[1]
    body = np.hypot(y, x) < 100
    volume = Volume(np.where(body, 0, AIR_HU).astype(np.float32), _GRID)
    for angle, hu in zip(np.radians(np.arange(len(RODS_HU)) * 360 / len(RODS_HU)), RODS_HU, strict=True):
        volume.hu[np.hypot(y + 60 * np.cos(angle), x - 60 * np.sin(angle)) < 14] = hu
    outlines = (
        Roi("Body_today", "EXTERNAL", Roi.around(body, _GRID), (0, 200, 0)),
        Roi("CBCT_FOV", "CONTROL", Roi.around(np.hypot(y, x) < 85, _GRID), (255, 160, 0)),
    )
    patient = Patient(PATIENT_ID, "Sctnode^Test")
    with tempfile.TemporaryDirectory() as scratch:
        cbct = save(cbct_slices(volume, patient), Path(scratch))
        export = open_export(cbct, save(planning_ct_slices(volume, patient), Path(scratch)))
        makers: Makers = {
            "rtstruct": partial(structure_set_on, None, outlines),
            "contours": partial(contours_on, _as_todays(outlines[0]), None),
            "deformation": partial(deformable_registration, np.zeros((*_NODES.shape, 3), np.float32), _NODES, False),
            "reg": partial(own_registration, Referenced.of(export.cbct.headers), np.eye(4)),
            "sr": partial(report_on, [Finding("test phantom: no check was run")]),
        }
        provenance = Provenance(export.cbct.first, "test phantom", 1, "none", commissioned=False)
        return write_outputs(volume, export.planning, provenance, out, {"": profile}, makers)[""]


def _as_todays(body: Roi) -> TodaysContours:
    """The body, and a copy of it that is marked as doubtful, so that a site sees how its system shows the mark."""
    half_mm = _GRID.spacing_mm[0] / 2
    slabs = tuple(Slab((polygon,), half_mm, half_mm) for polygon in body.polygons)
    normal, doubt = np.array([0.0, 0.0, 1.0]), "This is only a test."
    structures = (
        TodaysStructure(
            Structure(1, body.name, body.kind, body.colour, normal, slabs), StructureReport(body.name, "deform")
        ),
        TodaysStructure(
            Structure(2, "Organ", "ORGAN", (0, 120, 255), normal, slabs[6:10]),
            StructureReport("Organ", "deform", doubts=(doubt,)),
        ),
    )
    return TodaysContours((), structures)
