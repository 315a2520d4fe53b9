"""What a person should hear of. No text here quotes a job's reason or a structure's name, which can quote a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.clock import after, in_words
from sctnode.config import Config
from sctnode.course.anatomy_changes import replanning_reasons
from sctnode.course.concerns import decision_answering
from sctnode.course.weekly_review import review_of
from sctnode.db.dose_tables import DailyDose, DoseDelivery, DoseState, StoredCourse
from sctnode.db.states import NEEDS_A_PERSON, UNDER_WAY, Burst, State
from sctnode.db.tables import AWAITS_PLANNING_CT, FLAGGED, Job, Series
from sctnode.jobs.broker import Queue
from sctnode.jobs.contacts import ARCHIVE, DESTINATION, contacts
from sctnode.method import METHOD_VERSION
from sctnode.operations.precautions import lack_of_backup, last_backup
from sctnode.operations.processes import live_processes, missing_roles, storage_problems
from sctnode.qa.concerns import drifts, overdue_phantom_scans, phantom_failures
from sctnode.registry.model_coverage import failed_self_tests, reviews_due
from sctnode.registry.models import lapses_in_service, list_models
from sctnode.store.disk import disk_of
from sctnode.workers.presence import dead_workers, live_workers


class AlertKind(StrEnum):
    """What an alert is about. Each kind has its entry in the runbook."""

    HELD = "held"
    FAILED = "failed"
    FLAGGED = "flagged"
    STUCK = "stuck"
    NO_PLANNING_CT = "no_planning_ct"
    BURST = "burst"
    NO_ROLE = "no_role"
    NO_STORAGE = "no_storage"
    NO_BACKUP = "no_backup"
    DEAD_WORKER = "dead_worker"
    NO_WORKER = "no_worker"
    UNREACHABLE = "unreachable"
    LOW_DISK = "low_disk"
    NO_DATABASE = "no_database"
    METHOD_CHANGED = "method_changed"
    SELF_TEST_FAILED = "self_test_failed"
    REVIEW_DUE = "review_due"
    REPLANNING = "replanning"
    DOSE = "dose"
    DOSE_FAILED = "dose_failed"
    DRIFT = "drift"
    PHANTOM = "phantom"
    PHANTOM_DUE = "phantom_due"
    TEST = "test"


# These are told once for a job. Any other is forgotten when it ends, and told anew if it comes back.
FINDINGS = (AlertKind.REPLANNING, AlertKind.DOSE)
# How long a condition lasts before it is told. A restarted worker must load its model, and a peer may be rebooting.
PATIENCE_S, NO_WORKER_PATIENCE_S, UNREACHABLE_PATIENCE_S = 60, 180, 900
PLANNING_CT_PATIENCE_S = 300  # it may be next in the same export


@dataclass(frozen=True)
class Alert:
    kind: AlertKind
    about: str  # what tells it from the others of its kind
    text: str
    job_id: int | None = None
    patience_s: float = 0  # it is told only once it has lasted this long, so that a restart alarms nobody

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.about}"


def current_alerts(session: Session, config: Config, findings_since: datetime, now: datetime) -> list[Alert]:
    return [
        *_of_jobs(session, config, now),
        *_of_workers(session, now),
        *_of_processes(session, config, now),
        *_of_backups(session, config, now),
        *_of_peers(session, config),
        *_of_the_disk(config),
        *_of_models(session, now),
        *(Alert(AlertKind.DRIFT, *each) for each in drifts(session).items()),
        *(Alert(AlertKind.PHANTOM, *each) for each in phantom_failures(session).items()),
        *(Alert(AlertKind.PHANTOM_DUE, *each) for each in overdue_phantom_scans(session, config, now).items()),
        *_of_replanning(session, config, findings_since),
        *_of_doses(session, config, findings_since),
        *_of_courses(session, config, findings_since),
    ]


def _of_jobs(session: Session, config: Config, now: datetime) -> Iterator[Alert]:
    stuck = Job.state.in_(UNDER_WAY) & ~AWAITS_PLANNING_CT & (Job.state_since < after(now, -config.alerts.stuck_s))
    jobs = select(Job.id, Job.state, Job.state_since, Job.series_uid, Series.source).join(Job.cbct).order_by(Job.id)
    for job_id, _, _, _, source in session.execute(jobs.where(AWAITS_PLANNING_CT)):
        text = f"Job {job_id} from {source} waits for somebody to send its planning CT."
        yield Alert(AlertKind.NO_PLANNING_CT, str(job_id), text, job_id, patience_s=PLANNING_CT_PATIENCE_S)
    in_burst = (Job.state == State.HELD) & (Job.burst == Burst.WAITING)
    if first := session.scalar(jobs.where(in_burst).limit(1)):
        text = "Many old CBCTs have come at once, and wait to be converted or cancelled."
        yield Alert(AlertKind.BURST, "old CBCTs", text, first)
    singly = jobs.where(Job.state.in_(NEEDS_A_PERSON) | stuck, in_burst.is_not(True))
    for job_id, state, since, series_uid, source in session.execute(singly):
        if state is State.HELD:
            kind, what = AlertKind.HELD, "is held for review" if series_uid else "is held, and has not been converted"
        elif state is State.FAILED:
            kind, what = AlertKind.FAILED, "has failed"
        else:
            kind, what = AlertKind.STUCK, f"has been {state} for over {in_words(config.alerts.stuck_s)}"
        yield Alert(kind, f"{job_id}:{since.isoformat()}", f"Job {job_id} from {source} {what}.", job_id)
    for job_id, source in session.execute(select(Job.id, Series.source).join(Job.cbct).where(FLAGGED).order_by(Job.id)):
        text = f"Job {job_id} from {source} was delivered, and objects that came since have put it in doubt."
        yield Alert(AlertKind.FLAGGED, str(job_id), text, job_id, patience_s=60)  # the rest of an export may lift it


def _of_workers(session: Session, now: datetime) -> Iterator[Alert]:
    for worker in dead_workers(session, now):
        text = f"The worker {worker.name} has stopped reporting, and none has started in its place."
        yield Alert(AlertKind.DEAD_WORKER, worker.name, text, patience_s=PATIENCE_S)
    for queue in sorted(set(Queue) - {worker.queue for worker in live_workers(session, now)}):
        yield Alert(AlertKind.NO_WORKER, queue, f"No worker is running to {queue}.", patience_s=NO_WORKER_PATIENCE_S)


def _of_processes(session: Session, config: Config, now: datetime) -> Iterator[Alert]:
    processes = live_processes(session, now)
    for role, text in missing_roles(processes, config).items():
        yield Alert(AlertKind.NO_ROLE, role, text, patience_s=NO_WORKER_PATIENCE_S)
    for host, text in storage_problems(processes).items():
        yield Alert(AlertKind.NO_STORAGE, host, text)


def _of_backups(session: Session, config: Config, now: datetime) -> Iterator[Alert]:
    """Only of backups that have stopped. That none was ever made is for the status page to say."""
    if last_backup(session) and (text := lack_of_backup(session, config, now)):
        yield Alert(AlertKind.NO_BACKUP, "data_dir", text)


def _of_peers(session: Session, config: Config) -> Iterator[Alert]:
    """Alerts for failing peers that are tried regularly. Another peer's last failure may be long over."""
    watched = {
        DESTINATION: [to.name for to in config.destinations if to.echo_s],
        ARCHIVE: [archive.name for archive in config.archives if archive.poll_s],
    }
    for role, names in watched.items():
        for name, contact in contacts(session, role).items():
            if contact.problem and name in names:
                yield Alert(
                    AlertKind.UNREACHABLE,
                    f"{role}:{name}",
                    f"The {role} {name} keeps failing.",
                    patience_s=UNREACHABLE_PATIENCE_S,
                )


