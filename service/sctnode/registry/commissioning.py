"""Recording a commissioning, and its second signature."""

import hashlib
import uuid
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.accounts.audit import record
from sctnode.coverage import listed
from sctnode.data_dir import REPORTS
from sctnode.db.commissioning_records import Signature, Terms
from sctnode.db.states import State
from sctnode.db.tables import Commissioning, Job, StoredModel
from sctnode.dicom.folders import publish
from sctnode.errors import SctnodeError
from sctnode.method import METHOD_VERSION
from sctnode.registry.model_coverage import covered_scan_types
from sctnode.registry.models import label
from sctnode.registry.reports import REPORT, Report


def commission(
    session: Session, data_dir: Path, model: StoredModel, report: Report, terms: Terms, signature: Signature
) -> None:
    folder = f"{REPORTS}/{model.sha256[:12]}-{signature.at:%Y%m%d}-{uuid.uuid4().hex[:8]}"
    publish(data_dir / folder, report.files.items())
    model.commissionings.append(
        Commissioning(
            physicist=signature.physicist,
            at=signature.at,
            actor=signature.actor,
            report=f"{folder}/{REPORT}",
            report_sha256=hashlib.sha256(report.files[REPORT]).hexdigest(),
            simulated=report.simulated,
            method=METHOD_VERSION,
            terms=terms,
        )
    )
    detail = f"{label(model)}, under method {METHOD_VERSION}, by {signature.physicist}, on {folder}"
    override = terms.override_reason and f". Override: {terms.override_reason}"
    detail = f"{detail}, for {listed(terms.covers)}{override}"
    record(session, signature.actor, "commissioned a model", signature.at, detail=detail)


def countersign(session: Session, model: StoredModel, signature: Signature) -> None:
    """Sign the newest commissioning that awaits it, or else the newest."""
    awaiting = [each for each in model.current_commissionings if each.awaits_signature]
    newest = next(iter(awaiting or model.current_commissionings), None)
    if newest is None or newest.second_signature:
        raise SctnodeError(f"{label(model)} has no commissioning that lacks a second signature.")
    if newest.physicist.casefold().split() == signature.physicist.casefold().split():
        raise SctnodeError(f"{newest.physicist} commissioned it. The second signature must be another person's.")
    newest.second_signature = signature
    detail = f"{label(model)}, by {signature.physicist}, on {Path(newest.report).parent}"
    record(session, signature.actor, "countersigned a commissioning", signature.at, detail=detail)


def held_for_commissioning(session: Session, model: StoredModel) -> list[Job]:
    """The held jobs whose series this model made as NONCLINICAL or by another method, and that it may cover now."""
    covered = set(covered_scan_types(model))
    protocols = {each.protocol for each in covered}
    return [
        job
        for job in session.scalars(select(Job).filter_by(state=State.HELD, model_hash=model.sha256).order_by(Job.id))
        if job.result and (not job.result.commissioned or job.result.method != METHOD_VERSION)
        if job.cbct.header.protocol in protocols and covered.issuperset(job.result.scan_types)
    ]
