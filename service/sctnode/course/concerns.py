"""What warns of a course, and which of that a physicist's decision has answered."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.config.web import Replanning
from sctnode.course.anatomy_changes import anatomy_exceeded, replanning_reasons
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


def dose_concerns(session: Session, job_ids: Collection[int]) -> dict[int, list[Concern]]:
    """By job, of those that have a dose of the day."""
    doses = select(DailyDose.job_id, DailyDose.exceeded, DailyDose.alerts).where(DailyDose.job_id.in_(job_ids))
    return {
        job_id: [
            Concern("dose", f"{each.structure}: {each.metric}", each.value / each.threshold - 1, text)
            for each, text in zip(exceeded, alerts, strict=True)
        ]
        for job_id, exceeded, alerts in session.execute(doses)
    }


def decisions_in_force(session: Session, jobs: Collection[Job]) -> dict[int, CourseDecision]:
    """By job, its patient's latest, if that was on the job's planning CT and plan. A replan starts afresh."""
    theirs = select(func.max(CourseDecision.id)).join(CourseDecision.job).join(Job.cbct).group_by(Series.patient_id)
    theirs = theirs.where(Series.patient_id.in_({job.cbct.patient_id for job in jobs})).correlate(None)
    decisions = select(Series.patient_id, CourseDecision).join(CourseDecision.job).join(Job.cbct)
    latest = dict(session.execute(decisions.where(CourseDecision.id.in_(theirs))).all())
    decided = {job.id: decision for job in jobs if (decision := latest.get(job.cbct.patient_id))}
    plans = _treated_with(session, {*decided, *(each.job_id for each in decided.values())}) if decided else {}
    return {job_id: each for job_id, each in decided.items() if plans.get(job_id) == plans.get(each.job_id)}


def unanswered(concerns: Sequence[Concern], decision: CourseDecision | None) -> list[Concern]:
    """Those that are new since the decision, or worse."""
    answered = {each.subject: each.excess + WORSE_SHARE[each.kind] for each in decision.concerns} if decision else {}
    return [each for each in concerns if each.subject not in answered or each.excess > answered[each.subject]]


def decision_answering(session: Session, job: Job, thresholds: Replanning) -> CourseDecision | None:
    """The decision that quiets this job's own warnings: one that was taken on a later CBCT, or on figures as bad."""
    if (decision := decisions_in_force(session, [job]).get(job.id)) is None:
        return None
    if job.id < decision.job_id and job.state_since <= decision.at:
        return decision
    concerns = [*anatomy_concerns(job, thresholds), *dose_concerns(session, [job.id]).get(job.id, ())]
    return None if unanswered(concerns, decision) else decision


def _treated_with(session: Session, job_ids: Collection[int]) -> dict[int, tuple[int | None, str]]:
    rows = session.execute(select(Job.id, Job.planning_id, Job.inputs).where(Job.id.in_(job_ids)))
    return {job: (ct, inputs.pairing.plan.uid if inputs and inputs.pairing else "") for job, ct, inputs in rows}
