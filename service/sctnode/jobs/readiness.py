"""Whether a CBCT can be converted with what has come, and if not, what it waits for and how long."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy.orm import Session

from sctnode.clock import after, in_words
from sctnode.config import Config
from sctnode.db.queries import companions_of, headers, images_of, planning_cts_of
from sctnode.db.records import Inputs
from sctnode.db.states import State
from sctnode.db.tables import Expectation, Instance, Job, Series
from sctnode.dicom.completeness import Completeness, completeness, is_about, listed_uids
from sctnode.dicom.headers import Kind
from sctnode.jobs.arrival import broke_off, seems_whole_at, settles_at, source_of
from sctnode.jobs.pairing import Unpaired, named_plans, pair, regs_placing
from sctnode.jobs.scanner_rules import cbct_doubt, pairing_doubt
from sctnode.reasons import ReasonCode

REG_WAIT_S = 600
FEWEST_FOR_A_HEAD_START = 10  # slices


@dataclass(frozen=True)
class Verdict:
    """The state that the data calls for. It is QUEUED, with `inputs`, once nothing stands in the way."""

    state: State
    reason: str
    until: datetime | None
    fingerprint: str
    planning_id: int | None
    inputs: Inputs | None


@dataclass(frozen=True)
class _Obstacle:
    state: State
    reason: str
    until: datetime | None = None


@dataclass(frozen=True)
class _ReceivedScan:
    what: str
    series: Series
    images: list[Instance]
    found: Completeness
    settles_at: datetime
    broke_off: bool
    in_archive: int  # the number of images that an archive has of it

    @property
    def shortfall(self) -> str | None:
        """Says so if the archive has more images than have come. Slices missing from an end leave no gap."""
        if len(self.images) >= self.in_archive:
            return None
        return f"The archive has {self.in_archive} images of the {self.what}, and {len(self.images)} have come."


def assess(session: Session, job: Job, config: Config, now: datetime) -> Verdict:
    companions = companions_of(session, job.cbct)
    cbct = _scan(session, "CBCT", job.cbct, companions, config)
    paired = pair(session, job, headers(cbct.images), headers(companions), config.limits.planning_ct_age_days)
    doubt = cbct_doubt(job.cbct)
    if isinstance(paired, Unpaired):
        has_reg = bool(regs_placing(headers(cbct.images), headers(companions), planning_cts_of(session, job.cbct)))
        stop = _cbct_obstacle(cbct, has_reg, config, now) or _archive_obstacle(job, config, now)
        stop = stop or _pairing_obstacle(job.cbct, paired, config, now)
        reason = f"{stop.reason} {doubt}" if doubt else stop.reason
        return Verdict(stop.state, reason, stop.until, _fingerprint(cbct, None, []), None, None)
    planning = _scan(session, "planning CT", paired.planning, companions, config)
    regs = [each for each in companions if is_about(each.header, headers(cbct.images), headers(planning.images))]
    fingerprint, plan = _fingerprint(cbct, planning, regs), _plan(cbct, planning, companions)

    def obstacle_at(moment: datetime) -> _Obstacle | None:
        found = _cbct_obstacle(cbct, bool(regs), config, moment)
        if not (paired.named and plan and planning.found.confirmed):
            # An archive may know of a replan, or have the structures.
            found = found or _archive_obstacle(job, config, moment)
        return found or _planning_obstacle(planning, config, moment)

    obstacle, (start_at, settled_at) = obstacle_at(now), _head_start((cbct, planning), now)
    if obstacle and obstacle.until and not obstacle_at(settled_at):
        obstacle = replace(obstacle, until=min(obstacle.until, start_at)) if now < start_at else None
    if obstacle:
        return Verdict(obstacle.state, obstacle.reason, obstacle.until, fingerprint, planning.series.id, None)
    doubts = doubt, None if paired.named else pairing_doubt(session, job.cbct, planning.series, config)
    inputs = _inputs(cbct, planning, regs, plan, companions, doubts)
    inputs = replace(inputs, settles_at=settled_at) if settled_at > now else inputs
    return Verdict(State.QUEUED, "", None, fingerprint, planning.series.id, inputs)


def _scan(session: Session, what: str, series: Series, companions: Sequence[Instance], config: Config) -> _ReceivedScan:
    images = images_of(session, series)
    found = completeness(headers(images), headers(companions))
    expected = session.get(Expectation, series.uid)
    arrival = settles_at(session, series, config), broke_off(session, series)
    return _ReceivedScan(what, series, images, found, *arrival, expected.images if expected else 0)


def _head_start(scans: Sequence[_ReceivedScan], now: datetime) -> tuple[datetime, datetime]:
    """When the work may start, and when the quiet period ends. Both are now, where there is no head start to gain."""
    quiet = [scan for scan in scans if now < scan.settles_at and not scan.found.confirmed]
    if not quiet or any(scan.broke_off or scan.found.received < FEWEST_FOR_A_HEAD_START for scan in quiet):
        return now, now
    start_at = max(seems_whole_at(scan.series, scan.images, scan.settles_at) for scan in quiet)
    return start_at, max(scan.settles_at for scan in quiet)


def _cbct_obstacle(cbct: _ReceivedScan, has_reg: bool, config: Config, now: datetime) -> _Obstacle | None:
    if arriving := _arriving(cbct, State.RECEIVING, config, now):
        return arriving
    if problem := cbct.found.problem(cbct.what) or cbct.shortfall:
        return _Obstacle(
            State.FAILED,
            ReasonCode.SERIES_INCOMPLETE.tag(
                f"{problem} Export it again from the linac; the job then goes on by itself."
            ),
        )
    wait_s = _reg_wait_s(cbct.series, config)
    until = after(cbct.series.last_image_at, wait_s)
    if not has_reg and cbct.series.patient_id and now < until:
        return _Obstacle(State.WAITING, f"Waiting up to {in_words(wait_s)} for the REG of the online match.", until)
    return None


def _reg_wait_s(cbct: Series, config: Config) -> float:
    configured = source_of(cbct, config).reg_wait_s
    if configured is not None:
        return configured
    # Elekta keeps its match in a private object.
    return 0 if "elekta" in f"{cbct.header.manufacturer} {cbct.header.model_name}".lower() else REG_WAIT_S


def _pairing_obstacle(cbct: Series, unpaired: Unpaired, config: Config, now: datetime) -> _Obstacle:
    if not unpaired.may_come:
        return _Obstacle(State.HELD, unpaired.code.tag(unpaired.reason))
    until = after(cbct.last_image_at, config.limits.planning_ct_s)
    reason = f"{unpaired.reason} Send it to this node; the job then goes on by itself."
    return _Obstacle(State.WAITING, reason, until) if now < until else _Obstacle(State.HELD, unpaired.code.tag(reason))


def _archive_obstacle(job: Job, config: Config, now: datetime) -> _Obstacle | None:
    until = after(max(job.created_at, job.cbct.last_image_at), config.limits.archive_s)
    if config.archives and job.cbct.patient_id and not job.fetched and now < until:
        return _Obstacle(State.WAITING, "Asking the archive for the planning CT, structure set and plan.", until)
    return None


def _planning_obstacle(planning: _ReceivedScan, config: Config, now: datetime) -> _Obstacle | None:
    if arriving := _arriving(planning, State.WAITING, config, now):
        return arriving
    if planning.found.gaps:
        problem = planning.found.problem(planning.what)
        return _Obstacle(
            State.HELD,
            ReasonCode.PLANNING_CT_INCOMPLETE.tag(f"{problem} Send it again; the job then goes on by itself."),
        )
    return None


def _arriving(scan: _ReceivedScan, state: State, config: Config, now: datetime) -> _Obstacle | None:
    if scan.found.confirmed and not scan.shortfall:
        return None
    if now < scan.settles_at:
        return _Obstacle(state, f"The {scan.what} is coming in: {scan.found.received} slices so far.", scan.settles_at)
    until = after(scan.series.last_image_at, config.limits.missing_slices_s)
    if (problem := scan.found.problem(scan.what) or scan.shortfall) and now < until:
        return _Obstacle(state, f"{problem} Waiting for the rest.", until)
    return None


def _structure_sets(scan: _ReceivedScan, companions: Sequence[Instance]) -> list[Instance]:
    images = headers(scan.images)
    return [each for each in companions if each.kind is Kind.RTSTRUCT and listed_uids(images, [each.header])]


def _plan(cbct: _ReceivedScan, planning: _ReceivedScan, companions: Sequence[Instance]) -> list[Instance]:
    """The planning CT's structure sets, and the plan that the CBCT names or else all that were made on them."""
    drawn = _structure_sets(planning, companions)
    uids, named = {each.uid for each in drawn}, named_plans(headers(cbct.images), headers(companions))
    plans = [each for each in companions if each.kind is Kind.RTPLAN and each.header.structure_set_uids & uids]
    return [*drawn, *([each for each in plans if each.uid in named] or plans)]


