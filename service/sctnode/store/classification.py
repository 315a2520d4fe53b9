"""Classifying each CT series as a CBCT or a planning CT. A CBCT gets its job here, unless it is a phantom's."""

import logging
from datetime import datetime

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from sctnode.clock import site_clock
from sctnode.config import Config
from sctnode.db.queries import companions_of, headers, planning_cts_of
from sctnode.db.tables import Series
from sctnode.dicom.headers import Scan
from sctnode.dicom.resolver import PatientObjects
from sctnode.dicom.resolver.plans import made_on, plans_on
from sctnode.dicom.scanners import ScanKind, scan_kind_of
from sctnode.jobs.addresses import record_addresses
from sctnode.jobs.bursts import join_burst
from sctnode.jobs.lifecycle import create_job, withdraw_jobs
from sctnode.jobs.needs_reconciling import mark_jobs, of_patient
from sctnode.jobs.scanner_rules import ADD_A_RULE, scanner_of, site_rules
from sctnode.qa.phantoms import add_phantom_scan, is_marked, phantom_scan_of

log = logging.getLogger(__name__)


def classify_new(session: Session, series: Series, config: Config, now: datetime) -> None:
    series.is_cbct, series.recognised = _classify(session, series, config)
    _take_up(session, series, config, now)
    if not series.is_cbct:
        reclassify_unrecognised(session, config, now, of_patient(series.patient_id))


def reclassify(session: Session, series: Series, config: Config, now: datetime) -> None:
    before = series.is_cbct, series.recognised
    series.is_cbct, series.recognised = _classify(session, series, config)
    phantom = phantom_scan_of(session, series)
    if phantom and phantom.report:  # it has proved to be a Catphan, whatever the rules say by now
        series.is_cbct = True
    elif series.is_cbct != before[0] or bool(phantom) != (series.is_cbct and is_marked(series, config)):
        withdraw_jobs(session, series, f"The series is {'of a phantom' if series.is_cbct else 'a planning CT'}.", now)
        if phantom:
            session.delete(phantom)
        _take_up(session, series, config, now)
    if (series.is_cbct, series.recognised) != before:
        mark_jobs(session, of_patient(series.patient_id), now)


def reclassify_unrecognised(session: Session, config: Config, now: datetime, *only: ColumnElement[bool]) -> None:
    """Classify again the series that no rule names.

    A new rule, a plan or the patient's planning CT can show what they are.
    """
    for series in session.scalars(select(Series).where(~Series.recognised, *only).order_by(Series.id)).all():
        reclassify(session, series, config, now)


def _classify(session: Session, series: Series, config: Config) -> tuple[bool, bool]:
    """Whether it is taken for a CBCT, and whether that is certain."""
    scan = scan_kind_of(series.header, site_rules(config))
    if scan in (ScanKind.CBCT, ScanKind.PLANNING_CT):
        return scan is ScanKind.CBCT, True
    itself = Scan(series.header)
    objects = PatientObjects(itself, (), (), headers(companions_of(session, series)))
    if not series.header.plan_uids and any(made_on(objects, plan).listings for plan in plans_on(objects, itself)):
        return False, True
    # Taken for a CBCT, it gets a job that a person sees. It cannot be one unless a planning CT came first.
    others = [ct for ct in planning_cts_of(session, series) if scanner_of(ct) != scanner_of(series)]
    return scan is ScanKind.LIKELY_CBCT or any(_scanned(ct) < _scanned(series) for ct in others), False


def _take_up(session: Session, series: Series, config: Config, now: datetime) -> None:
    what = "a CBCT" if series.is_cbct else "a planning CT"
    level, advice = (logging.INFO, "") if series.recognised else (logging.WARNING, f" No rule names it. {ADD_A_RULE}")
    log.log(
        level, "Series %d from %s is taken for %s (%s).%s", series.id, series.source, what, scanner_of(series), advice
    )
    if series.is_cbct and is_marked(series, config):
        add_phantom_scan(session, series, now)
    elif series.is_cbct:
        record_addresses(job := create_job(session, series, now), config)
        if job.old_scan:
            join_burst(session, job, config.limits, now)


def _scanned(series: Series) -> datetime:
    return series.header.acquired or site_clock(series.last_image_at)
