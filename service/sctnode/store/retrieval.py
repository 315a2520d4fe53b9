"""Fetching from archives: what a job lacks, and new CBCTs where an archive is polled."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.clock import after, utc_now
from sctnode.config import Archive, Config
from sctnode.db.database import Database
from sctnode.db.queries import own_series
from sctnode.db.states import State
from sctnode.db.tables import Expectation, Instance, Job, Series
from sctnode.db.uptime import deadline
from sctnode.dicom.resolver.plans import possible_plans
from sctnode.dicom.scanners import ScanKind, is_cbct, scan_kind_of
from sctnode.dicom.summarising import CT_CLASSES
from sctnode.errors import SctnodeError
from sctnode.jobs.contacts import ARCHIVE, record_contact
from sctnode.jobs.pairing import objects_of, pairing_of
from sctnode.jobs.scanner_rules import site_rules
from sctnode.jobs.tombstones import tombstone_of
from sctnode.network.archive import ArchiveClient, ArchiveSeries, querying
from sctnode.periodic import repeating
from sctnode.store.undated_series import new_series

log = logging.getLogger(__name__)

LOOK_S = 0.5
JOBS_PER_LOOK = 20
ASK_AGAIN_S = 30  # while a job waits
ASK_AGAIN_STOPPED_S = 600  # once it is held or has failed without a series ...
ASK_FOR_S = 24 * 3600  # ... and for this long
COMPANION_MODALITIES = ("RTPLAN", "RTSTRUCT", "REG")
DOSE_MODALITIES = ("RTPLAN", "RTSTRUCT", "RTDOSE", "RTRECORD")
WAITING, STOPPED = (State.RECEIVING, State.WAITING), (State.HELD, State.FAILED)


@contextmanager
def retrieving(database: Database, config: Config) -> Iterator[None]:
    with ExitStack() as stack:
        if config.archives:
            stack.enter_context(repeating("Retrieving", LOOK_S, partial(fetch_for_due_jobs, database, config, utc_now)))
        for archive in config.archives:
            if archive.poll_s:
                chore = partial(poll, database, config, archive)
                stack.enter_context(repeating(f"Polling {archive.name}", archive.poll_s, chore, at_once=True))
        yield


def poll(database: Database, config: Config, archive: Archive) -> None:
    _ask(database, config, archive, _Retrieval.new_cbcts)


def fetch_for_due_jobs(database: Database, config: Config, clock: Callable[[], datetime]) -> None:
    with database.reading() as session:
        due = session.scalars(
            select(Job).where(Job.fetch_at <= clock()).order_by(Job.id.desc()).limit(JOBS_PER_LOOK)
        ).all()
        lacking = {job.id: _pause_s(session, job, clock()) is not None for job in due}
    for job_id, lacks in lacking.items():
        asking = partial(_Retrieval.for_job, job_id=job_id)
        answers = [_ask(database, config, archive, asking) for archive in config.archives if lacks]
        with database.writing() as session:
            job = session.get_one(Job, job_id)
            pause_s = _pause_s(session, job, clock())
            job.fetch_at = None if pause_s is None else after(clock(), pause_s)
            if lacks and all(answers) and not job.fetched:
                job.fetched, job.needs_reconciling, job.due_at = True, True, clock()


def fetch_for_dose(database: Database, config: Config, patient_id: str) -> None:
    """Retrieve the patient's plans, doses and treatment records. No delivery waits for this."""
    for archive in config.archives if patient_id else ():
        _ask(database, config, archive, partial(_Retrieval.for_dose, patient_id=patient_id))


def _pause_s(session: Session, job: Job, now: datetime) -> float | None:
    """How long until the archives are asked again, or None if the job needs nothing more of them."""
    if job.series_uid or job.superseded or not job.cbct.patient_id:
        return None
    if now > deadline(session, job.created_at, ASK_FOR_S, now):
        return None
    return ASK_AGAIN_S if job.state in WAITING else ASK_AGAIN_STOPPED_S if job.state in STOPPED else None


def _ask(database: Database, config: Config, archive: Archive, work: Callable[["_Retrieval"], None]) -> bool:
    try:
        with querying(archive, config) as queries:
            retrieval = _Retrieval(database, config, queries, [])
            work(retrieval)
        problem = "; ".join(retrieval.problems[:3]) or None
    except SctnodeError as error:
        problem = str(error)
    if problem:
        log.warning("Archive %s: %s", archive.name, problem)
    with database.writing() as session:
        record_contact(session, ARCHIVE, archive.name, problem, utc_now())
    return problem is None


