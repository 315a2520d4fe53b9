"""Which planning CT a CBCT belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from sqlalchemy.orm import Session

from sctnode.db.queries import own_series, planning_cts_of, series_holding, series_in_frames
from sctnode.db.tables import Job, Series
from sctnode.dicom.completeness import is_about, listed_uids
from sctnode.dicom.headers import REG_KINDS, Header, Kind
from sctnode.reasons import ReasonCode

CHOOSE = "Choose one with `sctnode jobs choose`."


@dataclass(frozen=True)
class Paired:
    planning: Series
    named: bool  # by a person, a REG or a plan; else it was only the one that fits


@dataclass(frozen=True)
class Unpaired:
    code: ReasonCode
    reason: str
    may_come: bool = False  # then it is worth waiting, before a person is asked


@dataclass(frozen=True)
class _Naming:
    """An object that names a planning CT, and those of the patient's that fit."""

    by: str
    frame_uids: frozenset[str]
    fitting: frozenset[Series]
    series_uids: frozenset[str]


def pair(
    session: Session, job: Job, cbct: Sequence[Header], companions: Sequence[Header], max_age_days: int
) -> Paired | Unpaired:
    if not job.cbct.patient_id:
        return Unpaired(
            ReasonCode.NO_PATIENT_ID,
            "The CBCT has no PatientID, so no planning CT can match it. Scan or export it with the ID set.",
        )
    candidates = planning_cts_of(session, job.cbct)
    if chosen := next((ct for ct in candidates if ct.id == job.chosen_planning_id), None):
        return Paired(chosen, named=True)
    regs = regs_placing(cbct, companions, candidates)
    plan_uids = named_plans(cbct, companions)
    namings = [
        *_by_regs(session, job.cbct, regs, candidates),
        *_by_plans(session, job.cbct, plan_uids, companions, candidates),
    ]
    if absent := [naming for naming in namings if not naming.fitting]:
        if own_series(session, absent[0].series_uids):
            return Unpaired(
                ReasonCode.PLANNED_ON_SYNTHETIC_CT,
                f"The {absent[0].by} names a synthetic CT of this node, which is no planning CT. {CHOOSE}",
            )
        return _absent(session, job.cbct, absent[0].frame_uids, f"The planning CT that the {absent[0].by} names")
    if namings:
        named = [ct for ct in candidates if all(ct in naming.fitting for naming in namings)]
        if not named:
            return Unpaired(
                ReasonCode.AMBIGUOUS_PLANNING_CT, f"The CBCT's REGs or its plan name different planning CTs. {CHOOSE}"
            )
        return _only(job, named, f"fit what the {namings[0].by} names", named=True)
    if sharing := _sharing_a_frame(cbct, candidates):
        return _only(job, sharing, "share the CBCT's frame of reference")
    if not candidates:
        return _absent(session, job.cbct, frozenset(), "A planning CT for this patient")
    if used := _used(job, candidates):
        return Paired(used, named=False)
    plans_here = {each.sop_instance_uid for each in companions if each.kind is Kind.RTPLAN}
    if plan_uids and plans_here and not plan_uids & plans_here:
        # The sign of a replan, whose CT may not have come either.
        return Unpaired(
            ReasonCode.PLANNING_CT_MISSING,
            "The CBCT names a plan that has not come, and the node has only others.",
            may_come=True,
        )
    return _only_recent(job, candidates, max_age_days)


def named_plans(cbct: Sequence[Header], companions: Sequence[Header]) -> frozenset[str]:
    """The plans that the CBCT names, or that its REG or the linac's structure set does."""
    namers = [*cbct, *(each for each in companions if each.plan_uids and listed_uids(cbct, [each]))]
    return frozenset[str]().union(*(each.plan_uids for each in namers))


def listed_series(header: Header) -> frozenset[str]:
    return frozenset(listing.series_uid for listing in header.listings) - {""}


def scan_date(series: Series) -> date:
    return (series.header.acquired or series.last_image_at).date()


def regs_placing(cbct: Sequence[Header], companions: Sequence[Header], candidates: Sequence[Series]) -> list[Header]:
    """The REGs that are about this CBCT, as far as that can be told before its planning CT is known."""
    if sharing := _sharing_a_frame(cbct, candidates):
        return [reg for reg in companions if is_about(reg, cbct, [sharing[0].header])]
    regs = [each for each in companions if each.kind in REG_KINDS]
    return [reg for reg in regs if listed_uids(cbct, [reg]) or cbct[0].frame_uid in reg.referenced_frame_uids]


