"""The scans that a rule marks as a phantom's: taking them in, judging them, and signing them."""

from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session, undefer

from sctnode.accounts import audit
from sctnode.commissioning.catphan.records import Analysis, Verdict, judged
from sctnode.config import Config
from sctnode.db.qa_tables import Imager, ImagerReading, PhantomScan
from sctnode.db.tables import Series
from sctnode.errors import NotAllowed, NotFound
from sctnode.jobs.arrival import settles_at
from sctnode.qa.imagers import imager_of

UNSIGNED_PROBLEM = PhantomScan.problem.is_not(None) & PhantomScan.signed_at.is_(None)


def is_marked(cbct: Series, config: Config) -> bool:
    return any(rule.fits(cbct.header) for rule in config.phantoms)


def phantom_scan_of(session: Session, series: Series) -> PhantomScan | None:
    return session.scalar(select(PhantomScan).filter_by(series_id=series.id))


def add_phantom_scan(session: Session, cbct: Series, now: datetime) -> None:
    session.add(PhantomScan(imager=imager_of(session, cbct), series=cbct, received_at=now))


def find_scan(session: Session, scan_id: int) -> PhantomScan:
    if scan := session.get(PhantomScan, scan_id):
        return scan
    raise NotFound(f"There is no phantom scan {scan_id}.")


def next_due(session: Session, config: Config, now: datetime) -> PhantomScan | None:
    """A scan that has come to rest, with images that no analysis has seen. A signed one stays as it was signed."""
    grown = select(PhantomScan).join(Series).where(PhantomScan.images != Series.images, PhantomScan.signed_at.is_(None))
    for scan in session.scalars(grown.order_by(PhantomScan.id)).all():
        if scan.series and settles_at(session, scan.series, config, now) <= now:
            return scan
    return None


def is_overdue(session: Session, imager: Imager, config: Config, now: datetime) -> bool:
    """Whether it scans patients, and has done so for longer than `qa.phantom_days` without an analysed phantom scan.

    Without a rule that marks them, the node cannot know of a site's phantom scans.
    """
    if not (config.phantoms and config.qa.phantom_days):
        return False
    since = now - timedelta(days=config.qa.phantom_days)
    readings = select(func.min(ImagerReading.at), func.max(ImagerReading.at)).filter_by(imager_id=imager.id)
    first, last = session.execute(readings).one()
    recent = select(PhantomScan.report).where(PhantomScan.imager_id == imager.id, PhantomScan.received_at > since)
    return first is not None and first < since < last and not any(session.scalars(recent).all())


def alike(session: Session, scan: PhantomScan, phantom: str) -> list[PhantomScan]:
    """The analysed scans of that model of phantom on the same imager."""
    same = select(PhantomScan).filter_by(imager_id=scan.imager_id).options(undefer(PhantomScan.report))
    scans = session.scalars(same.order_by(PhantomScan.id))
    return [each for each in scans if each.report and each.report.analysis.phantom == phantom]


def baseline_among(scans: list[PhantomScan]) -> PhantomScan | None:
    baselines = {each.baseline_since: each for each in scans if each.baseline_since}
    return baselines[max(baselines)] if baselines else None


def keep_analysis(session: Session, scan: PhantomScan, analysis: Analysis, picture: bytes, config: Config) -> None:
    """Judge it against the baseline of today. A later baseline does not change the verdict."""
    baseline = baseline_among(alike(session, scan, analysis.phantom))
    report = judged(analysis, baseline.report.analysis if baseline and baseline.report else None, config.qa)
    scan.report, scan.picture = report, picture
    scan.problem = None if report.verdict is Verdict.PASSED else report.summary


def sign(session: Session, scan_id: int, images: int, note: str, now: datetime, actor: str) -> None:
    """`images` is that of the analysis which the physicist has seen."""
    scan = find_scan(session, scan_id)
    if scan.signed_by:
        raise NotAllowed(f"{scan.signed_by} has already signed this scan.")
    if not scan.images or images != scan.images:
        raise NotAllowed("The scan has not been analysed yet, or was analysed again. Reload the page.")
    if scan.problem and not note.strip():
        raise NotAllowed("This scan has not passed. Say what was found or done before you sign it.")
    scan.signed_by, scan.signed_at, scan.note = actor, now, note.strip()
    audit.record(session, actor, "signed a phantom scan", now, detail=f"Scan {scan.id}. {scan.note}".strip())


def make_baseline(session: Session, scan_id: int, now: datetime, actor: str) -> None:
    scan = find_scan(session, scan_id)
    if not (scan.report and scan.signed_by):
        raise NotAllowed("Only a scan that has been analysed and signed can be the baseline.")
    scan.baseline_since = now
    audit.record(session, actor, "set a phantom baseline", now, detail=f"Scan {scan.id}. {scan.imager.title}.")


def analyse_again(session: Session, scan_id: int) -> None:
    scan = find_scan(session, scan_id)
    if scan.signed_by or not scan.series:
        raise NotAllowed("A scan that is signed, or whose images were removed, cannot be analysed again.")
    scan.images, scan.report, scan.picture, scan.problem = 0, None, None, None
