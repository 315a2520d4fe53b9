"""Whether a CBCT can be converted with what has come, and if not, what it waits for and how long."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy.orm import Session, object_session

from sctnode.clock import in_words, is_future
from sctnode.config import Config
from sctnode.db.queries import companions_of, headers, series_with_uid
from sctnode.db.records import Inputs
from sctnode.db.states import Burst, State
from sctnode.db.tables import Job, Series
from sctnode.db.uptime import deadline
from sctnode.dicom.resolver import Answer, Pairing
from sctnode.jobs.arrival import seems_whole_at, source_of
from sctnode.jobs.own_output import file_own_output
from sctnode.jobs.pairing import objects_of, pairing_of
from sctnode.jobs.received_scans import ReceivedScan, fingerprint_of, inputs_of, received_scan
from sctnode.jobs.scanner_rules import cbct_doubt, pairing_doubt
from sctnode.reasons import ReasonCode

REG_WAIT_S = 600
FEWEST_FOR_A_HEAD_START = 10  # slices
CHOOSE = "Choose one from the job's inputs."
IN_A_BURST = "It is an old CBCT, and many have come at once. Convert them all, or cancel them all."


@dataclass(frozen=True)
class Verdict:
    """The state that the data calls for. It is QUEUED, with `inputs`, once nothing stands in the way."""

    state: State
    reason: str
    until: datetime | None
    fingerprint: str
    pairing: Pairing
    planning_id: int | None
    inputs: Inputs | None
    awaits_planning_ct: bool = False


@dataclass(frozen=True)
class _Obstacle:
    state: State
    reason: str
    until: datetime | None = None
    awaits_planning_ct: bool = False


def assess(session: Session, job: Job, config: Config, now: datetime) -> Verdict:
    companions = companions_of(session, job.cbct)
    if file_own_output(session, job.cbct, headers(companions), config):
        companions = companions_of(session, job.cbct)
    pairing = pairing_of(session, job, objects_of(session, job.cbct, config, companions))
    cbct, doubt = received_scan(session, "CBCT", job.cbct, companions, config, now), cbct_doubt(job.cbct)
    if pairing.obstacle:
        stop = _cbct_obstacle(job, cbct, pairing, config, now) or _archive_wait(job, config, now)
        stop = stop or _pairing_obstacle(job, pairing.obstacle, config, now)
        reason = f"{stop.reason} {doubt}" if doubt else stop.reason
        fingerprint = fingerprint_of([cbct], pairing)
        return Verdict(stop.state, reason, stop.until, fingerprint, pairing, None, None, stop.awaits_planning_ct)
    series = {what: series_with_uid(session, uid) for uid, what in pairing.ct_names.items()}
    cts = [received_scan(session, what, each, companions, config, now) for what, each in series.items()]
    scans, planning, named = [cbct, *cts], cts[0], pairing.planning_ct.named
    fingerprint = fingerprint_of(scans, pairing)

    def obstacle_at(moment: datetime) -> _Obstacle | None:
        found = _cbct_obstacle(job, cbct, pairing, config, moment)
        if not (named and pairing.structure_set.uid and planning.found.confirmed):
            # An archive may know of a replan, or have the structures.
            found = found or _archive_wait(job, config, moment)
        for ct in cts:
            found = found or _planning_obstacle(job, ct, config, moment)
        return found or (None if named else _silent_archive(job, "Nothing names the planning CT.", config))

    obstacle, (start_at, settled_at) = obstacle_at(now), _head_start(scans, now)
    if obstacle and obstacle.until and not obstacle_at(settled_at):
        obstacle = replace(obstacle, until=min(obstacle.until, start_at)) if now < start_at else None
    if obstacle:
        return Verdict(obstacle.state, obstacle.reason, obstacle.until, fingerprint, pairing, planning.series.id, None)
    doubts = doubt, None if named else pairing_doubt(session, job.cbct, planning.series, config)
    inputs = inputs_of(scans, pairing, companions, doubts)
    inputs = replace(inputs, settles_at=settled_at) if settled_at > now else inputs
    return Verdict(State.QUEUED, "", None, fingerprint, pairing, planning.series.id, inputs)


def _head_start(scans: Sequence[ReceivedScan], now: datetime) -> tuple[datetime, datetime]:
    """When the work may start, and when the quiet period ends. Both are now, where there is no head start to gain."""
    quiet = [scan for scan in scans if now < scan.settles_at and not scan.found.confirmed]
    if not quiet or any(scan.broke_off or scan.found.received < FEWEST_FOR_A_HEAD_START for scan in quiet):
        return now, now
    start_at = max(seems_whole_at(scan.series, scan.images, scan.settles_at) for scan in quiet)
    return start_at, max(scan.settles_at for scan in quiet)


def _cbct_obstacle(job: Job, cbct: ReceivedScan, pairing: Pairing, config: Config, now: datetime) -> _Obstacle | None:
    if job.burst is Burst.WAITING:
        return _Obstacle(State.HELD, ReasonCode.BURST_OF_OLD_CBCTS.tag(IN_A_BURST))
    if arriving := _arriving(job, cbct, State.RECEIVING, config, now):
        return arriving
    if problem := cbct.found.problem(cbct.what) or cbct.shortfall:
        reason = f"{problem} Export it again from the linac; the job then goes on by itself."
        return _Obstacle(State.FAILED, ReasonCode.SERIES_INCOMPLETE.tag(reason))
    since, wait_s = cbct.series.last_image_at, _reg_wait_s(cbct.series, config)
    if pairing.reg.may_come and cbct.series.patient_id and (until := _wait_end(job, since, wait_s, now)):
        return _Obstacle(State.WAITING, f"Waiting up to {in_words(wait_s)} for the REG of the online match.", until)
    return None


def _wait_end(job: Job, since: datetime, limit_s: float, now: datetime) -> datetime | None:
    """The end of a wait that began then, or None if it is over."""
    if job.waits_ended or is_future(since, now):
        return None
    session = object_session(job)
    assert session is not None
    until = deadline(session, since, limit_s, now)
    return until if now < until else None


def _reg_wait_s(cbct: Series, config: Config) -> float:
    configured = source_of(cbct, config).reg_wait_s
    if configured is not None:
        return configured
    # Elekta keeps its match in a private object.
    return 0 if "elekta" in f"{cbct.header.manufacturer} {cbct.header.model_name}".lower() else REG_WAIT_S


def _pairing_obstacle(job: Job, missing: Answer, config: Config, now: datetime) -> _Obstacle:
    assert missing.code is not None
    if not missing.may_come:
        choosing = missing.code in (ReasonCode.AMBIGUOUS_PLANNING_CT, ReasonCode.NO_RECENT_PLANNING_CT)
        return _Obstacle(State.HELD, missing.code.tag(f"{missing.doubt} {CHOOSE}" if choosing else missing.doubt))
    reason = f"{missing.doubt} Send it to this node; the job then goes on by itself."
    if held := _silent_archive(job, missing.doubt, config):
        return held
    if until := _wait_end(job, job.cbct.last_image_at, config.limits.planning_ct_s, now):
        return _Obstacle(State.WAITING, reason, until, awaits_planning_ct=True)
    return _Obstacle(State.HELD, missing.code.tag(reason))


def _awaits_archive(job: Job, config: Config) -> bool:
    return bool(config.archives and job.cbct.patient_id and not job.fetched and not job.waits_ended)


def _archive_wait(job: Job, config: Config, now: datetime) -> _Obstacle | None:
    since = max(job.created_at, job.cbct.last_image_at)
    if _awaits_archive(job, config) and (until := _wait_end(job, since, config.limits.archive_s, now)):
        return _Obstacle(State.WAITING, "Asking the archive for the planning CT, structure set and plan.", until)
    return None


def _silent_archive(job: Job, doubt: str, config: Config) -> _Obstacle | None:
    if not _awaits_archive(job, config):
        return None
    reason = f"{doubt} The archive, which may know of a replan, has not answered. The job goes on once it does."
    return _Obstacle(State.HELD, ReasonCode.ARCHIVE_SILENT.tag(reason))


def _planning_obstacle(job: Job, ct: ReceivedScan, config: Config, now: datetime) -> _Obstacle | None:
    if arriving := _arriving(job, ct, State.WAITING, config, now):
        return arriving
    if ct.found.gaps:
        reason = f"{ct.found.problem(ct.what)} Send it again; the job then goes on by itself."
        return _Obstacle(State.HELD, ReasonCode.PLANNING_CT_INCOMPLETE.tag(reason))
    return None


def _arriving(job: Job, scan: ReceivedScan, state: State, config: Config, now: datetime) -> _Obstacle | None:
    if scan.found.confirmed and not scan.shortfall:
        return None
    if now < scan.settles_at:
        return _Obstacle(state, f"The {scan.what} is coming in: {scan.found.received} slices so far.", scan.settles_at)
    problem = scan.found.problem(scan.what) or scan.shortfall
    if problem and (until := _wait_end(job, scan.series.last_image_at, config.limits.missing_slices_s, now)):
        return _Obstacle(state, f"{problem} Waiting for the rest.", until)
    return None
