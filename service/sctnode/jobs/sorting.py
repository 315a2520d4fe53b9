"""Taking each CT series for a CBCT or a planning CT, and saying so where that is a guess."""

import logging
from datetime import datetime

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.dicom.scanners import Rule, Scan, scan_of
from sctnode.jobs.holdings import companions_of, headers, planned_structure_sets, planning_cts_of
from sctnode.jobs.lifecycle import create_job, withdraw_jobs
from sctnode.jobs.news import of_patient, tell_jobs
from sctnode.jobs.pairing import listed_series, scan_date
from sctnode.jobs.tables import Series

log = logging.getLogger(__name__)

ADD_A_RULE = "Add a [[scanners]] rule that says what it makes, and restart the node."


def site_rules(config: Config) -> list[Rule]:
    return [Rule(each.makes == "cbct", each.manufacturer, each.model, each.station) for each in config.scanners]


def sort_new(session: Session, series: Series, config: Config, now: datetime) -> None:
    series.is_cbct, series.recognised = _judge(session, series, config)
    _take_up(session, series, now)
    if not series.is_cbct:
        sort_unrecognised(session, config, now, of_patient(series.patient_id))


def sort_again(session: Session, series: Series, config: Config, now: datetime) -> None:
    before = series.is_cbct, series.recognised
    series.is_cbct, series.recognised = _judge(session, series, config)
    if series.is_cbct != before[0]:
        withdraw_jobs(session, series, "The series is a planning CT.", now)
        _take_up(session, series, now)
    if (series.is_cbct, series.recognised) != before:
        tell_jobs(session, of_patient(series.patient_id), now)


def sort_unrecognised(session: Session, config: Config, now: datetime, *only: ColumnElement[bool]) -> None:
    """A new rule, a plan or the patient's planning CT can show what such a series is."""
    for series in session.scalars(select(Series).where(~Series.recognised, *only).order_by(Series.id)).all():
        sort_again(session, series, config, now)


def cbct_doubt(cbct: Series) -> str | None:
    if cbct.recognised:
        return None
    return f"The series was taken for a CBCT, but no rule names its scanner ({_scanner(cbct)}). {ADD_A_RULE}"


def pairing_doubt(session: Session, cbct: Series, planning: Series, config: Config) -> str | None:
    """Why a planning CT that nothing names may be the wrong one: it may be a CBCT, or a CBCT may be its successor."""
    for series in session.scalars(select(Series).where(of_patient(cbct.patient_id), ~Series.recognised)):
        between = scan_date(planning) <= scan_date(series) <= scan_date(cbct) and _scanner(series) != _scanner(cbct)
        if series is planning or (between and scan_of(series.header, site_rules(config)) is Scan.UNKNOWN):
            what = "The planning CT may be a CBCT" if series is planning else "A later CT may be the planning CT"
            return f"{what}: no rule names its scanner ({_scanner(series)}). {ADD_A_RULE}"
    return None


def _judge(session: Session, series: Series, config: Config) -> tuple[bool, bool]:
    """Whether it is taken for a CBCT, and whether that is certain."""
    scan = scan_of(series.header, site_rules(config))
    if scan in (Scan.CBCT, Scan.PLANNING_CT):
        return scan is Scan.CBCT, True
    planned = planned_structure_sets(headers(companions_of(session, series)))
    if not series.header.plan_uids and any(series.uid in listed_series(each) for each in planned):
        return False, True
    # Taken for a CBCT, it gets a job that a person sees. It cannot be one unless a planning CT came first.
    others = [ct for ct in planning_cts_of(session, series) if _scanner(ct) != _scanner(series)]
    return scan is Scan.LIKELY_CBCT or any(_scanned(ct) < _scanned(series) for ct in others), False


def _take_up(session: Session, series: Series, now: datetime) -> None:
    what = "a CBCT" if series.is_cbct else "a planning CT"
    level, advice = (logging.INFO, "") if series.recognised else (logging.WARNING, f" No rule names it. {ADD_A_RULE}")
    log.log(
        level, "Series %d from %s is taken for %s (%s).%s", series.id, series.source, what, _scanner(series), advice
    )
    if series.is_cbct:
        create_job(session, series, now)


def _scanned(series: Series) -> datetime:
    return series.header.acquired or series.last_image_at.astimezone().replace(tzinfo=None)


def _scanner(series: Series) -> str:
    return f"manufacturer {series.header.manufacturer!r}, model {series.header.model_name!r}"
