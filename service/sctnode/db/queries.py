"""Queries of what the node has received, which several packages share."""

from collections.abc import Iterable, Sequence

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Link, Series, WrittenSeries
from sctnode.dicom.headers import COMPANION_KINDS, Header, Kind


def instance_with_uid(session: Session, uid: str) -> Instance | None:
    return session.scalar(select(Instance).where(Instance.uid == uid))


def images_of(session: Session, series: Series) -> list[Instance]:
    """The series' slices, then any localizers. An RTSTRUCT that borrows the series' UID is not among them."""
    members = select(Instance).where(Instance.series_uid == series.uid, Instance.kind.in_((Kind.CT, Kind.LOCALIZER)))
    return sorted(session.scalars(members.order_by(Instance.id)), key=lambda image: image.kind is not Kind.CT)


def companions_of(session: Session, cbct: Series) -> list[Instance]:
    """The patient's REGs, structure sets and plans, and any other REG that refers to this CBCT."""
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


def planned_structure_sets(companions: Sequence[Header]) -> list[Header]:
    """The structure sets that a plan was made on. A linac's own, of isocentres only, is not among them."""
    planned = {uid for plan in companions if plan.kind is Kind.RTPLAN for uid in plan.structure_set_uids}
    return [each for each in companions if each.kind is Kind.RTSTRUCT and each.sop_instance_uid in planned]


def series_in_frames(session: Session, frame_uids: Iterable[str]) -> list[Series]:
    return list(session.scalars(select(Series).where(Series.frame_uid.in_(set(frame_uids) - {""}))))


def series_holding(session: Session, instance_uids: Iterable[str]) -> set[str]:
    return set(session.scalars(select(Instance.series_uid).where(Instance.uid.in_(instance_uids)).distinct()))


def headers(instances: Sequence[Instance]) -> list[Header]:
    return [instance.header for instance in instances]


def count_jobs(session: Session) -> dict[State, int]:
    counted = dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())
    return {state: counted.get(state, 0) for state in State}
