"""What a set notes about each pair, and where it keeps the files that training does not read."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from sctmodels.training.pairs import RECORDS, write_whole
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.errors import Refused

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class PairRecord:
    """What a set notes about one pair. A patient's first is named like `p007`, and further ones like `p007-2`."""

    name: str
    split: str = ""  # a patient keeps it for good, even if the pair is excluded later
    reason: str = ""  # why the pair is not used
    region: str = ""
    alignment: str = ""
    match: float | None = None
    shift_mm: float | None = None
    changed_percent: float | None = None
    protocol: ImagingProtocol | None = None  # of a CBCT that came as DICOM

    @property
    def patient(self) -> str:
        return self.name.partition("-")[0]

    @property
    def use(self) -> str:
        return "rejected" if self.reason else self.split

    def write(self, folder: Path) -> None:
        write_whole(folder / RECORDS / f"{self.name}.json", json.dumps(asdict(self), indent=2).encode())


def read_records(folder: Path) -> dict[str, PairRecord]:
    adapter = TypeAdapter(PairRecord)
    try:
        records = [adapter.validate_json(path.read_bytes()) for path in (folder / RECORDS).glob("*.json")]
    except ValueError:
        raise Refused(f"A file in {folder / RECORDS} is damaged. Copy the set again, or prepare it anew.") from None
    return {record.name: record for record in sorted(records, key=lambda record: record.name)}


def case_path(folder: Path, name: str) -> Path:
    return folder / "cases" / f"{name}.safetensors"


def picture_path(folder: Path, name: str) -> Path:
    return folder / "pictures" / f"{name}.jpg"
