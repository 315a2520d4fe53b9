"""Queries of what the node has received, which several packages share."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from sctnode.db.states import State
from sctnode.db.tables import FLAGGED, Instance, Job, Link, Series, WrittenSeries
from sctnode.dicom.headers import COMPANION_KINDS, Header, Kind

UIDS_PER_QUERY = 10_000  # a statement takes no more than 32,766 values


def instance_with_uid(session: Session, uid: str) -> Instance | None:
    return session.scalar(select(Instance).where(Instance.uid == uid))


def images_of(session: Session, series: Series) -> list[Instance]:
    """The series' slices, then any localizers. An RTSTRUCT that borrows the series' UID is not among them."""
    members = select(Instance).where(Instance.series_uid == series.uid, Instance.kind.in_((Kind.CT, Kind.LOCALIZER)))
    return sorted(session.scalars(members.order_by(Instance.id)), key=lambda image: image.kind is not Kind.CT)


def companions_of(session: Session, cbct: Series) -> list[Instance]:
    """The patient's REGs, structure sets, plans and doses, and any other REG that refers to this CBCT."""
    # As a subquery, this would have Postgres read every instance.
    linking = session.scalars(select(Link.instance_id).where(Link.uid.in_((cbct.uid, cbct.frame_uid)))).all()
    ours = or_(Instance.patient_id.in_({cbct.patient_id} - {""}), Instance.id.in_(linking))
    return list(session.scalars(select(Instance).where(ours, Instance.kind.in_(COMPANION_KINDS)).order_by(Instance.id)))


def planning_cts_of(session: Session, cbct: Series) -> list[Series]:
    """The planning CTs with the CBCT's PatientID. An empty one matches nothing."""
    same_patient = select(Series).where(Series.patient_id == cbct.patient_id, Series.patient_id != "")
    return list(session.scalars(same_patient.where(~Series.is_cbct).order_by(Series.id)))


def newest_planning_cts(session: Session, limit: int) -> list[Series]:
    return list(session.scalars(select(Series).where(~Series.is_cbct).order_by(Series.id.desc()).limit(limit)))


def unrecognised_series(session: Session, limit: int) -> list[Series]:
    """The newest series that match no scanner rule, whatever they were classified as."""
    return list(session.scalars(select(Series).where(~Series.recognised).order_by(Series.id.desc()).limit(limit)))


def own_series(session: Session, series_uids: Iterable[str]) -> set[str]:
    """The series UIDs, of those given, that this node wrote."""
    return set(session.scalars(select(WrittenSeries.uid).where(WrittenSeries.uid.in_(series_uids))))


def series_with_uid(session: Session, uid: str) -> Series:
    return session.scalars(select(Series).where(Series.uid == uid)).one()


def series_around(session: Session, cbct: Series, frame_uids: Iterable[str]) -> list[Series]:
    """The patient's series, and anyone's in those frames of reference."""
    same_patient = Series.patient_id.in_({cbct.patient_id} - {""})
    return list(session.scalars(select(Series).where(same_patient | Series.frame_uid.in_(set(frame_uids) - {""}))))


def images_by_series(session: Session, instance_uids: Collection[str]) -> dict[str, set[str]]:
    """Those of the images that are stored, by the UID of their series."""
    found, uids = defaultdict(set), list(instance_uids)
    for start in range(0, len(uids), UIDS_PER_QUERY):
        some = Instance.uid.in_(uids[start : start + UIDS_PER_QUERY])
        for series_uid, uid in session.execute(select(Instance.series_uid, Instance.uid).where(some)):
            found[series_uid].add(uid)
    return found


def headers(instances: Sequence[Instance]) -> list[Header]:
    return [instance.header for instance in instances]


def count_flagged(session: Session) -> int:
    return session.execute(select(func.count()).select_from(Job).where(FLAGGED)).scalar_one()


def count_jobs(session: Session) -> dict[State, int]:
    counted = dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())
    return {state: counted.get(state, 0) for state in State}
