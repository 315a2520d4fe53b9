"""Sorting the files of an export into the CT series and the objects that come with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import MediaStorageDirectoryStorage

from sctnode.dicom.copies import same_content
from sctnode.dicom.files import Paths, list_files, open_dataset
from sctnode.dicom.headers import COMPANION_KINDS, Header, Kind, Scan, has_cbct_model_name
from sctnode.dicom.resolver import Pairing, PatientObjects, resolve
from sctnode.dicom.summarising import header_of
from sctnode.dicom.swapped_scans import refuse_if_swapped
from sctnode.errors import Refused
from sctnode.reasons import ReasonCode


@dataclass(frozen=True, eq=False)
class DicomFile:
    path: Path = field(repr=False)
    header: Header
    dataset: Dataset = field(repr=False)
    frames: NDArray[np.integer] | None = field(default=None, repr=False)  # the stored values, if decoded already


@dataclass(frozen=True, eq=False)
class CtSeries:
    """The images of one CT series."""

    what: str  # what messages call it
    slices: tuple[DicomFile, ...]
    localizers: tuple[DicomFile, ...] = ()

    @property
    def first(self) -> Header:
        return self.slices[0].header

    @property
    def headers(self) -> list[Header]:
        return [instance.header for instance in self.slices + self.localizers]

    @property
    def scan(self) -> Scan:
        return Scan.of(self.headers)


@dataclass(frozen=True, eq=False)
class Export:
    cbct: CtSeries
    planning: CtSeries
    grey_scale: CtSeries | None  # the real planning CT, where `planning` is a synthetic CT
    companions: tuple[DicomFile, ...]  # every REG, structure set, plan and dose, whatever it refers to
    pairing: Pairing

    def companion(self, uid: str) -> DicomFile | None:
        return next((each for each in self.companions if each.header.sop_instance_uid == uid), None)

    @property
    def structure_set(self) -> DicomFile | None:
        return self.companion(self.pairing.structure_set.uid)


def open_instance(path: Path) -> DicomFile | None:
    """None if the file is not DICOM."""
    if (dataset := open_dataset(path)) is None:
        return None
    instance = DicomFile(path, header_of(dataset, f"The file {path.name}"), dataset)
    if _is_cut_short(instance):
        raise Refused(
            f"The file {path.name} is cut short, or lacks what its kind must have. Export it again.",
            ReasonCode.FILE_DAMAGED,
        )
    return instance


Opener = Callable[[Path], DicomFile | None]


def open_export(
    cbct_paths: Paths, planning_paths: Paths, pairing: Pairing | None = None, opener: Opener = open_instance
) -> Export:
    """Find the CBCT and what belongs to it. `pairing` is the resolver's answer, where the caller has it already."""
    with_cbct = open_instances(cbct_paths, "CBCT", opener)
    with_planning = open_instances(planning_paths, "planning CT", opener)
    companions = (each for each in with_cbct + with_planning if each.header.kind in COMPANION_KINDS)
    # Of an object that was edited under its UID, the newest counts.
    oldest_first = sorted(companions, key=lambda each: each.header.acquired or datetime.min)
    found = {each.header.sop_instance_uid: each for each in oldest_first}
    cbct = only_cbct(ct_series(with_cbct, "CBCT"))
    others = {series.first.series_uid: series for series in ct_series(with_planning, "planning CT", synthetic=True)}
    others.pop(cbct.first.series_uid, None)
    if not others:
        raise Refused(
            "The CBCT and the planning CT are the same series. Check the two folders.", ReasonCode.WRONG_SERIES
        )
    if pairing is None:
        headers = [each.header for each in found.values()]
        pairing = _resolved(cbct, list(others.values()), headers)
        refuse_if_swapped(cbct.scan, others[pairing.planning_ct.uid].scan, headers)
    planning, real = others[pairing.planning_ct.uid], others[pairing.grey_scale_ct.uid]
    grey_scale = None if real is planning else replace(real, what=pairing.ct_names[real.first.series_uid])
    return Export(cbct, planning, grey_scale, tuple(found.values()), pairing)


