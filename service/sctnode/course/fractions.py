"""A patient's fractions side by side, and whether their changes suggest a new plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, undefer

from sctnode.config import Config
from sctnode.config.web import Replanning
from sctnode.course.dose_views import DoseView, dose_views
from sctnode.db.states import State
from sctnode.db.tables import Instance, Job, Series
from sctnode.dicom.headers import Kind
from sctnode.imaging.findings import BODY_VOLUME, BODY_VOLUME_CHANGE, LARGEST_PATH_CHANGE, Finding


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
    body_volume_cc: float | None  # inside the field of view
    body_volume_change_percent: float | None
    path_change_mm: float | None  # water-equivalent; the largest of any target and gantry angle
    path_to: str | None
    in_doubt: bool  # a check was not passed and nobody has approved it, so its figures suggest nothing yet
    replanning: tuple[str, ...]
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


def course_of(session: Session, job: Job, config: Config) -> Course:
    """The course of the job's patient. An empty PatientID matches no other CBCT, and nor does one of another issuer."""
    patient_id, issuer = job.cbct.patient_id, job.cbct.header.identity.issuer
    same = Series.patient_id == patient_id if patient_id else Series.id == job.cbct_id
    versions = select(Job).join(Job.cbct).options(contains_eager(Job.cbct), undefer(Job.inputs))
    versions = versions.where(same, Job.in_planning_system | ~Job.superseded).order_by(Job.in_planning_system)
    # A CBCT is shown by the version that the planning system holds, or else by its newest.
    shown = {each.cbct_id: each for each in session.scalars(versions)}
    jobs = [each for each in shown.values() if not issuer or each.cbct.header.identity.issuer in ("", issuer)]
    jobs.sort(key=lambda each: (_scanned(each.cbct), each.id))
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
    )


def replanning_reasons(job: Job, thresholds: Replanning) -> tuple[str, ...]:
    """The changes since planning that pass the thresholds.

    They name no patient and no structure, so an alert may quote them.
    """
    if _is_in_doubt(job):
        return ()
    checks = _trusted_checks(job)
    volume, path = _value(checks, BODY_VOLUME_CHANGE), _largest_path_change(checks)
    changes = (
        ("The body's volume", volume, thresholds.body_volume_percent, "%"),
        ("The water-equivalent path length (WEPL)", path.value if path else None, thresholds.path_length_mm, " mm"),
    )
    return tuple(
        f"{what} has changed by {change:+.1f}{unit} since planning; the threshold is {threshold:g}{unit}."
        for what, change, threshold, unit in changes
        if change is not None and abs(change) > threshold
    )


def _fraction(
    number: int, job: Job, dose: DoseView | None, plan_labels: Mapping[str, str], thresholds: Replanning
) -> Fraction:
    checks = _trusted_checks(job)
    path = _largest_path_change(checks)
    return Fraction(
        number=number,
        job_id=job.id,
        state=job.state,
        scanned=_scanned(job.cbct),
        source=job.cbct.source,
        patient_name=job.cbct.header.identity.name,
        planning_ct=job.planning_id,
        plan=plan_labels.get(job.inputs.pairing.plan.uid) if job.inputs and job.inputs.pairing else None,
        in_planning_system=job.in_planning_system,
        flagged=job.flag is not None,
        body_volume_cc=_value(checks, BODY_VOLUME),
        body_volume_change_percent=_value(checks, BODY_VOLUME_CHANGE),
        path_change_mm=path.value if path else None,
        path_to=path.check.rpartition(":")[0] if path else None,
        in_doubt=_is_in_doubt(job),
        replanning=replanning_reasons(job, thresholds),
        dose=dose,
    )


def _is_in_doubt(job: Job) -> bool:
    return bool(job.result and job.result.hold_reasons and not job.approved_by)


def _trusted_checks(job: Job) -> Sequence[Finding]:
    return job.result.checks if job.result and job.counts else ()


def _value(checks: Sequence[Finding], name: str) -> float | None:
    return next((finding.value for finding in checks if finding.check == name), None)


def _largest_path_change(checks: Sequence[Finding]) -> Finding | None:
    paths = [finding for finding in checks if finding.check.endswith(LARGEST_PATH_CHANGE)]
    return max(paths, key=lambda finding: abs(finding.value or 0), default=None)


def _scanned(cbct: Series) -> datetime:
    return (cbct.header.acquired or cbct.last_image_at.astimezone()).replace(tzinfo=None)
