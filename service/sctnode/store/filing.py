"""The rows for a received object, and for the transfer that brought it.

A slice's statements are built once, and go past the ORM, which would take several milliseconds over them.
"""

from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection, Row, bindparam, delete, exists, insert, literal_column, or_, select, update
from sqlalchemy.orm import Session

from sctnode.clock import after
from sctnode.config import Config, Source
from sctnode.db.database import orm_on
from sctnode.db.queries import instance_with_uid, series_with_uid
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Link, Series, Transfer, WrittenSeries
from sctnode.dicom.headers import COMPANION_KINDS, REG_KINDS, Header, Kind
from sctnode.errors import Refused
from sctnode.jobs.arrival import broke_off
from sctnode.jobs.needs_reconciling import depending_on, mark_jobs, mark_jobs_of_series, of_patient
from sctnode.store.classification import classify_new, reclassify, reclassify_unrecognised

# These decide the pixels. Planning systems edit the other kinds under one UID, so of those the newest copy counts.
FIXED_KINDS = (Kind.CT, Kind.LOCALIZER, *REG_KINDS)
# These are stored even in a series of ours, since they may be a person's work.
EDITED_KINDS = (Kind.RTSTRUCT, Kind.RTPLAN, Kind.RTDOSE)
# More than can be converted, so that a 4D scan in one series does not fail its export.
MAX_IMAGES = 10_000
# While a series streams in, the scheduler looks about this often, not after every image.
RECONCILE_DELAY_S = 1
# Today's REG hardly ever concerns the patient's delivered fractions, so looking at those must not slow today's.
PAST_FRACTIONS_DELAY_S = 20

_WRITTEN_HERE = WrittenSeries.uid == bindparam("series_uid")
# One row, whose series columns are null if there is none yet.
_KNOWN_SO_FAR = select(
    exists().where(Instance.uid == bindparam("instance_uid")).label("known"),
    exists().where(_WRITTEN_HERE).label("written_here"),
    exists().where(_WRITTEN_HERE, WrittenSeries.job_id.is_not(None)).label("among_results"),
    *(Series.id, Series.is_cbct, Series.patient_id, Series.images),
    exists().where(Transfer.series_id == Series.id, Transfer.association == bindparam("by")).label("in_transfer"),
).outerjoin_from(select(literal_column("1").label("one")).subquery(), Series, Series.uid == bindparam("series_uid"))
_ADD_INSTANCE, _ADD_TRANSFER = insert(Instance), insert(Transfer)
_UPDATE_SERIES = update(Series).where(Series.id == bindparam("series_id"))
_UPDATE_TRANSFERS = update(Transfer).where(Transfer.association == bindparam("by"))


def file_object(
    connection: Connection,
    header: Header,
    path: str,
    sha256: str,
    config: Config,
    source: Source,
    association: str,
    now: datetime,
) -> bool:
    """Add a received object's rows, and return whether it is new.

    A copy is not. Nor is output that the node still has, or that would bring a removed patient back.
    The file must be durable by the commit.
    """
    run = connection.execute
    run(_UPDATE_TRANSFERS, {"by": association, "active_at": now})
    keys = {"instance_uid": header.sop_instance_uid, "series_uid": header.series_uid, "by": association}
    stored = run(_KNOWN_SO_FAR, keys).one()
    if stored.known:
        with orm_on(connection) as session:
            if not _replaces_known(session, header, sha256, config, now):
                return False
    if stored.written_here:  # by UID, since a planning system may drop the attributes that name this software
        in_results = stored.among_results and header.kind not in EDITED_KINDS
        if in_results or not run(select(exists().where(Series.patient_id == header.identity.patient_id))).scalar():
            return False
        header = replace(header, own_output=True)
    added = run(_ADD_INSTANCE, {**Instance.columns_of(header), "path": path, "sha256": sha256, "received_at": now})
    if header.kind is Kind.CT:
        if stored.id is None:
            with orm_on(connection) as session:
                _add_series(session, header, config, source, now)
            stored = run(_KNOWN_SO_FAR, keys).one()
        _add_image(connection, header, stored, association, now)
    elif header.kind in (*COMPANION_KINDS, Kind.LOCALIZER):
        with orm_on(connection) as session:
            _add_companion(session, header, added.inserted_primary_key[0], config, now)  # type: ignore[index]
    return True


