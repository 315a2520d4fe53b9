"""Flagging a series that a planning system holds, when later objects put its planning CT, plan or REG in doubt."""

import logging
from dataclasses import replace
from datetime import datetime

from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.db.tables import Job, Series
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
    """Raise the flag of a version that the planning system holds, or lower it once the doubt has gone."""
    if not (doubts := _doubts(session, job, pairing)):
        accept(job, pairing)
        return
    why = f"{' '.join(doubts)} Check the series in the planning system, and then confirm it or replace it."
    flag = ReasonCode.INPUTS_IN_DOUBT.tag(f"Objects that came after it was sent put this series in doubt. {why}")
    if job.flag != flag:
        job.flag = flag
        audit.record(session, audit.NODE, "flagged the job", now, job, detail=why)
        log.warning("Job %d is flagged. %s", job.id, flag)


def accept(job: Job, pairing: Pairing) -> None:
    """Take today's evidence, plan and doubts for a converted job's own. What went into its series stays on record."""
    if job.inputs:
        used = job.inputs.pairing or pairing
        today = replace(used, planning_ct=pairing.planning_ct, plan=pairing.plan, dose=pairing.dose)
        job.inputs = replace(job.inputs, pairing=replace(today, reg=replace(used.reg, doubt=pairing.reg.doubt)))
    job.flag = None


def _doubts(session: Session, job: Job, pairing: Pairing) -> list[str]:
    known = job.inputs.pairing if job.inputs else None
    used = session.get(Series, job.planning_id) if job.planning_id else None
    if used and pairing.planning_ct.uid not in ("", used.uid):
        return [f"Its planning CT is another. {pairing.planning_ct.evidence}"]
    if doubts := new_doubts(job, pairing):
        return doubts
    if known and known.plan.uid not in ("", pairing.plan.uid):
        return [pairing.plan.doubt or "The treated plan is another than the one that was taken for it."]
    return []
