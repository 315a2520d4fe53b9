"""Commissioning a model on a report of `sctnode evaluate`."""

import hashlib
import uuid
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.accounts.audit import record
from sctnode.data_dir import REPORTS
from sctnode.db.states import State
from sctnode.db.tables import Commissioning, Job, StoredModel
from sctnode.dicom.folders import publish
from sctnode.errors import SctnodeError
from sctnode.method import FIRST_METHOD_VERSION, METHOD_VERSION
from sctnode.registry.models import label

REPORT = "report.json"
MAX_FILE_BYTES = 500_000_000


class _Evaluated(BaseModel):
    name: str
    sha256: str


class _Data(BaseModel):
    simulated: bool = False


class _Contents(BaseModel):
    models: list[_Evaluated]
    method: int = FIRST_METHOD_VERSION
    data: _Data = _Data()
    warnings: list[str] = []


@dataclass(frozen=True)
class Report:
    files: dict[str, bytes]  # by the names of the node's copies
    simulated: bool
    warnings: tuple[str, ...]


def read_report(path: Path, model_name: str, model_hash: str) -> Report:
    """Read a report from its folder or any of its files. Refuse one that is not of this model."""
    source = path / REPORT if path.is_dir() else path.with_suffix(".json") if path.suffix in (".html", ".csv") else path
    beside = {f"report{suffix}": source.with_suffix(suffix) for suffix in (".html", ".csv")}
    files = {REPORT: _read(source)} | {name: _read(file) for name, file in beside.items() if file.is_file()}
    try:
        contents = _Contents.model_validate_json(files[REPORT])
    except ValidationError:
        raise SctnodeError(f"{source} is not the JSON report that `sctnode evaluate` writes.") from None
    if model_hash not in [each.sha256 for each in contents.models]:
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
    return Report(files, contents.data.simulated, tuple(contents.warnings))


def commission(
    session: Session, data_dir: Path, model: StoredModel, report: Report, physicist: str, now: datetime, actor: str
) -> None:
    folder = f"{REPORTS}/{model.sha256[:12]}-{now:%Y%m%d}-{uuid.uuid4().hex[:8]}"
    publish(data_dir / folder, report.files.items())
    model.commissionings.append(
        Commissioning(
            physicist=physicist,
            at=now,
            actor=actor,
            report=f"{folder}/{REPORT}",
            report_sha256=hashlib.sha256(report.files[REPORT]).hexdigest(),
            simulated=report.simulated,
            method=METHOD_VERSION,
        )
    )
    detail = f"{label(model)}, under method {METHOD_VERSION}, by {physicist}, on {folder}"
    record(session, actor, "commissioned a model", now, detail=detail)


def held_for_commissioning(session: Session, model: StoredModel) -> list[Job]:
    """The held jobs that this model converted before it was commissioned, or by another method."""
    held = session.scalars(select(Job).where(Job.state == State.HELD, Job.model_hash == model.sha256).order_by(Job.id))
    return [job for job in held if job.result and (not job.result.commissioned or job.result.method != METHOD_VERSION)]


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SctnodeError(f"{path} is too large to be a report: the limit is {MAX_FILE_BYTES // 10**6} MB.")
        return path.read_bytes()
    except OSError as error:
        raise SctnodeError(f"The report {path} cannot be read: {error.strerror}.") from None
