"""What waits for a physicist on the QA page, each by what tells it from the others. No text here quotes a file."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.db.qa_tables import Imager, PhantomScan
from sctnode.qa.phantoms import UNSIGNED_PROBLEM


def drifts(session: Session) -> dict[str, str]:
    return {
        f"{each.id}:{each.drift_at}": f"An imager of {each.source} has drifted. {each.drift} See the QA page."
        for each in session.scalars(select(Imager).where(Imager.drift.is_not(None)).order_by(Imager.id))
    }


def phantom_failures(session: Session) -> dict[str, str]:
    return {
        str(each.id): f"Phantom scan {each.id} from {each.imager.source} has not passed. See the QA page."
        for each in session.scalars(select(PhantomScan).where(UNSIGNED_PROBLEM).order_by(PhantomScan.id))
    }
