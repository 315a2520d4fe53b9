"""Asking an archive: Study Root C-FIND, and C-MOVE to this node's listener."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import SOPClassExtendedNegotiation
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as FIND  # type: ignore[attr-defined]
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelMove as MOVE  # type: ignore[attr-defined]
from pynetdicom.status import QR_MOVE_SERVICE_CLASS_STATUS

from sctnode.config import Archive, Config
from sctnode.dicom.attributes import text
from sctnode.dicom.files import reading
from sctnode.dicom.headers import Header
from sctnode.dicom.summarising import header_of
from sctnode.network.association import PeerError, accepts, associated
from sctnode.network.pynetdicom_patches import waiting_while_growing
from sctnode.network.transport import SUCCESS

PENDING = (0xFF00, 0xFF01)
UNKNOWN_DESTINATION = 0xA801
UIDS_PER_MOVE = 200  # at most 13 kB, well within the 64 KiB of an element in explicit VR
SERIES_KEYS = (
    *("SeriesInstanceUID", "Modality", "SeriesDate", "SeriesDescription", "NumberOfSeriesRelatedInstances"),
    *("Manufacturer", "ManufacturerModelName", "StationName"),
)


@dataclass(frozen=True, repr=False)
class ArchiveSeries:
    """A series in an archive. `header` has only what the archive said of it."""

    patient_id: str
    study_uid: str
    modality: str
    images: int | None
    day: date | None  # SeriesDate, which an archive need not give
    study_day: date | None
    header: Header

    @property
    def uid(self) -> str:
        return self.header.series_uid


@contextmanager
def querying(archive: Archive, config: Config) -> Iterator["ArchiveClient"]:
    relational = SOPClassExtendedNegotiation()
    relational.sop_class_uid, relational.service_class_application_information = FIND, b"\x01"
    ae_title, options = config.dicom.ae_title, [relational] if archive.relational else []
    with associated(archive, ae_title, config.dicom.timeout_s, [FIND, MOVE], options) as association:
        if not (accepts(association, FIND) and accepts(association, MOVE)):
            raise PeerError("it does not offer Study Root C-FIND and C-MOVE", retry=False)
        yield ArchiveClient(association, archive, ae_title)


@dataclass(frozen=True)
class ArchiveClient:
    association: Association
    archive: Archive
    ae_title: str

    def series_of(self, patient_id: str) -> list[ArchiveSeries]:
        studies = self._find("STUDY", PatientID=patient_id, StudyInstanceUID="")
        # An archive may ignore case, and takes * and ? in an ID for wildcards.
        return [found for each in studies if text(each, "PatientID") == patient_id for found in self._series_in(each)]

    def series_since(self, first_day: date, studies_since: date) -> list[ArchiveSeries]:
        """Ask for the series of `first_day` or later. Their studies may be older: a CBCT can be in the planning CT's.

        An archive that cannot match SeriesDate answers with earlier series too.
        """
        since = f"{first_day:%Y%m%d}-"
        if self.archive.relational:
            keys = dict.fromkeys((*SERIES_KEYS, "PatientID", "StudyInstanceUID", "StudyDate"), "")
            return [_archive_series(each, each) for each in self._find("SERIES", **keys | {"SeriesDate": since})]
        found = []
        for study in self._find("STUDY", StudyDate=f"{studies_since:%Y%m%d}-", PatientID="", StudyInstanceUID=""):
            # A range would leave out a series that has no date, and all of a new study is new.
            is_new = (_day(study, "StudyDate") or date.min) >= first_day
            found += self._series_in(study, SeriesDate="" if is_new else since)
        return found

    def instances(self, series: ArchiveSeries) -> dict[str, str]:
        """Map each instance's UID to its SOP class, which is empty where the archive does not give it."""
        answers = self._find(
            "IMAGE", StudyInstanceUID=series.study_uid, SeriesInstanceUID=series.uid, SOPInstanceUID="", SOPClassUID=""
        )
        return {uid: text(each, "SOPClassUID") for each in answers if (uid := text(each, "SOPInstanceUID"))}

    def move(
        self, series: ArchiveSeries, arrived: Callable[[], int], instance_uids: Sequence[str] | None = None
    ) -> str | None:
        """C-MOVE the series, or only these instances, to this node. Return the status in words, if it is no success.

        `arrived` counts what the node has of the series. An archive need not say anything while that grows.
        """
        keys = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid}
        if instance_uids is None:
            return self._move(_identifier("SERIES", keys), arrived)
        failure = None
        for start in range(0, len(instance_uids), UIDS_PER_MOVE):
            uids = "\\".join(instance_uids[start : start + UIDS_PER_MOVE])
            failure = self._move(_identifier("IMAGE", keys | {"SOPInstanceUID": uids}), arrived) or failure
        return failure

    def require_access(self) -> None:
        """Raise unless the archive lets this node query."""
        self._find("STUDY", PatientID="SCTNODE-TEST", StudyInstanceUID="")

    def _series_in(self, study: Dataset, **only: str) -> list[ArchiveSeries]:
        keys = dict.fromkeys(SERIES_KEYS, "") | only | {"StudyInstanceUID": text(study, "StudyInstanceUID")}
        return (
            [_archive_series(study, each) for each in self._find("SERIES", **keys)] if keys["StudyInstanceUID"] else []
        )

    def _find(self, level: str, **keys: str) -> list[Dataset]:
        self._require_open()
        responses = list(self.association.send_c_find(_identifier(level, keys), FIND))
        if (status := responses[-1][0].get("Status")) != SUCCESS:
            raise _failure("C-FIND", status)
        return [answer for each, answer in responses if each.Status in PENDING and answer is not None]

    def _move(self, identifier: Dataset, arrived: Callable[[], int]) -> str | None:
        self._require_open()
        with waiting_while_growing(self.association, arrived):
            status = list(self.association.send_c_move(identifier, self.ae_title, MOVE))[-1][0].get("Status")
        if status == UNKNOWN_DESTINATION:
            raise PeerError(f"it does not know {self.ae_title} as a C-MOVE destination; add the node there", retry=True)
        if status is None:
            raise _failure("C-MOVE", status)
        # Its ErrorComment is left out, since that may name the patient.
        _, meaning = QR_MOVE_SERVICE_CLASS_STATUS.get(status, ("", "not a standard one"))
        return None if status == SUCCESS else f"0x{status:04X} ({meaning.lower()})"

    def _require_open(self) -> None:
        if not self.association.is_established:
            raise PeerError("it broke the association off", retry=True)


def _identifier(level: str, keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        identifier.add(DataElement(keyword, dictionary_VR(keyword), value or None, validation_mode=IGNORE))
    return identifier


def _archive_series(study: Dataset, series: Dataset) -> ArchiveSeries:
    with reading("An answer of the archive"):
        count = text(series, "NumberOfSeriesRelatedInstances")
        where = text(study, "PatientID"), text(study, "StudyInstanceUID")
        days = _day(series, "SeriesDate"), _day(study, "StudyDate")
        images = int(count) if count.isdigit() else None
        return ArchiveSeries(*where, text(series, "Modality"), images, *days, header_of(series))


def _day(answer: Dataset, keyword: str) -> date | None:
    with suppress(ValueError):
        if day := DA(text(answer, keyword)):
            return date(day.year, day.month, day.day)
    return None


def _failure(service: str, status: int | None) -> PeerError:
    if status is None:
        return PeerError(f"it broke off or stopped answering a {service}", retry=True)
    return PeerError(f"it refused a {service} with status 0x{status:04X}", retry=True)
