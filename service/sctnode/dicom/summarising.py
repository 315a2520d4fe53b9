"""From a dataset to its `Header`."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time

from pydicom import Dataset, uid
from pydicom.valuerep import DA, TM

from sctnode.dicom.attributes import items, numbers, per_frame, text, texts
from sctnode.dicom.files import reading
from sctnode.dicom.headers import (
    CALIBRATED_AGAINST,
    DERIVED_FROM,
    FARTHEST_MM,
    REG_KINDS,
    SOFTWARE_NAME,
    Header,
    Kind,
    Plane,
    ReferencedSeries,
    RegItem,
    TreatedBeam,
)
from sctnode.dicom.identity import Identity
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.errors import Refused

CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
UNKNOWN_BIRTH_DATE = "00010101"  # what Varian writes when none was entered
SCAN_EVENTS = ("Acquisition", "Content", "Series", "InstanceCreation", "Study")
# A plan's other dates can be those of its export, which may come after the fractions that it was treated in.
DATED_BY = {Kind.RTPLAN: ("RTPlan",), Kind.RTRECORD: ("Treatment",), Kind.RTSTRUCT: ("StructureSet", *SCAN_EVENTS)}
TREATING = ("", "TREATMENT", "CONTINUATION")  # the delivery types of a recorded beam that is not for imaging
POINT_NAMES = re.compile("iso|marker", re.IGNORECASE)  # as in AcqIsocenter and InitLaserIso


def header_of(dataset: Dataset, what: str = "A DICOM header") -> Header:
    """Summarise a dataset without touching its pixels or private elements. Raises Refused if it is damaged."""
    with reading(what):
        meta = getattr(dataset, "file_meta", Dataset())
        sop_class_uid = text(dataset, "SOPClassUID") or text(meta, "MediaStorageSOPClassUID")
        kind = _kind(sop_class_uid, dataset)
        contributors = items(dataset, "ContributingEquipmentSequence")
        header = Header(
            kind=kind,
            sop_class_uid=sop_class_uid,
            sop_instance_uid=text(dataset, "SOPInstanceUID"),
            series_uid=text(dataset, "SeriesInstanceUID"),
            study_uid=text(dataset, "StudyInstanceUID"),
            frame_uid=text(dataset, "FrameOfReferenceUID"),
            identity=identity_of(dataset),
            manufacturer=text(dataset, "Manufacturer"),
            model_name=text(dataset, "ManufacturerModelName"),
            acquired=next(filter(None, (_time_of(dataset, each) for each in DATED_BY.get(kind, SCAN_EVENTS))), None),
            own_output=any(text(item, "ManufacturerModelName") == SOFTWARE_NAME for item in contributors),
            planes=_planes(dataset) if kind is Kind.CT else (),
            listings=_listings(kind, dataset),
            referenced_frame_uids=_referenced_frames(kind, dataset),
            plan_uids=_plans(dataset),
            structure_set_uids=referenced_uids(dataset, "ReferencedStructureSetSequence"),
            station_name=text(dataset, "StationName"),
            body_part=text(dataset, "BodyPartExamined"),
            description=text(dataset, "SeriesDescription"),
            series_number=text(dataset, "SeriesNumber"),
        )
        return _with_details(header, dataset)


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
        uid.RTBeamsTreatmentRecordStorage: Kind.RTRECORD,
    }
    return kinds.get(sop_class_uid, Kind.OTHER)


def _with_details(header: Header, dataset: Dataset) -> Header:
    """What only one kind of object says."""
    match header.kind:
        case Kind.CT:
            return _of_image(header, dataset)
        case Kind.REG | Kind.DEFORMABLE_REG:
            reg_items = tuple(_reg_item(item, header.listings) for item in items(dataset, "RegistrationSequence"))
            times = tuple(_time_of(dataset, event) for event in ("Content", "InstanceCreation", "Series"))
            return replace(header, label=text(dataset, "ContentLabel"), reg_items=reg_items, times=times)
        case Kind.RTSTRUCT:
            return replace(header, label=text(dataset, "StructureSetLabel"), has_volumes=_has_volumes(dataset))
        case Kind.RTPLAN:
            return replace(
                header,
                label=text(dataset, "RTPlanLabel"),
                approval=text(dataset, "ApprovalStatus"),
                plan_intent=text(dataset, "PlanIntent"),
                isocentre_mm=_isocentre(dataset),
            )
        case Kind.RTDOSE:
            return replace(
                header,
                label=text(dataset, "DoseComment")[:64],
                dose_summation=text(dataset, "DoseSummationType"),
                has_dose_grid=any(frames > 1 for frames in _finite(dataset, "NumberOfFrames", 1)),
            )
        case Kind.RTRECORD:
            return _of_record(header, dataset)
    return header


def _of_image(header: Header, dataset: Dataset) -> Header:
    derivation = text(dataset, "DerivationDescription")
    source_cbct_uid = _uid_after(DERIVED_FROM, derivation)
    agent = text(dataset, "ContrastBolusAgent").upper()
    return replace(
        header,
        # A planning system may give our series new UIDs, and drop the sequence that names this software.
        own_output=header.own_output or bool(source_cbct_uid),
        extent_mm=_extent(dataset),
        protocol=_protocol(dataset),
        contrast=agent not in ("", "NO", "NONE"),
        breathing_phase="NominalPercentageOfRespiratoryPhase" in dataset,
        synthetic_data=text(dataset, "SyntheticData") == "YES",
        source_cbct_uid=source_cbct_uid,
        grey_scale_ct_uid=_uid_after(CALIBRATED_AGAINST, derivation),
    )


def _protocol(dataset: Dataset) -> ImagingProtocol:
    tube, reconstruction = (per_frame(dataset, f"CT{group}Sequence")[0] for group in ("XRayDetails", "Reconstruction"))
    return ImagingProtocol(
        scanner_model=text(dataset, "ManufacturerModelName"),
        kv="".join(f"{kv:g}" for kv in _finite(tube, "KVP", 1)),
        filter=text(tube, "FilterType"),
        reconstruction=" ".join((*texts(reconstruction, "ConvolutionKernel"), *texts(dataset, "ScanOptions"))),
    )


def _of_record(header: Header, dataset: Dataset) -> Header:
    """A record whose beams cannot be read has none, and so counts no fraction."""

    def number(beam: Dataset, keyword: str) -> float:
        return next(iter(_finite(beam, keyword, 1)), 0)

    with suppress(Refused), reading("The treatment record"):
        treated, beams = header.acquired, []
        for beam in items(dataset, "TreatmentSessionBeamSequence"):
            points = list(items(beam, "ControlPointDeliverySequence")) or [Dataset()]
            treated = treated or _time_of(points[0], "TreatmentControlPoint")
            stated = _finite(beam, "DeliveredPrimaryMeterset", 1)
            specified_mu = number(beam, "SpecifiedPrimaryMeterset")
            if text(beam, "TreatmentDeliveryType") in TREATING and (specified_mu or stated != (0,)):
                which, fraction = (
                    int(number(beam, each)) for each in ("ReferencedBeamNumber", "CurrentFractionNumber")
                )
                beams.append(TreatedBeam(which, fraction, specified_mu, stated[0] if stated else specified_mu))
        return replace(header, acquired=treated, treated_beams=tuple(beams))
    return header


def _uid_after(words: str, derivation: str) -> str:
    return derivation.partition(f"{words} ")[2].partition(";")[0][:64]


def _time_of(dataset: Dataset, event: str) -> datetime | None:
    day, clock = text(dataset, f"{event}Date"), text(dataset, f"{event}Time")
    if event == "Acquisition" and not day:
        stamp = text(dataset, "AcquisitionDateTime")  # an enhanced image has this in place of the pair
        day, clock = stamp[:8], stamp[8:14]
    with suppress(ValueError):  # a malformed date is no reason to turn a scan away
        if date := DA(day):
            return datetime.combine(date, TM(clock) or time())
    return None


def _finite(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...]:
    """That many numbers, or none. Whatever needs them later says that they are malformed."""
    with suppress(ValueError):
        values = numbers(dataset, keyword)
        if len(values) == count and all(abs(value) < FARTHEST_MM for value in values):
            return values
    return ()


def _extent(dataset: Dataset) -> tuple[float, ...]:
    spacing = _finite(per_frame(dataset, "PixelMeasuresSequence")[0], "PixelSpacing", 2)
    sizes = dataset.get("Columns"), dataset.get("Rows")
    if not spacing or not all(isinstance(size, int) for size in sizes):
        return ()
    return tuple((size - 1) * mm for size, mm in zip(sizes, spacing[::-1], strict=True))


def _reg_item(item: Dataset, listings: tuple[ReferencedSeries, ...]) -> RegItem:
    uids = referenced_uids(item, "ReferencedImageSequence")
    named = next((each.series_uid for each in listings if each.series_uid and each.instance_uids & uids), "")
    steps = items(item, "MatrixRegistrationSequence", "MatrixSequence")
    matrices = tuple(_finite(step, "FrameOfReferenceTransformationMatrix", 16) for step in steps)
    return RegItem(text(item, "FrameOfReferenceUID"), ReferencedSeries(named, frozenset() if named else uids), matrices)


def _has_volumes(dataset: Dataset) -> bool:
    """By the names, since the types come after the contours, where the reading of a header stops."""
    with suppress(Refused), reading("The structure set"):  # the conversion reports damage to the structures
        return not all(POINT_NAMES.search(text(roi, "ROIName")) for roi in items(dataset, "StructureSetROISequence"))
    return False


def _isocentre(dataset: Dataset) -> tuple[float, ...]:
    with suppress(Refused), reading("The plan"):  # the dose calculation reports damage to the beams
        firsts = [next(items(beam, "ControlPointSequence"), Dataset()) for beam in items(dataset, "BeamSequence")]
        points = {_finite(first, "IsocenterPosition", 3) for first in firsts} - {()}
        return points.pop() if len(points) == 1 else ()
    return ()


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
