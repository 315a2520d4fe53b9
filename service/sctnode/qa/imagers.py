"""Each linac and protocol: recording its patients' scans, and what a physicist does about a drift."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.config.qa import QaSettings
from sctnode.db.qa_tables import Imager, ImagerReading
from sctnode.db.records import Result
from sctnode.db.tables import Series
from sctnode.errors import NotAllowed, NotFound
from sctnode.imaging.findings import ANATOMY_MATCH
from sctnode.imaging.imager import ImagerFigures
from sctnode.qa.drift import BASELINE_PATIENTS, NEW_PATIENTS, RUN, drift_across_patients, drift_within_patients

_IS_FIRST = ImagerReading.first_id.is_(None)


def imager_of(session: Session, cbct: Series) -> Imager:
    key = {"source": cbct.source, "station": cbct.header.station_name, "protocol": cbct.header.protocol}
    if (imager := session.scalar(select(Imager).filter_by(**key))) is None:
        session.add(imager := Imager(**key))
        session.flush()
    return imager


def find_imager(session: Session, imager_id: int) -> Imager:
    if imager := session.get(Imager, imager_id):
        return imager
    raise NotFound(f"There is no imager {imager_id}.")


def figures_in(reading: ImagerReading) -> ImagerFigures:
    return ImagerFigures(reading.air, reading.water, reading.noise, reading.gain)


def record_imager(session: Session, cbct: Series, result: Result, settings: QaSettings, now: datetime) -> None:
    """Count a converted CBCT, once. A fit to a CT that it does not match says nothing of the imager."""
    mismatched = any(each.check == ANATOMY_MATCH and each.problem for each in result.checks)
    if not result.imager or mismatched or session.scalar(select(ImagerReading.id).filter_by(series_id=cbct.id)):
        return
    imager = imager_of(session, cbct)
    theirs = ImagerReading.series_id.in_(select(Series.id).where(Series.patient_id == cbct.patient_id))
    earlier = _newest(session, imager, 1, theirs)
    first_id = (earlier[0].first_id or earlier[0].id) if earlier else None
    session.add(ImagerReading(imager_id=imager.id, series_id=cbct.id, first_id=first_id, at=now, **vars(result.imager)))
    if earlier:
        repeats = _newest(session, imager, RUN, ~_IS_FIRST)
        pairs = [(figures_in(session.get_one(ImagerReading, each.first_id)), figures_in(each)) for each in repeats]
        found = drift_within_patients(pairs, figures_in(earlier[0]), settings)
    else:
        baseline = baseline_of(session, imager)
        newest = _newest(session, imager, NEW_PATIENTS, _IS_FIRST, ImagerReading.id > baseline[-1].id)
        found = drift_across_patients(list(map(figures_in, baseline)), list(map(figures_in, newest)), settings)
    if found and not imager.drift:
        imager.drift, imager.drift_at = " ".join(found), now


def baseline_of(session: Session, imager: Imager) -> Sequence[ImagerReading]:
    """The first scans of the earliest patients."""
    firsts = select(ImagerReading).where(*counted(imager), _IS_FIRST)
    return session.scalars(firsts.order_by(ImagerReading.id).limit(BASELINE_PATIENTS)).all()


def review_drift(session: Session, imager_id: int, note: str, now: datetime, actor: str, *, new_baseline: bool) -> None:
    """End the alert. Without a new baseline, a drift that lasts raises it again with the next scans."""
    imager = find_imager(session, imager_id)
    if not note.strip():
        raise NotAllowed("Say what was found or done, for the audit trail.")
    if not (imager.drift or new_baseline):
        raise NotAllowed("This imager has no drift to review.")
    action = "started a new baseline for an imager" if new_baseline else "reviewed an imager's drift"
    audit.record(session, actor, action, now, detail=" ".join(filter(None, (f"{imager.title}.", imager.drift, note))))
    imager.drift = imager.drift_at = None
    if new_baseline:
        imager.baseline_after = session.scalar(select(func.max(ImagerReading.id))) or 0


def counted(imager: Imager) -> tuple[ColumnElement[bool], ...]:
    """The conditions on the readings under the present baseline."""
    return ImagerReading.imager_id == imager.id, ImagerReading.id > imager.baseline_after


def _newest(session: Session, imager: Imager, count: int, *only: ColumnElement[bool]) -> Sequence[ImagerReading]:
    """In the order in which they came."""
    newest = select(ImagerReading).where(*counted(imager), *only).order_by(ImagerReading.id.desc()).limit(count)
    return session.scalars(newest).all()[::-1]
