"""What goes into the sum of a patient's course, as the database has it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.course.cbcts import scanned_at, shown_jobs
from sctnode.course.dose_inputs import PlanInputs, plan_inputs
from sctnode.course.dose_views import doses_of
from sctnode.course.schedule import Cbct, Schedule, schedule_of
from sctnode.db.dose_tables import DailyDose, DoseState, StoredCourse, UnusedCbct
from sctnode.db.queries import images_of, series_with_uid
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.identity import conflicts
from sctnode.dicom.resolver import PatientObjects
from sctnode.dicom.resolver.objects import drawn_on
from sctnode.dicom.resolver.plans import UNTREATED_INTENTS, structure_set_for_dose
from sctnode.dose.course_records import DayDose
from sctnode.dose.hashing import hash_of
from sctnode.errors import Refused
from sctnode.jobs.pairing import objects_of

OTHER_PERSON = "Its identity differs from the planning CT's, so its day is not counted."
TELLS_PEOPLE_APART = {"birth date", "issuer of the ID"}  # a name may change between two plans


@dataclass(frozen=True)
class DayInputs:
    folder: str
    figures: DayDose = field(repr=False)
    nonclinical: bool


@dataclass(frozen=True)
class CourseInputs:
    newest_job_id: int
    last_moved_at: datetime  # of any job
    last_day: date
    schedule: Schedule
    unused: tuple[UnusedCbct, ...]
    problem: str = ""  # why it cannot be summed
    plans: Mapping[str, PlanInputs] = field(default_factory=dict)
    days: Mapping[int, DayInputs] = field(default_factory=dict)  # by job

    @property
    def assumptions(self) -> tuple[str, ...]:
        unused = (f"The CBCT of {each.day} (job {each.job_id}) is not used. {each.why}" for each in self.unused)
        return (*self.schedule.assumptions, *unused)

    @property
    def sum_basis(self) -> str:
        fractions = [(each.plan_uid, each.job_id, each.share) for each in self.schedule.fractions]
        return hash_of(fractions, [plan.basis for plan in self.plans.values()], self.days, self.problem)

    def figures_basis(self, config: Config) -> str:
        return hash_of(self.sum_basis, self.schedule, self.assumptions, config.goals, config.structures)


def course_inputs(session: Session, course: StoredCourse, config: Config) -> CourseInputs:
    jobs = {job.id: job for job in shown_jobs(session, Series.patient_id == course.patient_id)}
    doses = doses_of(session, jobs.keys())
    objects = objects_of(session, jobs[max(jobs)].cbct, config)
    newest_ct = _cts(session, [job for job in jobs.values() if job.in_planning_system][-1:])
    whys = {job.id: _why_unused(job, doses.get(job.id), _cts(session, [job]) or newest_ct) for job in jobs.values()}
    cbcts = [
        Cbct(job.id, scanned_at(job.cbct), _plan_uid(job, doses.get(job.id)), has_dose=not whys[job.id])
        for job in jobs.values()
        if whys[job.id] != OTHER_PERSON
    ]
    schedule = schedule_of(cbcts, _records(session, course.patient_id, objects), course.correction)
    days = {job.id: scanned_at(job.cbct).date() for job in jobs.values()}
    first_day = min((each.at.date() for each in schedule.cbcts), default=date.min)
    unused = tuple(UnusedCbct(job, days[job], why) for job, why in whys.items() if why and days[job] >= first_day)
    last_day = max([*days.values(), *(each.at.date() for each in schedule.fractions)])
    inputs = CourseInputs(max(jobs), max(job.state_since for job in jobs.values()), last_day, schedule, unused)
    used = [jobs[job_id] for job_id in dict.fromkeys(each.job_id for each in schedule.fractions) if job_id]
    if not used:
        why = f" Job {unused[-1].job_id}: {unused[-1].why}" if unused else ""
        return replace(inputs, problem=f"No fraction of this course has a dose of the day in Gy.{why}")
    try:
        uids = dict.fromkeys(each.plan_uid for each in schedule.fractions)
        plans = {uid: _plan(session, objects, uid, [j for j in used if doses[j.id].plan_uid == uid]) for uid in uids}
        _require_one_person([*(job.cbct.header for job in used if not job.approved_by), *_cts(session, used)])
    except Refused as error:
        return replace(inputs, problem=str(error))
    return replace(inputs, plans=plans, days={job.id: _day(job, doses[job.id]) for job in used})


def _why_unused(job: Job, dose: DailyDose | None, planning_ct: Sequence[Header]) -> str:
    if not job.in_planning_system:
        scans = job.cbct.header, *planning_ct
        if not job.approved_by and set(conflicts(each.identity for each in scans)) - {"patient position"}:
            return OTHER_PERSON
        return f"It is {'cancelled or rejected' if job.state is State.CANCELLED else job.state}."
    if job.flag:
        return "It is flagged, since later objects put its inputs in doubt."
    if dose is None or dose.state in (DoseState.QUEUED, DoseState.RUNNING):
        return "Its dose of the day has not been computed."
    return "" if dose.rtdose else dose.reason or "Its dose of the day is not in Gy. Send the plan's RTDOSE."


def _cts(session: Session, jobs: Sequence[Job]) -> list[Header]:
    return list(session.scalars(select(Series.header).where(Series.id.in_({job.planning_id or 0 for job in jobs}))))


def _plan_uid(job: Job, dose: DailyDose | None) -> str:
    if dose and dose.state is DoseState.DONE and dose.plan_uid:
        return dose.plan_uid
    paired = job.inputs.pairing.plan.uid if job.inputs and job.inputs.pairing and not job.flag else ""
    return "" if job.state is State.CANCELLED else paired or min(job.cbct.header.plan_uids, default="")


def _records(session: Session, patient_id: str, objects: PatientObjects) -> list[Header]:
    """Those of treatments. A plan that is only for verification is given to a phantom, under the patient's ID."""
    untreated = {
        plan.sop_instance_uid for plan in objects.of_kind(Kind.RTPLAN) if plan.plan_intent in UNTREATED_INTENTS
    }
    theirs = select(Instance.header).where(Instance.patient_id == patient_id, Instance.kind == Kind.RTRECORD)
    return [each for each in session.scalars(theirs) if each.acquired and each.plan_uids - untreated]


