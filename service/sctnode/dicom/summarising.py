"""From a dataset to its `Header`."""

from contextlib import suppress
from datetime import datetime, time

from pydicom import Dataset, uid
from pydicom.valuerep import DA, TM

from sctnode.dicom.attributes import items, numbers, per_frame, text, texts
from sctnode.dicom.files import reading
from sctnode.dicom.headers import REG_KINDS, SOFTWARE_NAME, Header, Kind, Plane, ReferencedSeries
from sctnode.dicom.identity import Identity

FARTHEST_MM = 100_000  # a coordinate beyond this is damage, and arithmetic on it can overflow
CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
UNKNOWN_BIRTH_DATE = "00010101"  # what Varian writes when none was entered


def header_of(dataset: Dataset, what: str = "A DICOM header") -> Header:
    """Summarise a dataset without touching its pixels or private elements. Raises Refused if it is damaged."""
    with reading(what):
        meta = getattr(dataset, "file_meta", Dataset())
        sop_class_uid = text(dataset, "SOPClassUID") or text(meta, "MediaStorageSOPClassUID")
        kind = _kind(sop_class_uid, dataset)
        contributors = items(dataset, "ContributingEquipmentSequence")
        return Header(
            kind=kind,
            sop_class_uid=sop_class_uid,
            sop_instance_uid=text(dataset, "SOPInstanceUID"),
            series_uid=text(dataset, "SeriesInstanceUID"),
            study_uid=text(dataset, "StudyInstanceUID"),
            frame_uid=text(dataset, "FrameOfReferenceUID"),
            identity=identity_of(dataset),
            manufacturer=text(dataset, "Manufacturer"),
            model_name=text(dataset, "ManufacturerModelName"),
            acquired=_acquired(dataset),
            own_output=any(text(item, "ManufacturerModelName") == SOFTWARE_NAME for item in contributors),
            planes=_planes(dataset) if kind is Kind.CT else (),
            listings=_listings(kind, dataset),
            referenced_frame_uids=_referenced_frames(kind, dataset),
            plan_uids=_plans(dataset),
            structure_set_uids=referenced_uids(dataset, "ReferencedStructureSetSequence"),
            station_name=text(dataset, "StationName"),
            body_part=text(dataset, "BodyPartExamined"),
            description=text(dataset, "SeriesDescription"),
        )


def identity_of(dataset: Dataset) -> Identity:
    birth_date = text(dataset, "PatientBirthDate")
    return Identity(
        patient_id=text(dataset, "PatientID"),
        name=text(dataset, "PatientName"),
        birth_date="" if birth_date == UNKNOWN_BIRTH_DATE else birth_date,
        issuer=text(dataset, "IssuerOfPatientID"),
        patient_position=text(dataset, "PatientPosition"),
    )


def referenced_uids(dataset: Dataset, sequence: str) -> frozenset[str]:
    return frozenset(text(item, "ReferencedSOPInstanceUID") for item in items(dataset, sequence)) - {""}


def _kind(sop_class_uid: str, dataset: Dataset) -> Kind:
    if sop_class_uid in CT_CLASSES:
        return Kind.LOCALIZER if "LOCALIZER" in texts(dataset, "ImageType") else Kind.CT
    kinds: dict[str, Kind] = {
        uid.SpatialRegistrationStorage: Kind.REG,
        uid.DeformableSpatialRegistrationStorage: Kind.DEFORMABLE_REG,
        uid.RTStructureSetStorage: Kind.RTSTRUCT,
        uid.RTPlanStorage: Kind.RTPLAN,
        uid.RTIonPlanStorage: Kind.RTPLAN,
        uid.RTDoseStorage: Kind.RTDOSE,
    }
    return kinds.get(sop_class_uid, Kind.OTHER)


def _acquired(dataset: Dataset) -> datetime | None:
    stamp = text(dataset, "AcquisitionDateTime")  # an enhanced image has this in place of the pair
    for event in ("Acquisition", "Content", "Series", "StructureSet", "InstanceCreation", "Study"):
        day, clock = text(dataset, f"{event}Date"), text(dataset, f"{event}Time")
        if event == "Acquisition" and not day:
            day, clock = stamp[:8], stamp[8:14]
        with suppress(ValueError):  # a malformed date is no reason to turn a scan away
            if date := DA(day):
                return datetime.combine(date, TM(clock) or time())
    return None


def _planes(dataset: Dataset) -> tuple[Plane, ...]:
    positions = [numbers(frame, "ImagePositionPatient") for frame in per_frame(dataset, "PlanePositionSequence")]
    orientations = [numbers(f, "ImageOrientationPatient") for f in per_frame(dataset, "PlaneOrientationSequence")]
    planes = tuple(map(Plane, positions, orientations))
    return planes if all(map(_is_usable, planes)) else ()


def _is_usable(plane: Plane) -> bool:
    sizes = len(plane.position_mm), len(plane.orientation)
    return sizes == (3, 6) and all(abs(value) < FARTHEST_MM for value in plane.position_mm + plane.orientation)


def _listings(kind: Kind, dataset: Dataset) -> tuple[ReferencedSeries, ...]:
    if kind is Kind.RTSTRUCT:
        path = "ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"
        return tuple(_listing(series, "ContourImageSequence") for series in items(dataset, *path))
    if kind not in REG_KINDS:
        return ()
    studies = dataset, *items(dataset, "StudiesContainingOtherReferencedInstancesSequence")
    series = [item for study in studies for item in items(study, "ReferencedSeriesSequence")]
    named = [_listing(item, "ReferencedInstanceSequence") for item in series]
    known = frozenset[str]().union(*(listing.instance_uids for listing in named))
    unnamed = [_listing(item, "ReferencedImageSequence") for item in _registration_items(dataset)]
    return (*named, *(listing for listing in unnamed if listing.instance_uids - known))


def _listing(item: Dataset, sequence: str) -> ReferencedSeries:
    return ReferencedSeries(text(item, "SeriesInstanceUID"), referenced_uids(item, sequence))


def _registration_items(dataset: Dataset) -> list[Dataset]:
    return [*items(dataset, "RegistrationSequence"), *items(dataset, "DeformableRegistrationSequence")]


def _referenced_frames(kind: Kind, dataset: Dataset) -> frozenset[str]:
    if kind is Kind.RTSTRUCT:
        holders = list(items(dataset, "ReferencedFrameOfReferenceSequence"))
    elif kind in REG_KINDS:
        holders = [dataset, *_registration_items(dataset)]
    else:
        return frozenset()
    keywords = "FrameOfReferenceUID", "SourceFrameOfReferenceUID"
    return frozenset(text(holder, keyword) for holder in holders for keyword in keywords) - {""}


def _plans(dataset: Dataset) -> frozenset[str]:
    references = *items(dataset, "ReferencedInstanceSequence"), *items(dataset, "ReferencedRTPlanSequence")
    plan_classes = uid.RTPlanStorage, uid.RTIonPlanStorage
    plans = [item for item in references if text(item, "ReferencedSOPClassUID") in plan_classes]
    return frozenset(text(item, "ReferencedSOPInstanceUID") for item in plans) - {""}
