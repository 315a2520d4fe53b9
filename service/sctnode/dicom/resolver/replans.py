"""Which of a patient's plans is the current one, for a CBCT that does not name its own."""

from collections.abc import Sequence
from datetime import datetime

from sctnode.dicom.headers import Header
from sctnode.dicom.resolver.objects import PatientObjects
from sctnode.dicom.resolver.plans import made_on, named_plan_uids, possible_plans, without_drafts


def looks_like_a_replan(objects: PatientObjects) -> bool:
    """Whether the missing plan that the CBCT names follows another, which has come or an earlier CBCT names."""
    if not (uids := named_plan_uids(objects, objects.cbct)):
        return False
    earlier = [other for other in objects.other_cbcts if objects.is_recent(other.header)]
    return bool(possible_plans(objects)) or any(named_plan_uids(objects, other) - uids for other in earlier)


def plans_in_force(objects: PatientObjects) -> list[Header]:
    """Those of an earlier course count only if there are no others, and their CT is there."""
    plans = possible_plans(objects)
    current = [plan for plan in plans if not is_of_an_earlier_course(objects, plan)]
    return without_drafts(current or [plan for plan in plans if objects.fitting(made_on(objects, plan))])


def is_of_an_earlier_course(objects: PatientObjects, plan: Header) -> bool:
    if plan.acquired:
        return objects.is_old(plan)
    cts = objects.fitting(made_on(objects, plan))
    return bool(cts) and all(objects.is_old(ct.header) for ct in cts)


def current_plan(objects: PatientObjects, plans: Sequence[Header]) -> Header | None:
    """The newest plan on the CT that has taken over from all others."""
    places = {plan: _place(objects, plan) for plan in plans}
    winners = [
        plan
        for plan in plans
        if all(places[other] == places[plan] or _replaces(objects, plan, other) for other in plans)
    ]
    return max(winners, key=lambda plan: plan.acquired or datetime.min, default=None)


def _place(objects: PatientObjects, plan: Header) -> object:
    """Equal for the plans on one CT, whether or not it has come."""
    reference = made_on(objects, plan)
    return objects.fitting(reference) or reference.series_uids or reference.frame_uids


def _replaces(objects: PatientObjects, plan: Header, other: Header) -> bool:
    """A replan is made on a later day, on a later CT. Unapproved on a synthetic CT, it may be a recalculation."""
    cts, other_cts = (objects.fitting(made_on(objects, each)) for each in (plan, other))
    if plan.approval != "APPROVED" and (other.approval == "APPROVED" or any(ct.is_synthetic for ct in cts)):
        return False
    later_ct = any(_is_of_a_later_day(ct.header, earlier.header) for ct in cts for earlier in other_cts)
    return _is_of_a_later_day(plan, other) and (later_ct or not cts or not other_cts)


def _is_of_a_later_day(header: Header, other: Header) -> bool:
    return bool(header.acquired and other.acquired and header.acquired.date() > other.acquired.date())
