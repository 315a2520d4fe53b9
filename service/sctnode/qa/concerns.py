"""What waits for a physicist on the QA page, as texts by their alerts' keys. No text here quotes a file."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.qa_tables import Imager, PhantomScan
from sctnode.qa.phantoms import UNSIGNED_PROBLEM, is_overdue


def drifts(session: Session) -> dict[str, str]:
    return {
        f"{each.id}:{each.drift_at}": f"An imager of {each.source} has drifted. {each.drift} See the QA page."
        for each in session.scalars(select(Imager).where(Imager.drift.is_not(None)).order_by(Imager.id))
    }


def phantom_failures(session: Session) -> dict[str, str]:
    return {
        str(each.id): f"Phantom scan {each.id} from {each.imager.source} {_outcome(each)}. See the QA page."
        for each in session.scalars(select(PhantomScan).where(UNSIGNED_PROBLEM).order_by(PhantomScan.id))
    }


def overdue_phantom_scans(session: Session, config: Config, now: datetime) -> dict[str, str]:
    return {
        str(each.id): f"Imager {each.id} of {each.source} has had no phantom scan in the last "
        f"{config.qa.phantom_days} days. The QA page names its protocol."
        for each in session.scalars(select(Imager).order_by(Imager.id)).all()
        if is_overdue(session, each, config, now)
    }


def _outcome(scan: PhantomScan) -> str:
    return "has not passed" if scan.report else "could not be analysed. If it is a patient's, it is not converted"
