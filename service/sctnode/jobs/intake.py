"""Filing what the listener receives: the file first, then its rows, and only then the acknowledgement."""

import hashlib
import logging
import uuid
from collections.abc import Callable
from datetime import datetime

from sqlalchemy import ColumnElement, case, delete, literal, or_, select, update
from sqlalchemy.orm import Session

from sctnode.config import Config, Source
from sctnode.dicom.headers import Header, Kind, has_cbct_model_name, read_header
from sctnode.errors import Refused
from sctnode.jobs.clock import after, utc_now
from sctnode.jobs.database import Database
from sctnode.jobs.files import store_received
from sctnode.jobs.holdings import COMPANION_KINDS, REG_KINDS
from sctnode.jobs.lifecycle import create_job
from sctnode.jobs.states import State
from sctnode.jobs.tables import Instance, Job, Link, Series, Transfer

log = logging.getLogger(__name__)

MAX_IDENTIFIER_LENGTH = 256  # DICOM allows 64
# While a series streams in, the scheduler looks about this often, not after every image.
IMAGE_NEWS_DELAY_S = 1
# Today's REG hardly ever concerns the patient's delivered fractions, so looking at those must not slow today's.
PAST_FRACTIONS_DELAY_S = 20


class Intake:
    """The receiver of one association."""

    def __init__(self, database: Database, config: Config, on_news: Callable[[], None], source: Source) -> None:
        self._database, self._config, self._on_news, self._source = database, config, on_news, source
        self._association = uuid.uuid4().hex
        self._series_uids: set[str] = set()

    def store(self, encoded: bytes) -> None:
        name = store_received(self._config.data_dir, encoded, utc_now().date())
        path, sha256 = self._config.data_dir / name, hashlib.sha256(encoded).hexdigest()
        try:
            header = _identified(read_header(path))
            with self._database.writing() as session:
                kept = file_object(session, header, name, sha256, self._source, self._association, utc_now())
        except Refused:
            path.unlink()
            raise
        if not kept:
            path.unlink()
        if header.kind is Kind.CT:
            self._series_uids.add(header.series_uid)
        elif kept:
            self._on_news()

    def release(self) -> None:
        if self._series_uids:
            with self._database.writing() as session:
                end_transfer(session, self._association, self._series_uids, utc_now())
            self._on_news()


def file_object(
    session: Session, header: Header, path: str, sha256: str, source: Source, association: str, now: datetime
) -> bool:
    """Record an object whose file is on disk. Return False for one that is acknowledged and ignored."""
    session.execute(update(Transfer).where(Transfer.association == association).values(active_at=now))
    if _is_known(session, header) or _is_own_output(session, header):
        return False
    links = _linked_uids(header)
    session.add(
        Instance(
            uid=header.sop_instance_uid,
            kind=header.kind,
            series_uid=header.series_uid,
            patient_id=header.identity.patient_id,
            header=header,
            path=path,
            sha256=sha256,
            received_at=now,
            links=[Link(uid=uid) for uid in links],
        )
    )
    if header.kind is Kind.CT:
        series = _add_image(session, header, source, association, now)
        _tell_jobs(session, _depending_on(series), after(now, IMAGE_NEWS_DELAY_S))
    elif header.kind in (*COMPANION_KINDS, Kind.LOCALIZER):
        patient = _of_patient(header.identity.patient_id)
        _tell_jobs(session, or_(Series.uid.in_(links), Series.frame_uid.in_(links)), now)
        _tell_jobs(session, patient, now, Job.state != State.DELIVERED)
        _tell_jobs(session, patient, after(now, PAST_FRACTIONS_DELAY_S))
    return True


def end_transfer(session: Session, association: str, series_uids: set[str], now: datetime) -> None:
    session.execute(delete(Transfer).where(Transfer.association == association))
    for series in session.scalars(select(Series).where(Series.uid.in_(series_uids))):
        series.released_at = now
        unsettled = or_(Job.fingerprint.is_(None), Job.news)
        _tell_jobs(session, _depending_on(series), now, unsettled)


def _identified(header: Header | None) -> Header:
    if header is None or not header.sop_instance_uid or (header.kind is Kind.CT and not header.series_uid):
        raise Refused("It has no SOPInstanceUID or no SeriesInstanceUID.")
    keys = header.sop_instance_uid, header.series_uid, header.frame_uid, header.identity.patient_id
    if any(len(key) > MAX_IDENTIFIER_LENGTH or "\0" in key for key in (*keys, *_linked_uids(header))):
        raise Refused("Its PatientID or one of its UIDs is malformed.")
    return header


def _is_known(session: Session, header: Header) -> bool:
    known = session.execute(
        select(Instance.patient_id, Instance.series_uid).where(Instance.uid == header.sop_instance_uid)
    ).first()
    if known and tuple(known) != (header.identity.patient_id, header.series_uid):
        raise Refused("Its UID is already stored for another patient or series.")
    return known is not None


def _is_own_output(session: Session, header: Header) -> bool:
    # By UID too, since a planning system may drop the attributes that name this software.
    return header.own_output or session.scalar(select(Job.id).where(Job.series_uid == header.series_uid)) is not None


def _linked_uids(header: Header) -> set[str]:
    if header.kind not in REG_KINDS:
        return set()
    return {*header.referenced_frame_uids, *(listing.series_uid for listing in header.listings)} - {""}


def _add_image(session: Session, header: Header, source: Source, association: str, now: datetime) -> Series:
    series = session.scalar(select(Series).where(Series.uid == header.series_uid))
    series = series or _add_series(session, header, source, now)
    series.images, series.last_image_at = series.images + 1, now
    session.merge(Transfer(series_id=series.id, association=association, active_at=now))
    return series


def _add_series(session: Session, header: Header, source: Source, now: datetime) -> Series:
    series = Series(
        uid=header.series_uid,
        is_cbct=has_cbct_model_name(header),
        patient_id=header.identity.patient_id,
        frame_uid=header.frame_uid,
        header=header,
        source=source.ae_title,
        images=0,
        last_image_at=now,
    )
    session.add(series)
    session.flush()
    what = "a CBCT" if series.is_cbct else "a planning CT"
    log.info("Series %d from %s is taken for %s (model %r)", series.id, source.ae_title, what, header.model_name)
    if series.is_cbct:
        create_job(session, series, now)
    return series


def _of_patient(patient_id: str) -> ColumnElement[bool]:
    return (Series.patient_id == patient_id) & (Series.patient_id != "")


def _depending_on(series: Series) -> ColumnElement[bool]:
    return Series.id == series.id if series.is_cbct else _of_patient(series.patient_id)


def _tell_jobs(session: Session, cbcts: ColumnElement[bool], due_at: datetime, *only: ColumnElement[bool]) -> None:
    current = Job.cbct_id.in_(select(Series.id).where(cbcts)), ~Job.superseded, Job.state != State.CANCELLED
    earliest = case((Job.due_at < due_at, Job.due_at), else_=literal(due_at, Job.due_at.type))
    session.execute(update(Job).where(*current, *only).values(news=True, due_at=earliest))