def _plan(session: Session, objects: PatientObjects, uid: str, jobs: Sequence[Job]) -> PlanInputs:
    """`jobs` have doses of the day on this plan, and so have settled its CT and whose it is."""
    plan = objects.companion(uid)
    structure_set = structure_set_for_dose(objects, plan) if plan else None
    if not (plan and structure_set):
        raise Refused("A plan of this course, or its structure set, has not come. Send both, and the plan's RTDOSE.")
    used = {header.series_uid for header in _cts(session, jobs)}
    cts = [ct for ct in objects.cts if ct.uid in used] or objects.fitting(drawn_on(structure_set))
    if len(cts) != 1:
        raise Refused(f"The node has {len(cts)} CTs that the plan {plan.label} may be on, and needs just one.")
    files = [image.path for image in images_of(session, series_with_uid(session, cts[0].uid))]
    inputs = plan_inputs(session, objects, uid, structure_set.sop_instance_uid, cts[0], files, bool(jobs))
    if not inputs.doses:
        raise Refused(f"The dose of the plan {plan.label} has not come. Send its RTDOSE.")
    return inputs


def _require_one_person(scans: Sequence[Header]) -> None:
    if differing := TELLS_PEOPLE_APART.intersection(conflicts(each.identity for each in scans)):
        raise Refused(f"The scans under this PatientID differ in {' and '.join(sorted(differing))}, so none is summed.")


def _day(job: Job, dose: DailyDose) -> DayInputs:
    assert dose.rtdose and dose.gy and job.result
    notes = [job.result.position_note] if job.result.position_note else []
    return DayInputs(dose.rtdose.folder, replace(dose.gy, notes=tuple(notes)), not job.result.commissioned)
