"""The way back from a set's held-out patients to the files that it was prepared from, through its key."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.progress import Progress

from sctnode.commissioning.key import Key, Row
from sctnode.commissioning.sources.catalogue import Entry, PatientSeries, all_files, read_catalogue
from sctnode.commissioning.sources.synthrad import synthrad_folders
from sctnode.dicom.resolver import Answer, Pairing, resolve


@dataclass(frozen=True, repr=False)
class ExportedScans:
    planning: Entry
    cbct: Entry
    patient: PatientSeries

    @property
    def pairing(self) -> Pairing:
        return resolve(self.patient.seen_from(self.cbct), self.planning.header.series_uid)

    def file_of(self, answer: Answer) -> Path | None:
        found = (each for each in self.patient.companions if answer.uid and each.header.sop_instance_uid == answer.uid)
        return next((Path(each.files[0]) for each in found), None)


@dataclass(frozen=True, repr=False)
class Originals:
    """By the patient's name in the set. One whose files are gone is in neither."""

    exported: Mapping[str, ExportedScans] = field(default_factory=dict)
    synthrad: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)  # `ct` and `mask`, and `cbct`

    @classmethod
    def find(cls, key: Key, names: Sequence[str], progress: Progress) -> "Originals":
        rows = [row for name in names if Path((row := key.rows[name]).folder).is_dir()]
        of_dicom = [row for row in rows if row.planning_series_uid]
        folders = synthrad_folders(_files_of([row for row in rows if not row.planning_series_uid]))
        synthrad = {row.name: files for row in rows if "ct" in (files := folders.get(Path(row.folder), {}))}
        return cls(dict(_exported(of_dicom, progress)), synthrad)

    def lacks(self, name: str) -> bool:
        return name not in self.exported and name not in self.synthrad


def _files_of(rows: Sequence[Row]) -> list[str]:
    return sorted({path for folder in {Path(row.folder) for row in rows} for path in all_files(folder)})


def _exported(rows: Sequence[Row], progress: Progress) -> Iterator[tuple[str, ExportedScans]]:
    patients = read_catalogue(_files_of(rows), (), 1, progress).patients.values() if rows else ()
    scans = {entry.header.series_uid: (entry, each) for each in patients for entry in each.cts + each.cbcts}
    for row in rows:
        if row.planning_series_uid in scans and row.cbct_series_uid in scans:
            (planning, patient), (cbct, _) = scans[row.planning_series_uid], scans[row.cbct_series_uid]
            # The key says which is which, whatever scanner rules the set was prepared with.
            others = [each for each in patient.cbcts if each is not planning]
            yield row.name, ExportedScans(planning, cbct, PatientSeries(others, [planning], patient.companions))
