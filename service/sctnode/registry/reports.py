"""Reading a report of `sctnode evaluate`, for one model."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from sctnode.commissioning.verdict import SELF_TEST, Verdict
from sctnode.errors import SctnodeError
from sctnode.method import FIRST_METHOD_VERSION, METHOD_VERSION

REPORT = "report.json"
MAX_FILE_BYTES = 500_000_000


class _Evaluated(BaseModel):
    name: str
    sha256: str
    sites: tuple[Verdict, ...] = ()


class _Data(BaseModel):
    simulated: bool = False


class _Contents(BaseModel):
    models: list[_Evaluated]
    method: int = FIRST_METHOD_VERSION
    data: _Data = _Data()
    warnings: list[str] = []
    self_test_sha256: str = ""


@dataclass(frozen=True)
class Report:
    files: dict[str, bytes]  # by the names of the node's copies
    simulated: bool
    warnings: tuple[str, ...]
    verdicts: tuple[Verdict, ...]
    self_test_sha256: str


def read_report(path: Path, model_name: str, model_hash: str) -> Report:
    """Read a report from its folder or any of its files. Refuse one that is not of this model."""
    source = path / REPORT if path.is_dir() else path.with_suffix(".json") if path.suffix in (".html", ".csv") else path
    beside = {f"report{suffix}": source.with_suffix(suffix) for suffix in (".html", ".csv")}
    files = {REPORT: _read(source)} | {name: _read(file) for name, file in beside.items() if file.is_file()}
    try:
        contents = _Contents.model_validate_json(files[REPORT])
    except ValidationError:
        raise SctnodeError(f"{source} is not the JSON report that `sctnode evaluate` writes.") from None
    if not (own := next((each for each in contents.models if each.sha256 == model_hash), None)):
        evaluated = ", ".join(f"{each.name!r} ({each.sha256[:12]})" for each in contents.models) or "no model"
        raise SctnodeError(
            f"The report is of {evaluated}, not of {model_name!r} ({model_hash[:12]}). "
            "Run `sctnode evaluate` on this model."
        )
    if contents.method != METHOD_VERSION:
        raise SctnodeError(
            f"The report was made under method {contents.method}, and this release converts by method "
            f"{METHOD_VERSION}, which gives other values. Run `sctnode evaluate` again with this release."
        )
    if not own.sites:
        raise SctnodeError("The report has no verdict. Run `sctnode evaluate` again with this release.")
    files[SELF_TEST] = read_self_test(source.with_name(SELF_TEST), contents.self_test_sha256)
    return Report(files, contents.data.simulated, tuple(contents.warnings), own.sites, contents.self_test_sha256)


def read_self_test(path: Path, sha256: str) -> bytes:
    if hashlib.sha256(record := _read(path)).hexdigest() != sha256:
        raise SctnodeError(f"{path} is damaged, or belongs to another report. Copy the report's whole folder again.")
    return record


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SctnodeError(f"{path} is too large to be a report: the limit is {MAX_FILE_BYTES // 10**6} MB.")
        return path.read_bytes()
    except OSError as error:
        raise SctnodeError(f"The report {path} cannot be read: {error.strerror}.") from None
