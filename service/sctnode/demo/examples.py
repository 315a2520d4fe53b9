"""A generated phantom, written as a CT scanner and a linac would write it. For the demo and for tests."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import RTStructureSetStorage, SpatialRegistrationStorage

from sctnode.dicom.attributes import item
from sctnode.dicom.companions.registration import link
from sctnode.dicom.pixels import Rescale
from sctnode.dicom.references import Referenced
from sctnode.dicom.rois import Roi, add_roi, start_rois
from sctnode.dicom.slices import encode, encode_slices, new_uid
from sctnode.imaging.volume import Grid, Matrix, Volume

if TYPE_CHECKING:
    from sctnode.commissioning.simulated_fraction import SimulatedFraction

REALISTIC_SPACING_MM = (3.0, 1.0, 1.0)
TINY_SPACING_MM = (6.0, 4.0, 4.0)
DAYS_SINCE_PLANNING = 14

Vendor = Literal["varian", "elekta"]


@dataclass(frozen=True)
class Patient:
    patient_id: str = "PHANTOM-001"
    name: str = "Phantom^Head"
    birth_date: str = "19700101"
    study_uid: str = field(default_factory=new_uid)


@dataclass(frozen=True)
class Example:
    planning_dir: Path
    cbct_dir: Path  # the REG is in here too
    planning: tuple[Path, ...]
    cbct: tuple[Path, ...]
    reg: Path | None


def write_example(
    folder: Path, fraction: "SimulatedFraction", vendor: Vendor = "varian", patient: Patient | None = None
) -> Example:
    """Write `planning/` and `cbct/`. The CBCT has its own frame; a Varian one comes with a REG, an Elekta one not."""
    patient = patient or Patient()
    planning, cbct = planning_ct_slices(fraction.planning, patient), cbct_slices(fraction.cbct, patient, vendor)
    regs = [online_match(cbct, planning, fraction.cbct_to_planning)] if vendor == "varian" else []
    planning_dir, cbct_dir = folder / "planning", folder / "cbct"
    reg = next(iter(save(regs, cbct_dir)), None)
    return Example(planning_dir, cbct_dir, save(planning, planning_dir), save(cbct, cbct_dir), reg)


def save(datasets: Iterable[Dataset], folder: Path) -> tuple[Path, ...]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for dataset in datasets:
        paths.append(folder / f"{dataset.Modality}.{dataset.SOPInstanceUID}.dcm")
        paths[-1].write_bytes(encode(dataset))
    return tuple(paths)


def planning_ct_slices(volume: Volume, patient: Patient) -> list[Dataset]:
    series = _ct_series(patient, datetime.now() - timedelta(days=DAYS_SINCE_PLANNING))
    series.Manufacturer, series.ManufacturerModelName, series.StationName = "Example", "CT simulator", "CTSIM"
    series.SeriesNumber, series.SeriesDescription, series.KVP = 1, "Planning CT of a generated phantom", "120"
    return _slices(volume, series, intercept=-1024)


def cbct_slices(volume: Volume, patient: Patient, vendor: Vendor = "varian") -> list[Dataset]:
    series = _ct_series(patient, datetime.now())
    series.SeriesNumber, series.StationName, series.KVP = 2, "LINAC", "100"
    # Whatever its grey scale, the lowest value must be stored unclipped: it may be the padding.
    intercept = min(float(np.floor(volume.hu.min())), -1000 if vendor == "varian" else -1024)
    if vendor == "varian":
        series.Manufacturer, series.ManufacturerModelName = "Varian Medical Systems", "Patient Verification"
        return _slices(volume, series, intercept)
    series.Manufacturer, series.ManufacturerModelName = "ELEKTA", "Elekta XVI"
    series.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    return _slices(_last_slice_first(volume), series, intercept)


def online_match(cbct: Sequence[Dataset], planning: Sequence[Dataset], cbct_to_planning: Matrix) -> Dataset:
    """A REG in the planning CT's frame that lists every slice of both series."""
    reg = beside(cbct[0], SpatialRegistrationStorage, "REG")
    reg.FrameOfReferenceUID, reg.PositionReferenceIndicator = planning[0].FrameOfReferenceUID, None
    reg.ContentDate, reg.ContentTime = cbct[0].ContentDate, cbct[0].ContentTime
    reg.BodyPartExamined = cbct[0].get("BodyPartExamined")
    reg.ContentLabel, reg.ContentDescription, reg.ContentCreatorName = "ONLINEMATCH_1", None, None
    link(reg, _referenced(cbct), _referenced(planning), cbct_to_planning)
    return reg


def structure_set(slices: Sequence[Dataset], drawn: Sequence[Roi] = ()) -> Dataset:
    """An RTSTRUCT that lists every slice of a series."""
    first = slices[0]
    structures = beside(first, RTStructureSetStorage, "RTSTRUCT", framed=False)
    structures.StructureSetLabel = "EXAMPLE"
    structures.StructureSetDate, structures.StructureSetTime = first.ContentDate, first.ContentTime
    start_rois(structures, _referenced(slices))
    for number, structure in enumerate(drawn, 1):
        add_roi(structures, number, structure, first.FrameOfReferenceUID)
    return structures


def _ct_series(patient: Patient, acquired: datetime) -> Dataset:
    series = item(PatientID=patient.patient_id, PatientName=patient.name, PatientBirthDate=patient.birth_date)
    series.SpecificCharacterSet, series.PatientSex, series.PatientPosition = "ISO_IR 192", "O", "HFS"
    series.StudyInstanceUID, series.StudyID = patient.study_uid, "1"
    series.StudyDate = series.StudyTime = series.AccessionNumber = series.ReferringPhysicianName = None
    series.SeriesInstanceUID, series.FrameOfReferenceUID = new_uid(), new_uid()
    series.SeriesDate = series.AcquisitionDate = series.ContentDate = f"{acquired:%Y%m%d}"
    series.SeriesTime = series.AcquisitionTime = series.ContentTime = f"{acquired:%H%M%S}"
    series.PositionReferenceIndicator, series.BodyPartExamined, series.AcquisitionNumber = None, "HEADNECK", 1
    series.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    return series


def _slices(volume: Volume, series: Dataset, intercept: float) -> list[Dataset]:
    return [dcmread(BytesIO(file)) for _, file in encode_slices(volume, series, Rescale(1, intercept))]


def _last_slice_first(volume: Volume) -> Volume:
    flip = np.diag([1.0, 1.0, -1.0, 1.0])
    flip[2, 3] = len(volume.hu) - 1
    return Volume(volume.hu[::-1], Grid(volume.grid.shape, volume.grid.index_to_patient @ flip))


def beside(image: Dataset, sop_class_uid: str, modality: str, framed: bool = True) -> Dataset:
    """A new object of the image's patient and study, and if `framed`, in its frame."""
    shared = (
        *("FrameOfReferenceUID",) * framed,
        *("SpecificCharacterSet", "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "Manufacturer"),
        *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
    )
    companion = item(**{keyword: image.get(keyword) for keyword in shared})
    companion.SOPClassUID, companion.SOPInstanceUID, companion.Modality = sop_class_uid, new_uid(), modality
    companion.SeriesInstanceUID, companion.SeriesNumber, companion.InstanceNumber = new_uid(), 3, 1
    return companion


def _referenced(slices: Sequence[Dataset]) -> Referenced:
    first, uids = slices[0], tuple(each.SOPInstanceUID for each in slices)
    frame_uid = first.get("FrameOfReferenceUID")
    return Referenced(first.StudyInstanceUID, first.SeriesInstanceUID, frame_uid, first.SOPClassUID, uids)