@dataclass(frozen=True)
class _Retrieval:
    database: Database
    config: Config
    queries: ArchiveClient
    problems: list[str]  # with single series, which must not keep the others from coming

    def new_cbcts(self) -> None:
        archive, today, rules = self.queries.archive, utc_now().date(), site_rules(self.config)
        # One day more than `poll_days`, since the scanner's date may be a day behind UTC's.
        first_day = today - timedelta(days=archive.poll_days)
        listed = self.queries.series_since(first_day, today - timedelta(self.config.limits.planning_ct_age_days + 1))
        found, passed_over = new_series(self.database, archive.name, listed, first_day, today)
        if passed_over:
            self.problems.append(
                f"it gives no SeriesDate, so this first poll passes over {passed_over} CT series in earlier studies; "
                "what it gets from now on is fetched"
            )
        with self.database.reading() as session:
            found = [each for each in found if not tombstone_of(session, each.uid)]
        # Where the archive does not say which scanner made a series, only its files can.
        cts = [each for each in found if each.modality == "CT"]
        self._fetch([each for each in cts if not _has_scanner(each) or is_cbct(each.header, rules)])
        with self.database.reading() as session:
            regs = [each for each in found if each.modality == "REG" and _has_cbct(session, each.patient_id)]
        self._fetch(regs)

    def for_job(self, job_id: int) -> None:
        """Retrieve what a job lacks. Plans, structure sets and REGs come first, since they say which CT is wanted."""
        with self.database.reading() as session:
            cbct = session.get_one(Job, job_id).cbct
        found = self.queries.series_of(cbct.patient_id)
        self._fetch([each for each in found if each.modality in COMPANION_MODALITIES])
        cts = [each for each in found if each.modality == "CT" and each.uid != cbct.uid]
        self._fetch(self._planning_cts(job_id, cts))
        if cbct.source == self.queries.archive.ae_title and not self.queries.archive.poll_s:  # it may have sent a part
            self._fetch([each for each in found if each.uid == cbct.uid])

    def for_dose(self, patient_id: str) -> None:
        self._fetch([each for each in self.queries.series_of(patient_id) if each.modality in DOSE_MODALITIES])

    def _planning_cts(self, job_id: int, cts: Sequence[ArchiveSeries]) -> list[ArchiveSeries]:
        """The archive's CTs that the resolver has found or awaits, else its recent ones. Never another day's CBCT."""
        with self.database.reading() as session:
            job = session.get_one(Job, job_id)
            objects = objects_of(session, job.cbct, self.config)
            pairing = pairing_of(session, job, objects)
        answers = pairing.planning_ct, pairing.grey_scale_ct
        uids = {uid for answer in answers for uid in (answer.uid, *answer.awaited_series)}
        wanted = [each for each in cts if each.uid in uids]
        if wanted and (pairing.obstacle or pairing.planning_ct.named or possible_plans(objects)):
            return wanted
        # Only with all of these can the resolver tell whether a CT is one of several.
        rules = site_rules(self.config)
        scanned = [each for each in cts if scan_kind_of(each.header, rules) is ScanKind.PLANNING_CT]
        return [each for each in cts if each in wanted or (each in scanned and objects.is_recent(each.header))]

    def _fetch(self, found: Sequence[ArchiveSeries]) -> None:
        with self.database.reading() as session:
            # A structure set of ours may have been edited.
            own = own_series(session, [each.uid for each in found if each.modality != "RTSTRUCT"])
        for series in found:
            whole = series.images is not None and len(self._held(series)) >= series.images
            if series.uid and series.uid not in own and not whole:
                self._fetch_series(series)

    def _fetch_series(self, series: ArchiveSeries) -> None:
        listed = self.queries.instances(series)
        # A linac's structure set can have the UID of its CBCT's series, which must not be fetched along with it.
        wanted = {uid for uid, sop_class in listed.items() if series.modality == "CT" or sop_class not in CT_CLASSES}
        if wanted <= self._held(series):
            return
        if series.modality == "CT" and not self._expect(series, listed):
            self.problems.append("a series is still growing there")
            return
        move, status = partial(self.queries.move, series, lambda: len(self._held(series))), None
        if wanted == set(listed) and not self._held(series):
            status = move()
        if missing := wanted - self._held(series):
            status = move(sorted(missing)) or status
        if missing := wanted - self._held(series):
            self.problems.append(
                f"it did not deliver {len(missing)} of the {len(wanted)} {series.modality} objects"
                + (f", and ended the C-MOVE with status {status}" if status else "")
            )

    def _expect(self, series: ArchiveSeries, listed: dict[str, str]) -> bool:
        """Note how many images are due, unless the archive is still receiving them: a short end leaves no gap."""
        source = self.config.source(self.queries.archive.ae_title)
        time.sleep(source.quiet_s if source else 0)
        if listed != self.queries.instances(series):
            return False
        images = sum(sop_class in (*CT_CLASSES, "") for sop_class in listed.values())
        with self.database.writing() as session:
            session.merge(Expectation(series_uid=series.uid, images=images))
        return True

    def _held(self, series: ArchiveSeries) -> set[str]:
        with self.database.reading() as session:
            return set(session.scalars(select(Instance.uid).where(Instance.series_uid == series.uid)))


def _has_scanner(series: ArchiveSeries) -> bool:
    return bool(series.header.manufacturer or series.header.model_name)


def _has_cbct(session: Session, patient_id: str) -> bool:
    return session.scalar(select(Series.id).where(Series.patient_id == patient_id, Series.is_cbct).limit(1)) is not None