def _sharing_a_frame(cbct: Sequence[Header], candidates: Sequence[Series]) -> list[Series]:
    return [ct for ct in candidates if ct.frame_uid and ct.frame_uid == cbct[0].frame_uid]


def _by_regs(session: Session, cbct: Series, regs: Sequence[Header], candidates: Sequence[Series]) -> list[_Naming]:
    namings = []
    for reg in regs:
        frame_uids = (reg.referenced_frame_uids - {cbct.frame_uid}) or reg.referenced_frame_uids
        known = [series for series in series_in_frames(session, frame_uids) if series is not cbct]
        naming = _Naming("REG", frame_uids, _fitting(session, cbct, reg, frame_uids, candidates), listed_series(reg))
        between_cbcts = cbct.frame_uid not in frame_uids and known and all(series.is_cbct for series in known)
        if naming.fitting or not between_cbcts:
            namings.append(naming)
    return namings


def _by_plans(
    session: Session,
    cbct: Series,
    plan_uids: frozenset[str],
    companions: Sequence[Header],
    candidates: Sequence[Series],
) -> list[_Naming]:
    """The planning CTs that each of the CBCT's plans names. A plan that the node was never sent names none."""
    namings = []
    for plan in (each for each in companions if each.sop_instance_uid in plan_uids):
        drawn = (each for each in companions if each.sop_instance_uid in plan.structure_set_uids)
        namer = next((each for each in drawn if each.kind is Kind.RTSTRUCT), plan)
        frame_uids = (namer.referenced_frame_uids or frozenset({plan.frame_uid})) - {""}
        if frame_uids or namer.listings:
            fitting = _fitting(session, cbct, namer, frame_uids, candidates)
            namings.append(_Naming("plan", frame_uids, fitting, listed_series(namer)))
    return namings


def _fitting(
    session: Session, cbct: Series, namer: Header, frame_uids: frozenset[str], candidates: Sequence[Series]
) -> frozenset[Series]:
    """The candidates that fit what `namer` refers to.

    Where it lists images, another series in the same frame, such as another breathing phase, does not fit.
    """
    listed = [
        {listing.series_uid} if listing.series_uid else series_holding(session, listing.instance_uids)
        for listing in namer.listings
        if listing.series_uid or listing.instance_uids
    ]
    if others := [series_uids for series_uids in listed if cbct.uid not in series_uids]:
        return frozenset(ct for ct in candidates if any(ct.uid in series_uids for series_uids in others))
    return frozenset(ct for ct in candidates if ct.frame_uid in frame_uids)


def _absent(session: Session, cbct: Series, frame_uids: frozenset[str], what: str) -> Unpaired:
    in_frame = series_in_frames(session, {*frame_uids, cbct.frame_uid})
    if any(not series.is_cbct and series.patient_id != cbct.patient_id for series in in_frame):
        return Unpaired(
            ReasonCode.OTHER_PATIENT,
            "The CBCT refers to a planning CT with another PatientID. Check whose scans these are.",
        )
    return Unpaired(ReasonCode.PLANNING_CT_MISSING, f"{what} has not come.", may_come=True)


def _only_recent(job: Job, candidates: Sequence[Series], max_age_days: int) -> Paired | Unpaired:
    ages = {ct: (scan_date(job.cbct) - scan_date(ct)).days for ct in candidates}
    recent = [ct for ct, days in ages.items() if abs(days) <= max_age_days]
    if all(ages[ct] < 0 for ct in recent):
        return Unpaired(
            ReasonCode.NO_RECENT_PLANNING_CT,
            f"Nothing names a planning CT, and the patient has none from the {max_age_days} days before the CBCT. "
            "Send the right one, or choose one with `sctnode jobs choose`.",
        )
    return _only(job, recent, "are recent, and nothing names one of them")


def _only(job: Job, fitting: Sequence[Series], how: str, *, named: bool = False) -> Paired | Unpaired:
    one = fitting[0] if len(fitting) == 1 else _used(job, fitting)
    return (
        Paired(one, named)
        if one
        else Unpaired(ReasonCode.AMBIGUOUS_PLANNING_CT, f"{len(fitting)} planning CTs {how}. {CHOOSE}")
    )


def _used(job: Job, candidates: Sequence[Series]) -> Series | None:
    """The candidate that the job was already converted with.

    So a replanning CT that comes later does not reopen converted fractions.
    """
    return next((ct for ct in candidates if job.series_uid and ct.id == job.planning_id), None)
