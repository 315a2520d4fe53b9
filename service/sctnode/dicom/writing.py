"""The synthetic CT as a classic CT series in the planning CT's study and frame of reference."""

import math
from dataclasses import dataclass
from datetime import datetime
from importlib import metadata
from pathlib import Path

import numpy as np
from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR

from sctnode.dicom.attributes import numbers, per_frame, texts
from sctnode.dicom.exports import Series
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.folders import publish
from sctnode.dicom.headers import SOFTWARE_NAME, Header
from sctnode.dicom.pixels import Rescale, rescales
from sctnode.dicom.reading import LOWEST_HU
from sctnode.dicom.slices import MAX_STORED, decimal_strings, encode_slices, new_uid
from sctnode.errors import Refused
from sctnode.imaging.volume import Volume

# Nothing else is taken from the planning CT. These are written even when it leaves them out (Type 2) ...
ALWAYS_COPIED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("FrameOfReferenceUID", "PositionReferenceIndicator", "Manufacturer"),
)
# ... and these only when it has them. Its equipment selects the density curve, and the values are on its scale.
COPIED_IF_PRESENT = (
    *("IssuerOfPatientID", "StudyDescription", "InstitutionName", "StationName", "ManufacturerModelName"),
    *("DeviceSerialNumber", "SoftwareVersions", "ProtocolName", "ConvolutionKernel"),
)
FIRST_SERIES_NUMBER = 9000  # clear of the numbers that scanners use


@dataclass(frozen=True)
class Provenance:
    """What the series says about how it was made."""

    cbct: Header
    alignment: str
    version: int
    model_hash: str
    commissioned: bool


@dataclass(frozen=True)
class WrittenSeries:
    series_uid: str
    files: tuple[Path, ...]


def write_series(volume: Volume, planning: Series, provenance: Provenance, out: Path) -> WrittenSeries:
    if not all(np.isfinite(image).all() for image in volume.hu):
        raise Refused("The synthetic CT has values that are not numbers. Check the model, or choose another.")
    with reading("The header of the planning CT"):
        series, rescale = _inherited(planning.slices[0].path), _rescale(volume, planning)
    _describe(series, provenance)
    slices = encode_slices(volume, series, rescale)
    return WrittenSeries(series.SeriesInstanceUID, publish(out, ((f"CT.{uid}.dcm", data) for uid, data in slices)))


def series_description(provenance: Provenance) -> str:
    acquired = provenance.cbct.acquired
    mark = "" if provenance.commissioned else "NONCLINICAL "
    when = f"{acquired:%Y-%m-%d %H:%M}" if acquired else "undated"
    alignment = "treatment REG" if provenance.alignment == "reg" else provenance.alignment
    return f"{mark}sCT {when} v{provenance.version} {alignment}"


def _inherited(path: Path) -> Dataset:
    """Text is copied as bytes, because a planning system matches patients by exactly what it was first sent."""
    planning, series = open_dataset(path) or Dataset(), Dataset()
    if character_set := texts(planning, "SpecificCharacterSet"):
        series.SpecificCharacterSet = list(character_set)
    for keyword in ALWAYS_COPIED + COPIED_IF_PRESENT:
        raw, vr = planning.get_item(keyword, keep_deferred=True), dictionary_VR(keyword)
        if raw is not None and raw.value:
            value = raw.value if vr in ("PN", "LO", "SH") else planning[keyword].value
            series.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
        elif keyword in ALWAYS_COPIED:
            series.add_new(keyword, vr, None)
    series.KVP = decimal_strings(numbers(per_frame(planning, "CTXRayDetailsSequence")[0], "KVP")[:1])
    return series


def _rescale(volume: Volume, planning: Series) -> Rescale:
    """Whole HU, unless the planning CT has finer steps and they can hold the whole range."""
    used = [rescale for instance in planning.slices for rescale in rescales(instance.dataset, planning.what)]
    finest = min(used, key=lambda rescale: abs(rescale.slope))
    slope = abs(finest.slope) / math.ceil(abs(finest.slope))
    intercept = finest.intercept + slope * math.floor((LOWEST_HU - finest.intercept) / slope)
    return Rescale(slope, intercept) if volume.hu.max() <= intercept + slope * MAX_STORED else Rescale(1, LOWEST_HU)


def _describe(series: Dataset, provenance: Provenance) -> None:
    now, cbct = datetime.now(), provenance.cbct
    series.SeriesInstanceUID = new_uid()
    series.SeriesNumber = FIRST_SERIES_NUMBER + provenance.version
    series.SeriesDescription = series_description(provenance)
    series.SeriesDate = series.ContentDate = series.InstanceCreationDate = f"{now:%Y%m%d}"
    series.SeriesTime = series.ContentTime = series.InstanceCreationTime = f"{now:%H%M%S}"
    if cbct.acquired:
        series.AcquisitionDate = cbct.acquired.date().isoformat().replace("-", "")
        series.AcquisitionTime = f"{cbct.acquired:%H%M%S}"
    series.AcquisitionNumber = series.Laterality = None
    series.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    series.SyntheticData = "YES"
    series.DerivationDescription = (
        f"Synthetic CT from CBCT series {cbct.series_uid.encode('ascii', 'replace').decode()[:64]}; "
        f"alignment: {provenance.alignment}; model SHA-256: {provenance.model_hash}"
    )
    series.ContributingEquipmentSequence = [_this_software(provenance.model_hash)]


def _this_software(model_hash: str) -> Dataset:
    purpose = Dataset()
    purpose.CodeValue, purpose.CodingSchemeDesignator, purpose.CodeMeaning = "109102", "DCM", "Processing Equipment"
    equipment = Dataset()
    equipment.PurposeOfReferenceCodeSequence = [purpose]
    equipment.Manufacturer = equipment.ManufacturerModelName = SOFTWARE_NAME
    equipment.SoftwareVersions = [metadata.version("sctnode"), model_hash]
    return equipment
