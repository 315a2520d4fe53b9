"""What every object that we write takes from the planning CT, and says about this software."""

import unicodedata
from collections.abc import Sequence
from importlib import metadata

from pydicom import DataElement, Dataset, config
from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_VR

from sctnode.clock import site_time, utc_now
from sctnode.dicom.attributes import item, numbers, per_frame, texts
from sctnode.dicom.headers import SOFTWARE_NAME
from sctnode.dicom.slices import decimal_strings, new_uid
from sctnode.method import METHOD_VERSION

# Nothing else is taken from the planning CT. The first of each pair are written even when it leaves them out (Type 2).
_PATIENT_AND_STUDY = (
    (
        *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
        *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    ),
    ("IssuerOfPatientID", "StudyDescription"),
)
_FRAME = ("FrameOfReferenceUID", "PositionReferenceIndicator"), ()
# Its equipment selects the density curve, and the values are on its scale.
_SCAN = (
    ("PatientPosition", "Manufacturer"),
    (
        *("InstitutionName", "StationName", "ManufacturerModelName", "DeviceSerialNumber", "SoftwareVersions"),
        *("ProtocolName", "ConvolutionKernel"),
    ),
)


def new_series(planning: Dataset, number: int, description: str, model_hash: str, *, framed: bool = True) -> Dataset:
    """A series in the planning CT's study and, if `framed`, in its frame of reference. `planning` is one raw slice."""
    series, now = Dataset(), site_time(utc_now())
    if character_set := texts(planning, "SpecificCharacterSet"):
        series.SpecificCharacterSet = list(character_set)
    _copy(planning, series, *_PATIENT_AND_STUDY)
    if framed:
        _copy(planning, series, *_FRAME)
    series.SeriesInstanceUID, series.SeriesNumber, series.SeriesDescription = new_uid(), number, description
    series.SeriesDate = series.InstanceCreationDate = f"{now:%Y%m%d}"
    series.SeriesTime = series.InstanceCreationTime = f"{now:%H%M%S}"
    series.TimezoneOffsetFromUTC = f"{now:%z}"
    purpose = item(CodeValue="109102", CodingSchemeDesignator="DCM", CodeMeaning="Processing Equipment")
    versions = [software_version(), model_hash, f"method {METHOD_VERSION}"]
    software = item(PurposeOfReferenceCodeSequence=[purpose], SoftwareVersions=versions)
    software.Manufacturer = software.ManufacturerModelName = SOFTWARE_NAME
    series.ContributingEquipmentSequence = [software]
    return series


def copy_scanner(planning: Dataset, series: Dataset) -> None:
    _copy(planning, series, *_SCAN)
    if "ConvolutionKernel" not in series:
        _copy(_holder(planning, "ConvolutionKernel", "CTReconstructionSequence"), series, (), ["ConvolutionKernel"])
    series.KVP = decimal_strings(numbers(_holder(planning, "KVP", "CTXRayDetailsSequence"), "KVP")[:1])


def _holder(planning: Dataset, keyword: str, functional_group: str) -> Dataset:
    """The dataset that holds an attribute: a functional group of an enhanced image, or else the image itself."""
    groups = (
        per_frame(planning, group)[0] for group in (functional_group, "UnassignedSharedConvertedAttributesSequence")
    )
    return next((group for group in groups if keyword in group), planning)


def software_version() -> str:
    return metadata.version("sctnode")


def writable(words: str, series: Dataset) -> str:
    """The text without accents or letters that the series' character set, which is the planning CT's, lacks."""
    declared = list(texts(series, "SpecificCharacterSet"))
    encodings = convert_encodings(declared) if any(declared) else ["ascii"]

    def letter(original: str) -> str:
        if any(original.encode(encoding, "ignore") for encoding in encodings):
            return original
        return unicodedata.normalize("NFKD", original).encode("ascii", "ignore").decode() or "_"

    return "".join(map(letter, words))


def _copy(planning: Dataset, series: Dataset, always: Sequence[str], if_present: Sequence[str]) -> None:
    """Copy attributes.

    Text is copied as bytes, because a planning system matches patients by exactly what it was first sent.
    """
    for keyword in (*always, *if_present):
        raw, vr = planning.get_item(keyword, keep_deferred=True), dictionary_VR(keyword)
        if raw is not None and raw.value:
            value = raw.value if vr in ("PN", "LO", "SH") else planning[keyword].value
            series.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
        elif keyword in always:
            series.add_new(keyword, vr, None)