def _inputs(
    cbct: _ReceivedScan,
    planning: _ReceivedScan,
    regs: Sequence[Instance],
    plan: Sequence[Instance],
    companions: Sequence[Instance],
    doubts: Sequence[str | None],
) -> Inputs:
    broken = [
        ReasonCode.SLICES_MAY_BE_MISSING.tag(
            f"The transfer of the {scan.what} broke off, so slices may be missing from one end. Check its length."
        )
        for scan in (cbct, planning)
        if scan.broke_off and not scan.found.confirmed
    ]
    short = planning.found.problem(planning.what) or planning.shortfall
    return Inputs(
        cbct=tuple(each.path for each in (*cbct.images, *regs, *_structure_sets(cbct, companions))),
        planning=tuple(each.path for each in (*planning.images, *plan)),
        doubts=tuple(filter(None, [*doubts, *broken, short and ReasonCode.SLICES_MAY_BE_MISSING.tag(short)])),
        plan=tuple(each.path for each in plan),
    )


def _fingerprint(cbct: _ReceivedScan, planning: _ReceivedScan | None, regs: Sequence[Instance]) -> str:
    """A hash that changes with whatever would change the pixels, and when either series turns out to be short."""
    objects = *cbct.images, *(planning.images if planning else ()), *regs
    facts = [
        *sorted(each.uid for each in objects if each.kind is not Kind.LOCALIZER),
        f"short={bool(cbct.found.missing)}",
    ]
    if planning and planning.found.missing:
        facts.append("short planning CT")
    return hashlib.sha256(" ".join(facts).encode()).hexdigest()
