"""What a job rests on and why, and what a physicist can choose in its place."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy.orm import Session

from sctnode.config import Config
from sctnode.db.queries import headers, images_of, planning_cts_of, series_with_uid
from sctnode.db.states import NEEDS_A_PERSON
from sctnode.db.tables import Job, Series
from sctnode.dicom.headers import COMPANION_NAMES, REG_KINDS, Header, Kind, Scan
from sctnode.dicom.identity import Identity, IdentityConflict, conflicts_among
from sctnode.dicom.resolver import Pairing, PatientObjects
from sctnode.dicom.resolver.likelihood import likeliest_first
from sctnode.dicom.resolver.plans import plans_on, structure_sets_on
from sctnode.dicom.resolver.regs import regs_of, target_of
from sctnode.dicom.shifts import Shifts
from sctnode.jobs.alignments import BONE, AlignmentOption, alignment_options, reg_title, setup_of, shifts_of
from sctnode.jobs.pairing import objects_of, pairing_of
from sctnode.operations.scan_view import ScanView, scan_view
from sctnode.reasons import ReasonCode
from sctnode.web.views.wording import local_time


@dataclass(frozen=True)
class PlanningCtView(ScanView):
    plans: tuple[str, ...]
    structure_sets: tuple[str, ...]


@dataclass(frozen=True)
class InputView:
    """One of the resolver's answers."""

    what: str
    uid: str  # empty where there is none
    title: str
    evidence: str
    doubt: str


@dataclass(frozen=True)
class AlignmentsView:
    shifts_are: str  # what they are measured from
    used: Shifts | None
    used_key: str  # of the option that is in use; empty for typed shifts or a shared frame
    options: tuple[AlignmentOption, ...]


@dataclass(frozen=True)
class JobInputs:
    planning_cts: tuple[PlanningCtView, ...]  # the patient's, the likeliest first
    inputs: tuple[InputView, ...]
    alignments: AlignmentsView | None
    identity_conflicts: tuple[IdentityConflict, ...]


def job_inputs(session: Session, job: Job, config: Config) -> JobInputs:
    """A converted job shows what it was converted with, and any other what it would be."""
    objects = objects_of(session, job.cbct, config)
    planning = session.get(Series, job.planning_id) if job.planning_id else None
    ct, today = objects.ct(planning.uid) if planning else None, pairing_of(session, job, objects)
    pairing = job.inputs.pairing if job.series_uid and job.inputs else today
    series = {each.uid: each for each in planning_cts_of(session, job.cbct)}
    in_doubt = job.state in NEEDS_A_PERSON or job.approved_by
    return JobInputs(
        tuple(_planning_ct(objects, each, series[each.uid], job) for each in likeliest_first(objects)),
        tuple(_inputs(session, objects, pairing)) if pairing else (),
        _alignments(session, job, objects, ct, pairing) if ct else None,
        conflicts_among(_identities(session, job, objects, pairing or today)) if in_doubt else (),
    )


def _title_of(header: Header) -> str:
    """Of a REG, a structure set, a plan or a dose."""
    if header.kind in REG_KINDS:
        return reg_title(header)
    status = header.approval.lower(), "verification" if header.plan_intent == "VERIFICATION" else ""
    made = local_time(header.acquired) if header.acquired else ""
    return ", ".join(filter(None, [header.label or header.description or "No label", *status, made]))


def _planning_ct(objects: PatientObjects, ct: Scan, series: Series, job: Job) -> PlanningCtView:
    return PlanningCtView(
        **vars(scan_view(series, job.cbct)),
        plans=tuple(map(_title_of, plans_on(objects, ct))),
        structure_sets=tuple(map(_title_of, structure_sets_on(objects, ct))),
    )


def _inputs(session: Session, objects: PatientObjects, pairing: Pairing) -> Iterator[InputView]:
    answers = {"Planning CT": pairing.planning_ct}
    if pairing.planning_ct.uid not in ("", pairing.grey_scale_ct.uid):
        answers["Grey scale"] = pairing.grey_scale_ct
    answers |= {"Structure set": pairing.structure_set, "Plan": pairing.plan, "Planned dose": pairing.dose}
    for what, answer in (answers | {"REG": pairing.reg}).items():
        header = objects.companion(answer.uid)
        title = _title_of(header) if header else ""
        if objects.ct(answer.uid):
            title = series_with_uid(session, answer.uid).title
        if answer.uid or answer.doubt:
            yield InputView(what, answer.uid, title, answer.evidence, answer.doubt)


def _alignments(
    session: Session, job: Job, objects: PatientObjects, ct: Scan, pairing: Pairing | None
) -> AlignmentsView:
    setup = setup_of(session, job, objects, ct)
    options = alignment_options(session, job, objects, ct, setup)
    used, reg_uid = shifts_of(job.result, setup), pairing.reg.uid if pairing else ""
    keys = {"own registration": BONE, "typed shifts": "", "shared frame": ""}
    used_key = keys.get(job.result.alignment, reg_uid) if job.result and used else ""
    return AlignmentsView(setup.description, used, used_key, tuple(options))


def _identities(
    session: Session, job: Job, objects: PatientObjects, pairing: Pairing
) -> Iterator[tuple[str, Identity]]:
    yield from (("CBCT", image.identity) for image in headers(images_of(session, job.cbct)))
    for uid, what in pairing.ct_names.items():
        yield from ((what, image.identity) for image in headers(images_of(session, series_with_uid(session, uid))))
    if pairing.planning_ct.code is ReasonCode.OTHER_PATIENT:
        frame_uids = {job.cbct.frame_uid}.union(*(target_of(reg, objects.cbct).frame_uids for reg in regs_of(objects)))
        yield from (("planning CT", ct.header.identity) for ct in objects.cts if ct.frame_uid in frame_uids)
    scans = [objects.cbct, *filter(None, map(objects.ct, pairing.ct_names))]
    for each in objects.of_kind(*COMPANION_NAMES):
        lists_them = each.kind is Kind.RTSTRUCT and any(scan.is_among(each.listings) for scan in scans)
        if lists_them or each.sop_instance_uid in pairing.companion_uids:
            yield COMPANION_NAMES[each.kind], each.identity
