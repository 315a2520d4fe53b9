"""Filing what the listener receives: the file first, then its rows, and only then the acknowledgement."""

import hashlib
import logging
import uuid
from collections.abc import Callable
from datetime import datetime

from pydicom import Dataset
from sqlalchemy import ColumnElement, case, delete, literal, or_, select, update
from sqlalchemy.orm import Session

from sctnode.config import Config, Source
from sctnode.dicom.copies import same_content
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.headers import REG_KINDS, Header, Kind, header_of
from sctnode.dicom.pixels import check_pixel_length
from sctnode.errors import Refused
from sctnode.jobs.clock import after, utc_now
from sctnode.jobs.database import Database
from sctnode.jobs.files import store_received
from sctnode.jobs.holdings import COMPANION_KINDS
from sctnode.jobs.lifecycle import create_job, withdraw_jobs
from sctnode.jobs.scanners import is_cbct
from sctnode.jobs.states import State
from sctnode.jobs.tables import Instance, Job, Link, Series, Transfer

log = logging.getLogger(__name__)

OBJECT = "It"  # a refusal has 64 characters to reach the sender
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
        self._failed = False

    def store(self, encoded: bytes) -> None:
        try:
            self._file(encoded)
        except Exception:
            self._failed = True
            raise

    def release(self) -> None:
        # A sender that gives up after a failure also releases, and what it has sent until then leaves no gap.
        if self._series_uids and not self._failed:
            with self._database.writing() as session:
                end_transfer(session, self._association, self._series_uids, utc_now())
            self._on_news()

    def _file(self, encoded: bytes) -> None:
        name = store_received(self._config.data_dir, encoded, utc_now().date())
        path, sha256 = self._config.data_dir / name, hashlib.sha256(encoded).hexdigest()
        try:
            dataset = open_dataset(path, OBJECT) or Dataset()
            header = _checked_header(dataset)
            with self._database.writing() as session:
                self._require_same_as_stored(session, header, dataset, sha256)
                kept = file_object(
                    session, header, name, sha256, self._config, self._source, self._association, utc_now()
                )
        except Refused:
            path.unlink()
            raise
        if not kept:
            path.unlink()
        if header.kind is Kind.CT:
            self._series_uids.add(header.series_uid)
        elif kept:
            self._on_news()

    def _require_same_as_stored(self, session: Session, header: Header, dataset: Dataset, sha256: str) -> None:
        """The first copy stays, so acknowledging one that differs would lose it."""
        other_bytes = select(Instance.path).where(Instance.uid == header.sop_instance_uid, Instance.sha256 != sha256)
        if name := session.scalar(other_bytes):
            stored = open_dataset(self._config.data_dir / name, "The stored copy") or Dataset()
            if not same_content(stored, dataset, OBJECT):
                raise Refused("Its UID is already stored with other content or compression.")


def file_object(
    session: Session,
    header: Header,
    path: str,
    sha256: str,
    config: Config,
    source: Source,
    association: str,
    now: datetime,
) -> bool:
    """Record an object whose file is on disk. Return False for one that is acknowledged and ignored."""
    session.execute(update(Transfer).where(Transfer.association == association).values(active_at=now))
    if _is_known(session, header):
        _sort_again(session, header, config, now)
        return False
    if _is_own_output(session, header):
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
        series = _add_image(session, header, config, source, association, now)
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


def _checked_header(dataset: Dataset) -> Header:
    header = header_of(dataset, OBJECT)
    if not header.sop_instance_uid or (header.kind is Kind.CT and not header.series_uid):
        raise Refused("It has no SOPInstanceUID or no SeriesInstanceUID.")
    keys = header.sop_instance_uid, header.series_uid, header.frame_uid, header.identity.patient_id
    listed = (uid for listing in header.listings for uid in listing.instance_uids)
    if any(len(key) > MAX_IDENTIFIER_LENGTH or "\0" in key for key in (*keys, *listed, *_linked_uids(header))):
        raise Refused("Its PatientID or one of its UIDs is malformed.")
    if header.planes:
        # Once stored, a damaged slice would keep a good copy out.
        with reading(OBJECT):
            check_pixel_length(dataset, len(header.planes))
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


def _add_image(
    session: Session, header: Header, config: Config, source: Source, association: str, now: datetime
) -> Series:
    series = session.scalar(select(Series).where(Series.uid == header.series_uid))
    series = series or _add_series(session, header, config, source, now)
    series.images, series.last_image_at = series.images + 1, now
    session.merge(Transfer(series_id=series.id, association=association, active_at=now))
    return series


def _add_series(session: Session, header: Header, config: Config, source: Source, now: datetime) -> Series:
    series = Series(
        uid=header.series_uid,
        is_cbct=is_cbct(header, config),
        patient_id=header.identity.patient_id,
        patient_name=header.identity.name.casefold().replace("\0", ""),
        frame_uid=header.frame_uid,
        header=header,
        source=source.ae_title,
        images=0,
        last_image_at=now,
    )
    session.add(series)
    session.flush()
    _take_up(session, series, now)
    return series


def _sort_again(session: Session, header: Header, config: Config, now: datetime) -> None:
    """Sending a series again puts it right, once the configuration names its scanner."""
    series = session.scalar(select(Series).where(Series.uid == header.series_uid))
    if series and series.is_cbct != is_cbct(series.header, config):
        series.is_cbct = not series.is_cbct
        withdraw_jobs(session, series, "The series is a planning CT.", now)
        _take_up(session, series, now)
        _tell_jobs(session, _of_patient(series.patient_id), now)


def _take_up(session: Session, series: Series, now: datetime) -> None:
    what = "a CBCT" if series.is_cbct else "a planning CT"
    log.info("Series %d from %s is taken for %s (model %r)", series.id, series.source, what, series.header.model_name)
    if series.is_cbct:
        create_job(session, series, now)


def _of_patient(patient_id: str) -> ColumnElement[bool]:
    return (Series.patient_id == patient_id) & (Series.patient_id != "")


def _depending_on(series: Series) -> ColumnElement[bool]:
    return Series.id == series.id if series.is_cbct else _of_patient(series.patient_id)


def _tell_jobs(session: Session, cbcts: ColumnElement[bool], due_at: datetime, *only: ColumnElement[bool]) -> None:
    current = Job.cbct_id.in_(select(Series.id).where(cbcts)), ~Job.superseded, Job.state != State.CANCELLED
    earliest = case((Job.due_at < due_at, Job.due_at), else_=literal(due_at, Job.due_at.type))
    session.execute(update(Job).where(*current, *only).values(news=True, due_at=earliest))
