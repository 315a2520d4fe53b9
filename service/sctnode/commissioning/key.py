"""The key from a set's names to the patients. It is the only link between the two, and lies outside the set."""

import csv
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path

from sctnode.commissioning.records import PairRecord
from sctnode.commissioning.sources.candidates import Candidate
from sctnode.errors import Refused
from sctnode.spreadsheets import to_csv


@dataclass(frozen=True, repr=False)
class Row:
    name: str
    patient_id: str
    use: str
    reason: str
    folder: str
    planning_series_uid: str
    cbct_series_uid: str
    patient_code: str  # what the patient is known again by, since a spreadsheet drops an ID's leading zeros
    set_id: str


_COLUMNS = [each.name for each in fields(Row)]


def default_key(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}-key.csv")


def _code(patient_id: str) -> str:
    return "x" + hashlib.sha256(patient_id.encode(errors="replace")).hexdigest()[:20]


@dataclass(frozen=True, repr=False)
class Key:
    path: Path
    set_id: str
    rows: dict[str, Row]

    @classmethod
    def open(cls, path: Path, set_id: str, names: Sequence[str]) -> "Key":
        """A new key, or the one that the set's `names` come from."""
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                table = csv.DictReader(file)
                if table.fieldnames != _COLUMNS:
                    raise ValueError
                rows = {row["name"]: Row(**row) for row in table}
        except FileNotFoundError:
            rows = {}
        except (TypeError, ValueError, csv.Error):
            raise Refused(f"{path} is not a key as `sctnode prepare` wrote it. Give the right one as --key.") from None
        if any(row.set_id != set_id for row in rows.values()):
            raise Refused(f"{path} is the key of another set. Move it away, or give another file as --key.")
        if set(names) - set(rows):
            raise Refused(f"This needs the set's key, which {path} is not, or not the latest. Give it as --key.")
        return cls(path, set_id, rows)

    def enter(self, candidates: Sequence[Candidate]) -> dict[str, Candidate]:
        """Name the candidates. One that was entered before keeps its name. The order says nothing of the IDs."""
        known = {(row.patient_code, row.planning_series_uid): name for name, row in self.rows.items()}
        patients: dict[str, list[str]] = {}
        for name, row in self.rows.items():
            patients.setdefault(row.patient_code, []).append(name)
        named = {}
        for each in sorted(candidates, key=lambda each: _code(each.patient_id)):
            code = _code(each.patient_id)
            names = patients.setdefault(code, [])
            if not (name := known.get((code, each.planning_uid), "")):
                name = f"{min(names)}-{len(names) + 1}" if names else f"p{len(patients):03}"
                names.append(name)
                self.rows[name] = Row(name, each.patient_id, "", "", "", each.planning_uid, "", code, self.set_id)
            row = self.rows[name]
            cbct_uid = row.cbct_series_uid if row.use not in ("", "rejected") else each.cbct_uid
            self.rows[name] = replace(row, folder=str(each.folder), cbct_series_uid=cbct_uid)
            named[name] = each
        return named

    def write(self, records: Mapping[str, PairRecord]) -> None:
        """Write the key, so that only its owner may read it."""
        for name, record in records.items():
            self.rows[name] = replace(self.rows[name], use=record.use, reason=record.reason)
        table = [_COLUMNS, *sorted(map(astuple, self.rows.values()))]
        partial = self.path.with_name(f"{self.path.name}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(to_csv(table))
        partial.replace(self.path)