def end_transfer(session: Session, association: str, series_uids: set[str], now: datetime) -> None:
    session.execute(delete(Transfer).where(Transfer.association == association))
    for series in session.scalars(select(Series).where(Series.uid.in_(series_uids))).all():
        # A whole transfer after a broken one lifts a doubt.
        concerned = Job.sent_at.is_(None) if broke_off(session, series) else Job.fingerprint.is_(None)
        series.released_at = now
        mark_jobs(session, depending_on(series), now, or_(concerned, Job.needs_reconciling))


def note_missed_image(session: Session, header: Header, association: str, now: datetime) -> None:
    """Mark the series' transfer as unfinished, because an image was turned away.

    Otherwise a sender with one association for each slice would seem to have finished.
    """
    series = session.scalar(select(Series).where(Series.uid == header.series_uid))
    if series and header.kind is Kind.CT and instance_with_uid(session, header.sop_instance_uid) is None:
        session.merge(Transfer(series_id=series.id, association=association, active_at=now))
        mark_jobs(session, depending_on(series), now)


def stored_copy(session: Session, header: Header, sha256: str) -> Instance | None:
    """The stored object that this one is a copy of.

    For a kind that may be edited, it must have these very bytes, and may be an earlier version.
    """
    if header.kind in FIXED_KINDS:
        return instance_with_uid(session, header.sop_instance_uid)
    return session.scalar(select(Instance).filter_by(series_uid=header.series_uid, sha256=sha256))


def linked_uids(header: Header) -> set[str]:
    if header.kind not in REG_KINDS:
        return set()
    return {*header.referenced_frame_uids, *(listing.series_uid for listing in header.listings)} - {""}


def _replaces_known(session: Session, header: Header, sha256: str, config: Config, now: datetime) -> bool:
    """Whether the object is an edit of the one stored under its UID, which is then set aside.

    An old export that is sent again does not undo an edit.
    """
    known = session.scalars(select(Instance).where(Instance.uid == header.sop_instance_uid)).one()
    identity = header.identity.patient_id, header.series_uid, header.kind in FIXED_KINDS
    if (known.patient_id, known.series_uid, known.kind in FIXED_KINDS) != identity:
        raise Refused("Its UID is already stored for another patient or series.")
    known.received_at = now  # so that retention does not take what was just acknowledged
    if known.kind is Kind.CT:
        reclassify(session, series_with_uid(session, header.series_uid), config, now)
    edited = stored_copy(session, header, sha256) is None
    if edited:  # the earlier file stays, since a job may have been converted with it
        known.uid, known.kind = f"{known.uid} (earlier copy {known.id})", Kind.OTHER
    return edited


def _add_companion(session: Session, header: Header, instance_id: int, config: Config, now: datetime) -> None:
    links, patient = linked_uids(header), of_patient(header.identity.patient_id)
    session.add_all(Link(uid=uid, instance_id=instance_id) for uid in links)
    reclassify_unrecognised(session, config, now, patient)
    mark_jobs(session, or_(Series.uid.in_(links), Series.frame_uid.in_(links)), now)
    mark_jobs(session, patient, now, Job.state != State.DELIVERED)
    mark_jobs(session, patient, after(now, PAST_FRACTIONS_DELAY_S))


def _add_image(connection: Connection, header: Header, series: Row, association: str, now: datetime) -> None:
    run = connection.execute
    if series.images + len(header.planes) > MAX_IMAGES:
        raise Refused(f"Its series has over {MAX_IMAGES:,} images.")
    run(_UPDATE_SERIES, {"series_id": series.id, "images": series.images + 1, "last_image_at": now})
    if not series.in_transfer:
        run(_ADD_TRANSFER, {"series_id": series.id, "association": association, "active_at": now})
    planning_ct_of = None if series.is_cbct else series.patient_id
    mark_jobs_of_series(connection, series.id, planning_ct_of, after(now, RECONCILE_DELAY_S))


def _add_series(session: Session, header: Header, config: Config, source: Source, now: datetime) -> None:
    series = Series.of(header, source.ae_title, now)
    session.add(series)
    session.flush()
    classify_new(session, series, config, now)
    if series.is_cbct:  # a REG that names only a frame may now be this one's
        mark_jobs(session, of_patient(series.patient_id), after(now, PAST_FRACTIONS_DELAY_S))
