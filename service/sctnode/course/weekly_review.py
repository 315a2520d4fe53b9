"""The weekly review: what each patient under treatment needs of a physicist, and the decisions that they record."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from sctnode.accounts import audit
from sctnode.config import Config
from sctnode.course.anatomy_changes import is_measured
from sctnode.course.cbcts import ShownCbct, cbcts_of_patient, of_the_issuer, scanned_at, shown_cbcts
from sctnode.course.concerns import anatomy_concerns, decisions_in_force, dose_concerns, goal_concerns, unanswered
from sctnode.course.fractions import is_current, stored_course_of
from sctnode.db.decision_tables import Choice, Concern, CourseDecision
from sctnode.db.dose_tables import DoseState, StoredCourse
from sctnode.db.states import State
from sctnode.db.tables import Job, Series
from sctnode.dose.course_records import CourseHeadline
from sctnode.dose.hashing import hash_of
from sctnode.errors import NotAllowed
from sctnode.jobs.actions import checked_comment

PATIENTS_AT_ONCE = 250


class ReviewState(StrEnum):
    """The most worrying comes first."""

    WARNING = "warning"  # a concern that no decision answers
    WAITING = "waiting"  # a CBCT is not in the figures yet
    DECIDED = "decided"
    INCOMPLETE = "incomplete"  # nothing warns, but not every goal could be judged
    FINE = "fine"


@dataclass(frozen=True)
class WaitingCbct:
    job_id: int
    scanned: datetime
    state: State
    flagged: bool


@dataclass(frozen=True)
class DecisionView:
    at: datetime
    actor: str
    choice: Choice
    comment: str
    fractions_given: int | None
    concerns: tuple[Concern, ...]


@dataclass(frozen=True)
class PatientReview:
    job_id: int  # the newest
    patient_id: str
    patient_name: str
    last_scanned: datetime
    state: ReviewState
    headline: CourseHeadline | None
    is_current: bool  # the headline has taken in all that has come
    measured_job_id: int | None  # the newest whose anatomy counts
    measured_at: datetime | None
    concerns: tuple[Concern, ...]
    unanswered: tuple[Concern, ...]  # those of them that warn
    waiting: tuple[WaitingCbct, ...]
    decision: DecisionView | None  # that is in force
    fingerprint: str  # of the figures that a decision would be taken on


def review_of(session: Session, job: Job, config: Config) -> PatientReview:
    return _reviews(session, [cbcts_of_patient(session, job)], config)[0]


def under_treatment(session: Session, first_day: date, config: Config) -> list[PatientReview]:
    """The patients with a CBCT or a fraction since that day, the most worrying first."""
    scanned = select(Series.patient_id).join(Job, Job.cbct_id == Series.id)
    scanned = scanned.where(Job.created_at >= datetime.combine(first_day, time.min), Series.patient_id != "")
    treated = select(StoredCourse.patient_id).where(StoredCourse.last_day >= first_day)
    patient_ids, reviews = session.scalars(scanned.union(treated)).all(), []
    for start in range(0, len(patient_ids), PATIENTS_AT_ONCE):
        by_id = defaultdict(list)
        for cbct in shown_cbcts(session, Series.patient_id.in_(patient_ids[start : start + PATIENTS_AT_ONCE])):
            by_id[cbct.patient_id].append(cbct)
        reviews += _reviews(session, [person for same in by_id.values() for person in _people(same)], config)
    return sorted(reviews, key=_rank)


def decisions_of(session: Session, job_ids: Sequence[int]) -> list[DecisionView]:
    """Those on any version of these jobs' CBCTs, newest first."""
    cbcts = select(Job.cbct_id).where(Job.id.in_(job_ids)).correlate(None)
    query = select(CourseDecision).join(CourseDecision.job).where(Job.cbct_id.in_(cbcts))
    return list(map(_view, session.scalars(query.order_by(CourseDecision.id.desc()))))


def decide(
    session: Session, job: Job, choice: Choice, comment: str, seen: str, config: Config, now: datetime, actor: str
) -> None:
    """`seen` is the fingerprint of the figures that were shown, so that none is quieted unseen. It may be empty."""
    review, comment = review_of(session, job, config), checked_comment(comment)
    if not comment:
        raise NotAllowed("A decision needs a comment that says why.")
    if review.measured_job_id is None or not review.patient_id:
        raise NotAllowed("There is nothing to decide on until a CBCT with a PatientID has passed or been approved.")
    if seen and seen != review.fingerprint:
        raise NotAllowed("The figures have changed since they were shown. Copy your comment, and reload the page.")
    measured = session.get_one(Job, review.measured_job_id)
    given = review.headline.given if review.headline else None
    session.add(
        CourseDecision(
            job=measured,
            at=now,
            actor=actor,
            choice=choice,
            comment=comment,
            fractions_given=given,
            concerns=review.concerns,
        )
    )
    audit.record(session, actor, f"decided to {choice}", now, measured, detail=comment)


def _people(cbcts: Sequence[ShownCbct]) -> list[list[ShownCbct]]:
    issuers = dict.fromkeys(each.issuer for each in cbcts if each.issuer)
    return [of_the_issuer(issuer, cbcts) for issuer in issuers or [""]]


