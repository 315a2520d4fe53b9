"""Sorting a large DICOM export, in any layout, into patients and series. It keeps one header for each series."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.progress import Progress

from sctnode.commissioning.parallel import in_parallel
from sctnode.dicom.attributes import text
from sctnode.dicom.files import files_below, open_dataset, reading
from sctnode.dicom.headers import COMPANION_KINDS, Header, Kind, Scan
from sctnode.dicom.resolver import PatientObjects
from sctnode.dicom.scanners import Rule, is_cbct
from sctnode.dicom.summarising import CT_CLASSES, header_of
from sctnode.errors import Refused, SctnodeError

_FILES_FOR_EACH_TASK = 3000
_FEWEST_SLICES = 10  # fewer are scouts, dose reports or contrast monitoring


@dataclass(eq=False, repr=False)
class Entry:
    """A CT series, or a single object of another kind."""

    header: Header
    files: list[str]  # as text, since a million Paths take a gigabyte

    @property
    def slices(self) -> int:
        return len(self.files) * len(self.header.planes)

    @property
    def scan(self) -> Scan:
        return Scan(self.header)


@dataclass(repr=False)
class PatientSeries:
    cbcts: list[Entry] = field(default_factory=list)
    cts: list[Entry] = field(default_factory=list)
    companions: list[Entry] = field(default_factory=list)
    short_cbcts: list[Entry] = field(default_factory=list)
    others: list[Entry] = field(default_factory=list)  # scouts, and our own synthetic CTs

    def seen_from(self, cbct: Entry) -> PatientObjects:
        others, cts = [each.scan for each in self.cbcts if each is not cbct], [each.scan for each in self.cts]
        return PatientObjects(cbct.scan, others, cts, [each.header for each in self.companions])


@dataclass(frozen=True, repr=False)
class Catalogue:
    everyone: dict[str, PatientSeries]  # by PatientID
    unreadable: list[str]  # files

    @property
    def patients(self) -> dict[str, PatientSeries]:
        """Those who have a scan."""
        return {name: each for name, each in self.everyone.items() if each.cbcts or each.cts}

    def scanners(self, cbct: bool) -> list[str]:
        series = (entry for each in self.patients.values() for entry in (each.cbcts if cbct else each.cts))
        return sorted({f"{entry.header.manufacturer} / {entry.header.model_name}" for entry in series})


_Entries = dict[tuple[str, str], Entry]  # by PatientID, and the UID of the series or the single object


def all_files(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise Refused(f"{folder} is not a folder. Check the path.")
    with reading("A folder of the source"):
        return sorted(str(path) for path in files_below(folder.resolve()) if path.is_file())


def without_file_names(message: str, paths: Sequence[str]) -> str:
    """The message without the files' names, which can hold the patient's name or a UID."""
    for name in sorted({Path(path).name for path in paths}, key=len, reverse=True):
        message = message.replace(f"file {name}", "file")
    return message


def _add(entries: _Entries, key: tuple[str, str], entry: Entry) -> None:
    known = entries.setdefault(key, entry)
    if known is not entry:
        known.files += entry.files
        if not known.header.planes:  # a localizer came first
            known.header = entry.header


def _file_into(entries: _Entries, path: str) -> None:
    if (dataset := open_dataset(Path(path))) is None:
        return
    with reading("A file"):
        patient_id, is_image = text(dataset, "PatientID"), text(dataset, "SOPClassUID") in CT_CLASSES
        known = entries.get((patient_id, text(dataset, "SeriesInstanceUID")))
    if is_image and known and known.header.planes:
        known.files.append(path)
    elif (header := header_of(dataset)).kind in (Kind.CT, Kind.LOCALIZER):
        _add(entries, (patient_id, header.series_uid), Entry(header, [path]))
    elif header.kind in COMPANION_KINDS:
        _add(entries, (patient_id, header.sop_instance_uid), Entry(header, [path]))


def _read(paths: Sequence[str]) -> tuple[_Entries, list[str]]:
    entries: _Entries = {}
    unreadable = []
    for path in paths:
        try:
            _file_into(entries, path)
        except SctnodeError:
            unreadable.append(path)  # if it was a slice, the gap will reject its series
    return entries, unreadable


def read_catalogue(paths: Sequence[str], rules: Sequence[Rule], processes: int, progress: Progress) -> Catalogue:
    tasks = [paths[at : at + _FILES_FOR_EACH_TASK] for at in range(0, len(paths), _FILES_FOR_EACH_TASK)]
    entries: _Entries = {}
    unreadable: list[str] = []
    for some, failed in progress.track(in_parallel(_read, tasks, processes), len(tasks), description="reading headers"):
        unreadable += failed
        for key, entry in some.items():
            _add(entries, key, entry)
    patients: dict[str, PatientSeries] = defaultdict(PatientSeries)
    for (patient_id, _), entry in sorted(entries.items()):
        patient, cbct = patients[patient_id], entry.header.kind is Kind.CT and is_cbct(entry.header, rules)
        if entry.header.kind in COMPANION_KINDS:
            patient.companions.append(entry)
        elif entry.slices >= _FEWEST_SLICES and not entry.header.own_output:
            (patient.cbcts if cbct else patient.cts).append(entry)
        else:
            (patient.short_cbcts if cbct else patient.others).append(entry)
    return Catalogue(dict(patients), unreadable)
