"""Routine QA as the page and the API show it."""

from dataclasses import dataclass
from datetime import datetime
from statistics import median

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from sctnode.commissioning.catphan.records import Analysis, Report
from sctnode.commissioning.catphan.sheet import Signature
from sctnode.config import Config
from sctnode.db.qa_tables import Imager, ImagerReading, PhantomScan
from sctnode.imaging.imager import ImagerFigures
from sctnode.qa.imagers import baseline_of, counted, figures_in, find_imager
from sctnode.qa.phantoms import UNSIGNED_PROBLEM, alike, baseline_among, find_scan, is_overdue

MOST_READINGS, MOST_SCANS = 3000, 60


@dataclass(frozen=True)
class PhantomRow:
    id: int
    imager_id: int
    imager: str
    received_at: datetime
    images: int
    state: str  # "waiting", "not analysed", or the report's verdict
    problem: str | None
    signature: Signature | None


@dataclass(frozen=True)
class ImagerRow:
    id: int
    title: str
    scans: int  # of patients, since the baseline began
    baseline_patients: int
    baseline: ImagerFigures | None  # their medians
    latest: ImagerFigures | None
    drift: str | None
    drift_at: datetime | None
    last_phantom: PhantomRow | None
    phantom_overdue: bool


@dataclass(frozen=True)
class Overview:
    imagers: list[ImagerRow]
    to_sign: list[PhantomRow]


@dataclass(frozen=True)
class TrendPoint:
    at: datetime
    figures: ImagerFigures
    first_of_a_patient: bool
    counts: bool  # it came under the present baseline


@dataclass(frozen=True)
class ImagerDetail:
    imager: ImagerRow
    trend: list[TrendPoint]
    phantoms: list[PhantomRow]  # the newest first
    baseline_ids: list[int]  # of those, for each model of phantom


@dataclass(frozen=True)
class PhantomDetail:
    scan: PhantomRow
    report: Report | None
    is_baseline: bool
    trend: list[Analysis]  # up to this one


def overview(session: Session, config: Config, now: datetime) -> Overview:
    by_source = session.scalars(select(Imager).order_by(Imager.source, Imager.id)).all()
    imagers = [_imager_row(session, each, config, now) for each in by_source]
    unsigned = select(PhantomScan).filter_by(signed_at=None).order_by(UNSIGNED_PROBLEM.desc(), PhantomScan.id.desc())
    scans = session.scalars(unsigned.options(undefer(PhantomScan.report)).limit(MOST_SCANS))
    return Overview(sorted(imagers, key=lambda each: not each.drift), list(map(_phantom_row, scans)))


def imager_detail(session: Session, imager_id: int, config: Config, now: datetime) -> ImagerDetail:
    imager = find_imager(session, imager_id)
    newest = select(ImagerReading).filter_by(imager_id=imager.id).order_by(ImagerReading.id.desc()).limit(MOST_READINGS)
    trend = [
        TrendPoint(each.at, figures_in(each), each.first_id is None, each.id > imager.baseline_after)
        for each in session.scalars(newest).all()[::-1]
    ]
    theirs = select(PhantomScan).filter_by(imager_id=imager.id).options(undefer(PhantomScan.report))
    scans = session.scalars(theirs.order_by(PhantomScan.id.desc())).all()
    models = {each.report.analysis.phantom: each for each in scans if each.report}
    baselines = (baseline_among(alike(session, scan, model)) for model, scan in models.items())
    rows = list(map(_phantom_row, scans))
    return ImagerDetail(_imager_row(session, imager, config, now), trend, rows, [each.id for each in baselines if each])


def phantom_detail(session: Session, scan_id: int) -> PhantomDetail:
    scan = find_scan(session, scan_id)
    others = alike(session, scan, scan.report.analysis.phantom) if scan.report else []
    trend = [each.report.analysis for each in others if each.report and each.id <= scan.id]
    return PhantomDetail(_phantom_row(scan), scan.report, baseline_among(others) is scan, trend)


def _phantom_row(scan: PhantomScan) -> PhantomRow:
    state = scan.report.verdict if scan.report else "not analysed" if scan.problem else "waiting"
    signature = Signature(scan.signed_by, scan.signed_at, scan.note) if scan.signed_by and scan.signed_at else None
    return PhantomRow(
        scan.id, scan.imager_id, scan.imager.title, scan.received_at, scan.images, state, scan.problem, signature
    )


def _imager_row(session: Session, imager: Imager, config: Config, now: datetime) -> ImagerRow:
    scans, last_id = session.execute(select(func.count(), func.max(ImagerReading.id)).where(*counted(imager))).one()
    baseline = [vars(figures_in(each)) for each in baseline_of(session, imager)]
    phantom = session.scalar(
        select(PhantomScan).filter_by(imager_id=imager.id).order_by(PhantomScan.id.desc()).limit(1)
    )
    return ImagerRow(
        id=imager.id,
        title=imager.title,
        scans=scans,
        baseline_patients=len(baseline),
        baseline=ImagerFigures(**{key: median(each[key] for each in baseline) for key in baseline[0]})
        if scans
        else None,
        latest=figures_in(session.get_one(ImagerReading, last_id)) if scans else None,
        drift=imager.drift,
        drift_at=imager.drift_at,
        last_phantom=_phantom_row(phantom) if phantom else None,
        phantom_overdue=is_overdue(session, imager, config, now),
    )