def _reviews(session: Session, people: Sequence[Sequence[ShownCbct]], config: Config) -> list[PatientReview]:
    """Each person's CBCTs are in the order of scanning. The number of queries does not grow with the people."""
    newest = _jobs(session, [cbcts[-1].job_id for cbcts in people])
    measured = _newest_measured(session, people, newest)
    dosed = list(map(_newest_with_a_dose, people))
    of_doses, decisions = dose_concerns(session, dosed), decisions_in_force(session, list(filter(None, measured)))
    courses = select(StoredCourse).where(StoredCourse.patient_id.in_({job.cbct.patient_id for job in newest.values()}))
    stored = {course.patient_id: course for course in session.scalars(courses)}  # the session now has them at hand
    return [
        _review(
            cbcts,
            newest[cbcts[-1].job_id],
            job,
            stored_course_of(session, newest[cbcts[-1].job_id]) if cbcts[-1].patient_id in stored else None,
            of_doses.get(dosed_id, ()),
            decisions.get(job.id) if job else None,
            config,
        )
        for cbcts, job, dosed_id in zip(people, measured, dosed, strict=True)
    ]


def _jobs(session: Session, job_ids: Collection[int]) -> dict[int, Job]:
    return {
        job.id: job for job in session.scalars(select(Job).where(Job.id.in_(job_ids)).options(joinedload(Job.cbct)))
    }


def _newest_measured(
    session: Session, people: Sequence[Sequence[ShownCbct]], newest: Mapping[int, Job]
) -> list[Job | None]:
    """Only a job's result tells, and that is large. So each round reads one more of those who still lack one."""
    found, jobs, back = dict[int, Job](), newest, 1
    while jobs:
        for place, cbcts in enumerate(people):
            if place not in found and back <= len(cbcts) and is_measured(job := jobs[cbcts[-back].job_id]):
                found[place] = job
        back += 1
        earlier = [
            cbcts[-back].job_id for place, cbcts in enumerate(people) if place not in found and back <= len(cbcts)
        ]
        jobs = _jobs(session, earlier) if earlier else {}
    return [found.get(place) for place in range(len(people))]


def _counts(cbct: ShownCbct) -> bool:
    return cbct.in_planning_system or cbct.state is not State.CANCELLED


def _newest_with_a_dose(cbcts: Sequence[ShownCbct]) -> int:
    """Its job's number, or 0."""
    return next((each.job_id for each in reversed(cbcts) if each.dose is DoseState.DONE and _counts(each)), 0)


def _review(
    cbcts: Sequence[ShownCbct],
    newest: Job,
    measured: Job | None,
    course: StoredCourse | None,
    of_the_dose: Sequence[Concern],
    decision: CourseDecision | None,
    config: Config,
) -> PatientReview:
    doses = [each.dose for each in cbcts if each.dose and _counts(each)]
    headline, current = (course.headline, is_current(course, cbcts, doses)) if course else (None, False)
    concerns = (
        *goal_concerns(headline.goals if headline else ()),
        *(anatomy_concerns(measured, config.replanning) if measured else ()),
        *of_the_dose,
    )
    warnings = tuple(unanswered(concerns, decision))
    waiting = tuple(
        WaitingCbct(each.job_id, each.scanned, each.state, each.flag is not None)
        for each in cbcts
        if each.flag or not (each.in_planning_system or each.state is State.CANCELLED)
    )
    judged = measured and headline and current and headline.goals and not headline.unknown_goals
    states = {
        ReviewState.WARNING: warnings,
        ReviewState.WAITING: waiting,
        ReviewState.DECIDED: decision and (concerns or decision.choice is not Choice.GO_ON),
        ReviewState.INCOMPLETE: not judged or (measured and measured.id != _newest_with_a_dose(cbcts)),
    }
    return PatientReview(
        job_id=newest.id,
        patient_id=newest.cbct.patient_id,
        patient_name=(measured or newest).cbct.header.identity.name,
        last_scanned=scanned_at(newest.cbct),
        state=next((state for state, applies in states.items() if applies), ReviewState.FINE),
        headline=headline,
        is_current=current,
        measured_job_id=measured.id if measured else None,
        measured_at=scanned_at(measured.cbct) if measured else None,
        concerns=concerns,
        unanswered=warnings,
        waiting=waiting,
        decision=_view(decision) if decision else None,
        fingerprint=hash_of(measured and measured.id, [each.text for each in concerns], headline and headline.given),
    )


def _rank(review: PatientReview) -> tuple[int, bool, float, float, int]:
    worry = max((goal.worry for goal in review.headline.goals), default=-1.0) if review.headline else -1.0
    goes_on = review.state is ReviewState.DECIDED and review.decision and review.decision.choice is Choice.GO_ON
    excess = max((each.excess for each in review.concerns), default=0.0)
    return list(ReviewState).index(review.state), bool(goes_on), -worry, -excess, -review.job_id


def _view(row: CourseDecision) -> DecisionView:
    return DecisionView(row.at, row.actor, row.choice, row.comment, row.fractions_given, row.concerns)
