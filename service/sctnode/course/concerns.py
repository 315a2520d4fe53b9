"""What warns of a course, and which of that a physicist's decision has answered."""

from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config.web import Replanning
from sctnode.course.fractions import anatomy_exceeded, replanning_reasons
from sctnode.db.decision_tables import Concern, CourseDecision
from sctnode.db.dose_tables import DailyDose
from sctnode.db.tables import Job, Series
from sctnode.dose.course_records import GoalResult

# By this share of its limit a figure must get worse, before it warns again. That of one CBCT varies from day to day.
WORSE_SHARE = {"goal": 0.01, "anatomy": 0.2, "dose": 0.2}


def goal_concerns(goals: Iterable[GoalResult]) -> list[Concern]:
    return [Concern("goal", f"{g.structure}: {g.wording}", g.worry, g.advice) for g in goals if g.status == "missed"]


def anatomy_concerns(job: Job, thresholds: Replanning) -> list[Concern]:
    return [
        Concern("anatomy", f"{each.metric} {each.threshold:+g}", each.value / each.threshold - 1, text)
        for each, text in zip(anatomy_exceeded(job, thresholds), replanning_reasons(job, thresholds), strict=True)
    ]


def dose_concerns(session: Session, job: Job) -> list[Concern]:
    row = session.execute(select(DailyDose.exceeded, DailyDose.alerts).filter_by(job_id=job.id)).first()
    return [
        Concern("dose", f"{each.structure}: {each.metric}", each.value / each.threshold - 1, text)
        for each, text in (zip(*row, strict=True) if row else ())
    ]


def decision_in_force(session: Session, job: Job) -> CourseDecision | None:
    """The patient's latest, if it was on this job's planning CT and plan. A replan starts afresh."""
    theirs = select(CourseDecision).join(CourseDecision.job).join(Job.cbct)
    theirs = theirs.where(Series.patient_id == job.cbct.patient_id).order_by(CourseDecision.id.desc())
    latest = session.scalar(theirs.limit(1))
    return latest if latest and _treated_with(latest.job) == _treated_with(job) else None


def unanswered(concerns: Sequence[Concern], decision: CourseDecision | None) -> list[Concern]:
    """Those that are new since the decision, or worse."""
    answered = {each.subject: each.excess + WORSE_SHARE[each.kind] for each in decision.concerns} if decision else {}
    return [each for each in concerns if each.subject not in answered or each.excess > answered[each.subject]]


def decision_answering(session: Session, job: Job, thresholds: Replanning) -> CourseDecision | None:
    """The decision that quiets this job's own warnings: one that was taken on a later CBCT, or on figures as bad."""
    if (decision := decision_in_force(session, job)) is None:
        return None
    was_seen = job.id < decision.job_id and job.state_since <= decision.at
    concerns = [] if was_seen else [*anatomy_concerns(job, thresholds), *dose_concerns(session, job)]
    return None if unanswered(concerns, decision) else decision


def _treated_with(job: Job) -> tuple[int | None, str]:
    return job.planning_id, job.inputs.pairing.plan.uid if job.inputs and job.inputs.pairing else ""
