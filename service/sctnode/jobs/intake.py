"""Filing what the listener receives: the file first, then its rows, and only then the acknowledgement."""

import hashlib
import uuid
from collections.abc import Callable
from datetime import datetime

from pydicom import Dataset
from sqlalchemy import delete, or_, select, update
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
from sctnode.jobs.holdings import COMPANION_KINDS, own_series
from sctnode.jobs.news import depending_on, of_patient, tell_jobs
from sctnode.jobs.sorting import sort_again, sort_new, sort_unrecognised
from sctnode.jobs.states import State
from sctnode.jobs.tables import Instance, Job, Link, Series, Transfer

OBJECT = "It"  # a refusal has 64 characters to reach the sender
# These decide the pixels. Planning systems edit the other kinds under one UID, so of those the newest copy counts.
FIXED_KINDS = (Kind.CT, Kind.LOCALIZER, *REG_KINDS)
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

    def keeps(self, sop_class_uid: str, sop_instance_uid: str) -> bool:
        with self._database.reading() as session:
            stored = session.scalar(select(Instance).where(Instance.uid == sop_instance_uid.replace("\0", "")))
        if stored is None or stored.header.sop_class_uid != sop_class_uid:
            return False
        try:
            return hashlib.sha256((self._config.data_dir / stored.path).read_bytes()).hexdigest() == stored.sha256
        except OSError:
            return False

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
        if header.kind in FIXED_KINDS and (name := session.scalar(other_bytes)):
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
    if known := _known(session, header):
        known.received_at = now  # so that retention does not take what was just acknowledged
        if header.kind in FIXED_KINDS or _came_before(session, header, sha256):
            if header.kind is Kind.CT:
                sort_again(session, session.scalars(select(Series).filter_by(uid=header.series_uid)).one(), config, now)
            return False
        _set_aside(session, known)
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
        tell_jobs(session, depending_on(series), after(now, IMAGE_NEWS_DELAY_S))
    elif header.kind in (*COMPANION_KINDS, Kind.LOCALIZER):
        patient = of_patient(header.identity.patient_id)
        sort_unrecognised(session, config, now, patient)
        tell_jobs(session, or_(Series.uid.in_(links), Series.frame_uid.in_(links)), now)
        tell_jobs(session, patient, now, Job.state != State.DELIVERED)
        tell_jobs(session, patient, after(now, PAST_FRACTIONS_DELAY_S))
    return True


def end_transfer(session: Session, association: str, series_uids: set[str], now: datetime) -> None:
    session.execute(delete(Transfer).where(Transfer.association == association))
    for series in session.scalars(select(Series).where(Series.uid.in_(series_uids))):
        series.released_at = now
        unsettled = or_(Job.fingerprint.is_(None), Job.news)
        tell_jobs(session, depending_on(series), now, unsettled)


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


def _known(session: Session, header: Header) -> Instance | None:
    known = session.scalar(select(Instance).where(Instance.uid == header.sop_instance_uid))
    identity = header.identity.patient_id, header.series_uid, header.kind in FIXED_KINDS
    if known and (known.patient_id, known.series_uid, known.kind in FIXED_KINDS) != identity:
        raise Refused("Its UID is already stored for another patient or series.")
    return known


def _came_before(session: Session, header: Header, sha256: str) -> bool:
    """These very bytes, so that sending an old export again does not undo an edit."""
    return session.scalar(select(Instance.id).filter_by(series_uid=header.series_uid, sha256=sha256)) is not None


def _set_aside(session: Session, earlier: Instance) -> None:
    """Its file stays, since a job may have been converted with it."""
    earlier.uid, earlier.kind = f"{earlier.uid} (earlier copy {earlier.id})", Kind.OTHER
    session.flush()


def _is_own_output(session: Session, header: Header) -> bool:
    # By UID too, since a planning system may drop the attributes that name this software.
    return header.own_output or bool(own_series(session, [header.series_uid]))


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
        is_cbct=False,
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
    sort_new(session, series, config, now)
    return series