def _of_the_disk(config: Config) -> Iterator[Alert]:
    if (disk := disk_of(config)).low:
        text = f"The disk is nearly full, with {disk.free_bytes / 1e9:.1f} GB free. CBCTs will be refused."
        yield Alert(AlertKind.LOW_DISK, "data_dir", text, patience_s=PATIENCE_S)


def _of_models(session: Session, now: datetime) -> Iterator[Alert]:
    for sha256, text in lapses_in_service(session, (each.model_hash for each in live_workers(session, now))).items():
        yield Alert(AlertKind.METHOD_CHANGED, f"{sha256}:{METHOD_VERSION}", text)
    for model in list_models(session):
        yield from (Alert(AlertKind.SELF_TEST_FAILED, each.about, each.text) for each in failed_self_tests(model))
        yield from (Alert(AlertKind.REVIEW_DUE, each.about, each.text) for each in reviews_due(model, now))


def _of_replanning(session: Session, config: Config, since: datetime) -> Iterator[Alert]:
    changed = Job.state.in_((State.HELD, State.SENDING, State.DELIVERED, State.FAILED)), Job.state_since > since
    for job in session.scalars(select(Job).where(*changed).execution_options(yield_per=100)):
        reasons = replanning_reasons(job, config.replanning)
        if reasons and not decision_answering(session, job, config.replanning):
            yield Alert(
                AlertKind.REPLANNING, str(job.id), f"Job {job.id} is marked for replanning. {' '.join(reasons)}", job.id
            )


