"""How a person steers a job: its planning CT, its alignment, and the end of a wait.

Each takes a writing session, and returns the job that goes on, which is a new version if this one has a series.
"""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.config import Config
from sctnode.db.queries import planning_cts_of
from sctnode.db.states import State
from sctnode.db.tables import Job, Series
from sctnode.dicom.resolver import AlignmentChoice
from sctnode.dicom.shifts import Shifts
from sctnode.errors import NotAllowed
from sctnode.jobs.actions import Action, ready_for
from sctnode.jobs.alignments import BONE, alignment_options, setup_of
from sctnode.jobs.flags import accept
from sctnode.jobs.lifecycle import next_version
from sctnode.jobs.pairing import objects_of, pairing_of
from sctnode.jobs.reconciling import reconcile
from sctnode.reasons import untagged

MAX_SHIFT_MM, MAX_ROTATION_DEG = 3000, 180  # two frames of reference can lie metres apart


def choose_planning_ct(
    session: Session, job_id: int, config: Config, now: datetime, actor: str, *, series_id: int
) -> Job:
    """For a flagged job, choosing the CT that it was made with confirms that, and lowers the flag."""
    job = ready_for(Action.CHOOSE, session, job_id, config, now)
    objects = objects_of(session, job.cbct, config)
    chosen = next((series for series in planning_cts_of(session, job.cbct) if series.id == series_id), None)
    if chosen is None or objects.ct(chosen.uid) not in objects.candidates:
        raise NotAllowed(
            f"{series_id} is not a planning CT of this patient. Choose one from the inputs of job {job.id}."
        )
    if job.series_uid is None or series_id != job.planning_id:
        job = _steered(session, job, "chose a planning CT", chosen.title, now, actor)
        job.chosen_planning_id = series_id
    elif job.flag:
        audit.record(session, actor, "confirmed the planning CT", now, job, detail=chosen.title)
        job.chosen_planning_id = series_id
        accept(job, pairing_of(session, job, objects))
    else:
        raise NotAllowed(f"Job {job.id} was already converted with that planning CT.")
    reconcile(session, job, config, now, actor)
    return job


def choose_alignment(
    session: Session,
    job_id: int,
    config: Config,
    now: datetime,
    actor: str,
    *,
    alignment: str = "",
    shifts: Sequence[float] = (),
) -> Job:
    """`alignment` is the key of one of the job's options. `shifts` are the six fields of `Shifts`, in its place."""
    job = ready_for(Action.ALIGN, session, job_id, config, now)
    if bool(alignment) == bool(shifts):
        raise NotAllowed(f"Give either a REG's UID or `{BONE}`, or else six shifts.")
    objects = objects_of(session, job.cbct, config)
    ct = objects.ct(session.get_one(Series, job.planning_id).uid)
    if ct is None:
        raise NotAllowed(f"The planning CT of job {job.id} has turned out to be a CBCT. Choose another first.")
    setup = setup_of(session, job, objects, ct)
    if shifts:
        typed = _checked(shifts)
        choice = AlignmentChoice(ct.uid, cbct_to_planning=tuple(setup.cbct_to_planning(typed).ravel().tolist()))
        words = f"Typed shifts: {typed}, {setup.description}"
    else:
        options = {option.key: option for option in alignment_options(session, job, objects, ct, setup)}
        if alignment not in options:
            raise NotAllowed(f"That is no rigid REG of this CBCT. Choose one from the inputs of job {job.id}.")
        choice, words = AlignmentChoice(ct.uid, "" if alignment == BONE else alignment), options[alignment].title
    job = _steered(session, job, "chose the alignment", words, now, actor)
    job.chosen_alignment = choice
    reconcile(session, job, config, now, actor)
    return job


def end_waits(session: Session, job_id: int, config: Config, now: datetime, actor: str) -> Job:
    """Convert with what has come. Slices that are still streaming in are waited for."""
    job = ready_for(Action.PROCEED, session, job_id, config, now)
    audit.record(session, actor, "ended the wait", now, job, detail="Convert with what has come")
    job.waits_ended = True
    reconcile(session, job, config, now, actor)
    if job.state in (State.HELD, State.FAILED):
        raise NotAllowed(f"Job {job.id} cannot be converted with what has come. {untagged(job.reason)}")
    return job


def _steered(session: Session, job: Job, deed: str, detail: str, now: datetime, actor: str) -> Job:
    """The job that takes the choice. If it is a new version, the timelines of both name the choice."""
    audit.record(session, actor, deed, now, job, detail=detail)
    if job.series_uid is not None:
        job = next_version(session, job, now, actor)
        audit.record(session, actor, deed, now, job, detail=detail)
    return job


def _checked(shifts: Sequence[float]) -> Shifts:
    limits = [MAX_SHIFT_MM] * 3 + [MAX_ROTATION_DEG] * 3
    if len(shifts) != len(limits) or not all(abs(value) <= limit for value, limit in zip(shifts, limits, strict=True)):
        raise NotAllowed(
            f"Give six shifts: left, posterior and superior within {MAX_SHIFT_MM} mm, "
            f"then pitch, yaw and roll within {MAX_ROTATION_DEG} degrees."
        )
    return Shifts(*shifts)
