"""What a model's commissionings cover together, and what about them needs a physicist."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy.orm import Session

from sctnode.clock import site_time
from sctnode.commissioning.verdict import SELF_TEST
from sctnode.coverage import NO_COVERAGE, Acceptance, Coverage, ScanType
from sctnode.db.tables import Commissioning, StoredModel
from sctnode.reasons import ReasonCode
from sctnode.registry.models import label, lapse_of, list_models

REVIEW_NOTICE = timedelta(days=30)


@dataclass(frozen=True)
class Concern:
    about: str  # what tells it from the others of its kind
    text: str


def covered_scan_types(model: StoredModel) -> dict[ScanType, Commissioning]:
    """Of the commissionings whose reports have a type of scan, the newest decides on it."""
    covered: dict[ScanType, Commissioning] = {}
    for each in reversed(model.current_commissionings):
        if not each.awaits_signature:
            covered = {scan_type: by for scan_type, by in covered.items() if scan_type not in each.terms.left_out}
            covered |= dict.fromkeys(each.terms.covers, each)
    return covered


def commissionings_in_force(model: StoredModel) -> dict[Commissioning, frozenset[ScanType]]:
    covered = covered_scan_types(model)
    return {by: frozenset(each for each in covered if covered[each] is by) for by in covered.values()}


def coverage_of(model: StoredModel | None, data_dir: Path) -> Coverage:
    """It clears no series until `SelfTester.tested` has been through it."""
    if model is None:
        return NO_COVERAGE
    if acceptances := tuple(
        Acceptance(each.id, scan_types, (data_dir / each.report).with_name(SELF_TEST), each.terms.self_test_sha256)
        for each, scan_types in commissionings_in_force(model).items()
    ):
        return Coverage(acceptances)
    if model.current_commissionings:
        awaited = f"The commissioning of {label(model)} awaits its second signature, so the series is NONCLINICAL."
        return Coverage(why_none=ReasonCode.NOT_COMMISSIONED.tag(awaited))
    return Coverage(why_none=ReasonCode.METHOD_CHANGED.tag(lapse)) if (lapse := lapse_of(model)) else NO_COVERAGE


def reviews_due(model: StoredModel, now: datetime) -> Iterator[Concern]:
    today = site_time(now).date()
    for each in commissionings_in_force(model):
        if (day := each.terms.review_on) and day - REVIEW_NOTICE <= today:
            tense = "was" if day < today else "is"
            yield Concern(
                f"{each.id}:{tense}",
                f"The commissioning of {label(model)} {tense} due for review on {day}. "
                "Review it and run `sctnode model commission` again, or withdraw it.",
            )


def failed_self_tests(model: StoredModel) -> Iterator[Concern]:
    runs = ((each.id, each.last_self_test) for each in commissionings_in_force(model))
    return (Concern(str(number), run.outcome) for number, run in runs if run and not run.passed)


def concerns_about(model: StoredModel, now: datetime) -> list[str]:
    return [each.text for each in (*failed_self_tests(model), *reviews_due(model, now))]


def commissioning_concerns(session: Session, now: datetime) -> list[str]:
    """Of every model, since a person can choose any for a job."""
    return [text for model in list_models(session) for text in concerns_about(model, now)]