def _of_doses(session: Session, config: Config, since: datetime) -> Iterator[Alert]:
    doses = select(DailyDose.job_id, DailyDose.state_since, DailyDose.alerts).join(Job).where(Job.in_planning_system)
    for job_id, at, past in session.execute(
        doses.where(DailyDose.state == DoseState.DONE, DailyDose.state_since > since)
    ):
        if past and not decision_answering(session, session.get_one(Job, job_id), config.replanning):
            text = f"Job {job_id}: the dose of the day is past {len(past)} of the site's thresholds."
            yield Alert(AlertKind.DOSE, f"{job_id}:{at.isoformat()}", text, job_id)
    for job_id, at, _ in session.execute(doses.where(DailyDose.state == DoseState.FAILED)):
        yield Alert(
            AlertKind.DOSE_FAILED,
            f"{job_id}:{at.isoformat()}",
            f"Job {job_id}: the dose of the day has failed.",
            job_id,
        )
    for delivery in session.scalars(select(DoseDelivery).where(DoseDelivery.due_at.is_(None))):
        text = f"Job {delivery.job_id}: a dose could not be sent to {delivery.destination}."
        yield Alert(AlertKind.DOSE_FAILED, f"{delivery.job_id}:{delivery.destination}", text, delivery.job_id)


def _of_courses(session: Session, config: Config, since: datetime) -> Iterator[Alert]:
    """Told with the fraction from which a goal is missed, and again only if it is worse than at a decision."""
    for course in session.scalars(select(StoredCourse).where(StoredCourse.summed_at > since, StoredCourse.worry > 0)):
        review = review_of(session, course.job, config)
        if (headline := course.headline) and any(each.kind == "goal" for each in review.unanswered):
            first_job = session.scalar(select(func.min(Job.id)).join(Job.cbct).filter_by(patient_id=course.patient_id))
            newest = max(goal.since_fraction or 0 for goal in headline.goals)
            text = (
                f"Job {course.job_id} is marked for replanning. As of fraction {headline.given}, the course will miss "
                f"{len(headline.goals)} of its goals."
            )
            decided = review.decision.at.isoformat() if review.decision else ""
            yield Alert(AlertKind.REPLANNING, f"goals:{first_job}:{newest}:{decided}", text, course.job_id)
