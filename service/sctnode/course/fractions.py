"""A patient's fractions side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.config.web import Replanning
from sctnode.course.anatomy_changes import AnatomyChanges, anatomy_exceeded, replanning_reasons
from sctnode.course.cbcts import ShownCbct, jobs_of_patient, scanned_at
from sctnode.course.dose_views import DoseView, dose_views
from sctnode.db.dose_tables import Correction, DoseState, StoredCourse, UnusedCbct
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job
from sctnode.dicom.headers import Kind
from sctnode.dose.course_records import CourseDose
from sctnode.dose.records import Exceeded

NOT_SUMMED, DISABLED = (
    "The dose role has not summed this course yet.",
    "The node computes no dose: `dose.enabled` is off.",
)


@dataclass(frozen=True)
class Fraction:
    """One CBCT. Changes are against its own planning CT."""

    number: int
    job_id: int
    state: State
    scanned: datetime  # by the scanner's clock
    source: str
    patient_name: str
    planning_ct: int | None
    plan: str | None  # its label
    in_planning_system: bool
    flagged: bool
    nonclinical: bool  # it counts, and no commissioning covers its synthetic CT
    body_volume_cc: float | None  # inside the field of view
    body_volume_change_percent: float | None
    path_change_mm: float | None  # water-equivalent; the largest of any target and gantry angle
    path_to: str | None
    in_doubt: bool  # a check was not passed and nobody has approved it, so its figures suggest nothing yet
    replanning: tuple[str, ...]
    exceeded: tuple[Exceeded, ...]  # the same as figures
    dose: DoseView | None


@dataclass(frozen=True)
class DoseThresholds:
    target_d95_drop_percent: float
    organ_mean_rise_percent: float
    organ_max_rise_percent: float


@dataclass(frozen=True)
class Course:
    patient_id: str
    thresholds: Replanning
    dose_thresholds: DoseThresholds
    fractions: tuple[Fraction, ...]
    dose: CourseDose | None  # of the patient's latest course
    dose_problem: str  # why there is none
    dose_is_current: bool  # nothing has come that it has yet to take in
    unused: tuple[UnusedCbct, ...]  # the CBCTs of that course that are not in it
    correction: Correction


def course_of(session: Session, job: Job, config: Config) -> Course:
    patient_id, jobs, stored = job.cbct.patient_id, jobs_of_patient(session, job), stored_course_of(session, job)
    doses, dose = dose_views(session, [each.id for each in jobs if each.counts]), config.dose
    plans = select(Instance.uid, Instance.header).where(Instance.patient_id == patient_id, Instance.kind == Kind.RTPLAN)
    labels = {uid: header.label for uid, header in session.execute(plans)}
    return Course(
        patient_id,
        config.replanning,
        DoseThresholds(dose.target_d95_drop_percent, dose.organ_mean_rise_percent, dose.organ_max_rise_percent),
        tuple(
            _fraction(number, each, doses.get(each.id), labels, config.replanning)
            for number, each in enumerate(jobs, 1)
        ),
        dose=stored.figures if stored else None,
        dose_problem=stored.problem if stored and stored.summed_at else NOT_SUMMED if dose.enabled else DISABLED,
        dose_is_current=stored is not None and is_current(stored, jobs, [each.state for each in doses.values()]),
        unused=stored.unused if stored else (),
        correction=stored.correction if stored else Correction(),
    )


def stored_course_of(session: Session, job: Job) -> StoredCourse | None:
    """None if the latest course under this PatientID is that of another issuer's patient."""
    course = session.get(StoredCourse, job.cbct.patient_id)
    issuers = {each.cbct.header.identity.issuer for each in (job, course.job if course else job)} - {""}
    return course if len(issuers) < 2 else None


def is_current(course: StoredCourse, jobs: Iterable[Job | ShownCbct], doses: Iterable[DoseState]) -> bool:
    """The dose role notices a change only between two calculations, and not at all while it is down."""
    computing = any(state in (DoseState.QUEUED, DoseState.RUNNING) for state in doses)
    moved = any(course.seen_at is None or job.state_since > course.seen_at for job in jobs)
    return course.changes == course.changes_summed and not (computing or moved)


def _fraction(
    number: int, job: Job, dose: DoseView | None, plan_labels: Mapping[str, str], thresholds: Replanning
) -> Fraction:
    changes = AnatomyChanges.of(job)
    return Fraction(
        number=number,
        job_id=job.id,
        state=job.state,
        scanned=scanned_at(job.cbct),
        source=job.cbct.source,
        patient_name=job.cbct.header.identity.name,
        planning_ct=job.planning_id,
        plan=plan_labels.get(job.inputs.pairing.plan.uid) if job.inputs and job.inputs.pairing else None,
        in_planning_system=job.in_planning_system,
        flagged=job.flag is not None,
        nonclinical=bool(job.counts and job.result and not job.result.commissioned),
        body_volume_cc=changes.body_volume_cc,
        body_volume_change_percent=changes.body_volume_percent,
        path_change_mm=changes.path_mm,
        path_to=changes.path_to,
        in_doubt=changes.in_doubt,
        replanning=replanning_reasons(job, thresholds),
        exceeded=anatomy_exceeded(job, thresholds),
        dose=dose,
    )
