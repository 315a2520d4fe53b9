"""Sorting the files of an export into the CT series and the objects that come with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import MediaStorageDirectoryStorage

from sctnode.dicom.completeness import listed_uids
from sctnode.dicom.copies import same_content
from sctnode.dicom.files import Paths, list_files, open_dataset
from sctnode.dicom.headers import COMPANION_KINDS, Header, Kind, has_cbct_model_name
from sctnode.dicom.summarising import header_of
from sctnode.errors import Refused
from sctnode.reasons import ReasonCode


@dataclass(frozen=True, eq=False)
class DicomFile:
    path: Path = field(repr=False)
    header: Header
    dataset: Dataset = field(repr=False)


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


@dataclass(frozen=True, eq=False)
class Export:
    cbct: CtSeries
    planning: CtSeries
    companions: tuple[DicomFile, ...]  # every REG, RTSTRUCT and RTPLAN but our own, whatever it refers to

    @property
    def structure_set(self) -> DicomFile | None:
        """The planning CT's structure set: that of the CBCT's plan, else one that any plan names, else the newest."""
        headers = [each.header for each in self.companions]
        todays = structure_sets_of_the_plan(self.cbct.first, headers)
        planned = frozenset[str]().union(*(header.structure_set_uids for header in headers))

        def rank(each: DicomFile) -> tuple[object, ...]:
            uid = each.header.sop_instance_uid
            return each.header in todays, uid in planned, each.header.acquired or datetime.min, uid

        return max(
            (each for each in self.companions if self._is_drawn_on_planning(each.header)), key=rank, default=None
        )

    def _is_drawn_on_planning(self, header: Header) -> bool:
        in_frame = not header.listings and self.planning.first.frame_uid in header.referenced_frame_uids
        return header.kind is Kind.RTSTRUCT and (in_frame or bool(listed_uids(self.planning.headers, [header])))


def structure_sets_of_the_plan(cbct: Header, companions: Sequence[Header]) -> list[Header]:
    """The structure sets among the companions that belong to the plan that the CBCT names."""
    named = {uid for plan in companions if plan.sop_instance_uid in cbct.plan_uids for uid in plan.structure_set_uids}
    return [header for header in companions if header.sop_instance_uid in named]


def open_export(cbct_paths: Paths, planning_paths: Paths) -> Export:
    """Find the two series. Where a folder holds several, one must stand out by what the files themselves say."""
    with_cbct, with_planning = open_instances(cbct_paths, "CBCT"), open_instances(planning_paths, "planning CT")
    found = with_cbct + with_planning
    companions = tuple(each for each in found if each.header.kind in COMPANION_KINDS and not each.header.own_output)
    cbct = _only(ct_series(with_cbct, "CBCT"), [lambda series: has_cbct_model_name(series.first)])
    linking = [each.header for each in companions if listed_uids(cbct.headers, [each.header])]
    linked_frames = {cbct.first.frame_uid}.union(*(header.referenced_frame_uids for header in linking))
    planned = structure_sets_of_the_plan(cbct.first, [each.header for each in companions])
    preferences: list[Callable[[CtSeries], bool]] = [
        lambda series: not has_cbct_model_name(series.first),
        lambda series: bool(listed_uids(series.headers, linking)),
        lambda series: bool(listed_uids(series.headers, planned)),
        lambda series: series.first.frame_uid in linked_frames,
    ]
    others = [s for s in ct_series(with_planning, "planning CT") if s.first.series_uid != cbct.first.series_uid]
    if not others:
        raise Refused(
            "The CBCT and the planning CT are the same series. Check the two folders.", ReasonCode.WRONG_SERIES
        )
    return Export(cbct, _only(others, preferences), companions)


def open_instances(paths: Paths, what: str) -> list[DicomFile]:
    """Every CT image, REG, RTSTRUCT and RTPLAN among the files. Copies of a file count once."""
    found: dict[Header, DicomFile] = {}
    for path in list_files(paths, what):
        if (dataset := open_dataset(path)) is None:
            continue
        instance = DicomFile(path, header_of(dataset, f"The file {path.name}"), dataset)
        if _is_cut_short(instance):
            raise Refused(
                f"The file {path.name} is cut short, or lacks what its kind must have. Export it again.",
                ReasonCode.FILE_DAMAGED,
            )
        if instance.header.kind not in (Kind.CT, Kind.LOCALIZER, *COMPANION_KINDS):
            continue
        first = found.setdefault(instance.header, instance)
        if first is not instance and not same_content(first.dataset, dataset, f"The file {path.name}"):
            raise Refused(
                f"Two different files of the {what} have the same SOPInstanceUID. Export it again.",
                ReasonCode.FILE_DAMAGED,
            )
    return list(found.values())


def ct_series(instances: Sequence[DicomFile], what: str) -> list[CtSeries]:
    """The scanned CT series among the objects, of which there must be at least one."""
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
    series_uids = sorted({each.header.series_uid for each in images if not each.header.own_output})
    if not series_uids:
        raise Refused(
            f"The series given as the {what} is itself a synthetic CT. Give the scanner's own series.",
            ReasonCode.WRONG_SERIES,
        )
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


def _only(candidates: list[CtSeries], preferences: Sequence[Callable[[CtSeries], bool]]) -> CtSeries:
    for preferred in preferences:
        if len(candidates) > 1:
            candidates = list(filter(preferred, candidates)) or candidates
    if len(candidates) > 1:
        sizes = ", ".join(str(len(series.slices)) for series in candidates[:8])
        raise Refused(
            f"There are {len(candidates)} series that could be the {candidates[0].what} (of {sizes} images), "
            "such as several scans or the phases of a 4D scan. Give a folder with just one.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    return candidates[0]