def open_instances(paths: Paths, what: str, opener: Opener = open_instance) -> list[DicomFile]:
    """Every CT image, REG, structure set, plan and dose among the files. Copies of a file count once."""
    found: dict[Header, DicomFile] = {}
    for path in list_files(paths, what):
        if (instance := opener(path)) is None:
            continue
        if instance.header.kind not in (Kind.CT, Kind.LOCALIZER, *COMPANION_KINDS):
            continue
        first = found.setdefault(replace(instance.header, series_number="", reg_items=(), times=()), instance)
        if first is not instance and not same_content(first.dataset, instance.dataset, f"The file {path.name}"):
            raise Refused(
                f"Two different files of the {what} have the same SOPInstanceUID. Export it again.",
                ReasonCode.FILE_DAMAGED,
            )
    return list(found.values())


def ct_series(instances: Sequence[DicomFile], what: str, *, synthetic: bool = False) -> list[CtSeries]:
    """The scanned CT series among the objects, of which there must be at least one, and if asked for, ours."""
    images = [each for each in instances if each.header.kind is Kind.CT]
    if not images:
        raise Refused(
            f"No CT images were found for the {what}. Give the folder that holds its DICOM files.",
            ReasonCode.WRONG_PATH,
        )
    if not all(image.header.planes and image.header.series_uid for image in images):
        raise Refused(
            f"An image of the {what} lacks its position, orientation or series UID. Export it again.",
            ReasonCode.ATTRIBUTES_MISSING,
        )
    if all(image.header.own_output for image in images):
        raise Refused(
            f"The series given as the {what} is itself a synthetic CT. Give the scanner's own series.",
            ReasonCode.WRONG_SERIES,
        )
    series_uids = sorted({each.header.series_uid for each in images if synthetic or not each.header.own_output})
    localizers = [each for each in instances if each.header.kind is Kind.LOCALIZER]
    return [CtSeries(what, _members(images, uid), _members(localizers, uid)) for uid in series_uids]


def _members(instances: Sequence[DicomFile], series_uid: str) -> tuple[DicomFile, ...]:
    return tuple(each for each in instances if each.header.series_uid == series_uid)


def _is_cut_short(instance: DicomFile) -> bool:
    """Whether the file is truncated.

    Since pydicom reads such a file without complaint, a lost REG or last slice would go unnoticed.
    """
    if instance.header.kind is Kind.REG:
        return "RegistrationSequence" not in instance.dataset
    return not instance.header.sop_instance_uid and instance.header.sop_class_uid != MediaStorageDirectoryStorage


def only_cbct(found: Sequence[CtSeries]) -> CtSeries:
    candidates = [series for series in found if has_cbct_model_name(series.first)] or found
    if len(candidates) > 1:
        raise _several(candidates)
    return candidates[0]


def _resolved(cbct: CtSeries, others: Sequence[CtSeries], companions: Sequence[Header]) -> Pairing:
    """A lone real CT is the user's choice, unless the plan is on a synthetic CT beside it."""
    cts = [series for series in others if not has_cbct_model_name(series.first)] or others
    cbcts = [series.scan for series in others if series not in cts]
    objects = PatientObjects(cbct.scan, cbcts, [series.scan for series in cts], companions)
    real, pairing = [series for series in cts if not series.first.own_output], resolve(objects)
    if len(real) == 1 and pairing.planning_ct.uid in ("", real[0].first.series_uid):
        return resolve(objects, real[0].first.series_uid)
    if pairing.obstacle is None:
        return pairing
    if len(real) < 2:
        raise Refused(f"{pairing.obstacle.doubt} Put it into the planning CT's folder.", ReasonCode.WRONG_SERIES)
    raise _several(real, pairing.obstacle.doubt)


def _several(candidates: Sequence[CtSeries], doubt: str = "") -> Refused:
    sizes = ", ".join(str(len(series.slices)) for series in candidates[:8])
    several = (
        f"There are {len(candidates)} series that could be the {candidates[0].what} (of {sizes} images), "
        "such as several scans or the phases of a 4D scan."
    )
    return Refused(
        " ".join(filter(None, [several, doubt, "Give a folder with just one."])), ReasonCode.GEOMETRY_UNUSABLE
    )
