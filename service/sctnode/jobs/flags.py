"""Flagging a job that was sent, when objects that came afterwards put its planning CT, plan or REG in doubt."""

import logging
from dataclasses import replace
from datetime import datetime

from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.db.tables import Job
from sctnode.dicom.resolver import Pairing
from sctnode.reasons import ReasonCode

log = logging.getLogger(__name__)


def new_doubts(job: Job, pairing: Pairing) -> list[str]:
    """The doubts in today's pairing that were not known when the job was converted, or last confirmed."""
    known = job.inputs.pairing if job.inputs else None
    if known is None and job.approved_by and not pairing.obstacle:
        return []  # its doubts were not stored, but a person saw them
    doubts = [pairing.obstacle.doubt] if pairing.obstacle else pairing.doubts
    return [doubt for doubt in doubts if not known or doubt not in known.doubts]


def update_flag(session: Session, job: Job, pairing: Pairing, now: datetime) -> None:
    """Raise the flag, or lower it once the doubt has gone."""
    known, doubts = job.inputs.pairing if job.inputs else None, new_doubts(job, pairing)
    if not doubts and known and known.plan.uid not in ("", pairing.plan.uid):
        doubts = [pairing.plan.doubt or "Another plan than the one that was used is now the treated one."]
    if doubts and job.sent_at:
        advice = "Check the series in the planning system, then confirm its planning CT or choose another."
        raise_flag(session, job, f"{' '.join(doubts)} {advice}", now)
    else:
        accept(job, pairing)


def raise_flag(session: Session, job: Job, why: str, now: datetime) -> None:
    flag = ReasonCode.INPUTS_IN_DOUBT.tag(f"Objects that came after it was sent put this series in doubt. {why}")
    if job.flag != flag:
        job.flag = flag
        audit.record(session, audit.NODE, "flagged the job", now, job, detail=why)
        log.warning("Job %d is flagged. %s", job.id, flag)


def accept(job: Job, pairing: Pairing) -> None:
    """Keep today's pairing as the converted job's, but for the structure set, which it was converted with."""
    if job.inputs:
        used = job.inputs.pairing or pairing
        job.inputs = replace(job.inputs, pairing=replace(pairing, structure_set=used.structure_set))
    job.flag = None
