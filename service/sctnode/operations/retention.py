"""Removing patients whose treatment is over: by age, and sooner when the disk fills."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, case, func, or_, select
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.accounts.audit import NODE
from sctnode.config import Config
from sctnode.data_dir import RECEIVED
from sctnode.db.database import Database
from sctnode.db.dose_tables import DailyDose, DoseState
from sctnode.db.states import State
from sctnode.db.tables import FLAGGED, Instance, Job
from sctnode.db.uptime import aged
from sctnode.operations.removal import Owner, data_of, discard_files, keeping_files, remove_path, remove_rows, strays
from sctnode.store.disk import disk_of

log = logging.getLogger(__name__)

# A held or failed job is open too: it waits for a person.
OPEN_STATES = frozenset(State) - {State.DELIVERED, State.CANCELLED}


def apply_retention(database: Database, config: Config, now: datetime) -> None:
    with keeping_files(config.data_dir):
        discard_files(database, config.data_dir)  # of a removal that was cut short
        if keep_days := config.retention.keep_days:
            with database.reading() as session:
                before = aged(session, timedelta(days=keep_days), now)
                due = removable(session, before)
            for owner in due:
                _remove(database, config, owner, before, "removed for its age", now)
            # Only now: to a new, empty database, every file would be a stray.
            if due:
                _remove_strays(database, config.data_dir, before)
        if _lacks_room(config):
            with database.reading() as session:
                before = aged(session, timedelta(days=config.retention.treatment_days), now)
                due = removable(session, before)
            while due and _lacks_room(config):
                _remove(database, config, due.pop(0), before, "removed to free the disk", now)


def removable(session: Session, before: datetime) -> list[Owner]:
    """The patients who have been idle since then, and whom no open job needs. The longest idle comes first."""
    series_uid = case((Instance.patient_id == "", Instance.series_uid), else_="")
    objects = select(Instance.patient_id, series_uid.label("series_uid"), Instance.received_at).subquery()
    whose = objects.c.patient_id, objects.c.series_uid
    quiet = select(*whose).group_by(*whose).having(func.max(objects.c.received_at) < before)
    owners, needed = [Owner(*row) for row in session.execute(quiet)], _needed_paths(session)
    idle = {owner: since for owner in owners if (since := _idle_since(session, owner, needed)) and since < before}
    return sorted(idle, key=idle.__getitem__)


def _idle_since(session: Session, owner: Owner, needed: set[str]) -> datetime | None:
    """When something last came or was done for the patient. None while a job or a dose of the day is open."""
    doses = select(DailyDose.job_id).where(DailyDose.state.in_((DoseState.QUEUED, DoseState.RUNNING)))
    if session.scalar(
        select(Job.id).where(owner.jobs, or_(Job.state.in_(OPEN_STATES), FLAGGED, Job.id.in_(doses))).limit(1)
    ):
        return None
    if needed.intersection(data_of(session, owner).paths):
        return None
    last_object = session.scalar(select(func.max(Instance.received_at)).where(owner.instances))
    last_job = session.scalar(select(func.max(Job.state_since)).where(owner.jobs))
    return max(filter(None, (last_object, last_job)), default=None)


def _needed_paths(session: Session, *only: ColumnElement[bool]) -> set[str]:
    """The inputs of open jobs.

    A job can have an object under another PatientID among them, and must go on being refused for it.
    """
    inputs = session.scalars(select(Job.inputs).where(Job.state.in_(OPEN_STATES), *only))
    return {path for each in inputs if each for path in each.files}


def _lacks_room(config: Config) -> bool:
    return disk_of(config).free_bytes < (config.retention.free_gb or 0) * 10**9


def _remove(database: Database, config: Config, owner: Owner, before: datetime, action: str, now: datetime) -> None:
    with database.writing() as session:
        # Again, now that nothing can come in between.
        since = _idle_since(session, owner, _needed_paths(session, Job.state_since >= now))
        if since is None or since >= before:
            return
        held = remove_rows(session, owner)
        audit.record(session, NODE, action, now, patient_id=owner.patient_id, detail=str(held))
    discard_files(database, config.data_dir)
    log.info("A patient's data was %s. %s", action, held)


def _remove_strays(database: Database, data_dir: Path, before: datetime) -> None:
    days = [day for day in (data_dir / RECEIVED).glob("*/") if day.name < before.date().isoformat()]
    with database.reading() as session:
        found = strays(session, data_dir, days)
    for path in found:
        with suppress(FileNotFoundError):  # a worker's staging folder
            if path.stat().st_mtime < before.timestamp():
                remove_path(path)
    for day in days:
        with suppress(OSError):  # it is not empty
            day.rmdir()
