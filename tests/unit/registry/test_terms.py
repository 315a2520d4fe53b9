"""What a report and a physicist's decision come to, and what several commissionings cover together."""

from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from pydantic import ValidationError

from clinic.reports import VARIAN, figures, good
from sctnode.commissioning.verdict import Verdict
from sctnode.config.commissioning import CommissioningSettings, Tolerances
from sctnode.coverage import ScanType
from sctnode.db.tables import Commissioning, StoredModel
from sctnode.errors import SctnodeError
from sctnode.method import METHOD_VERSION
from sctnode.registry.model_coverage import coverage_of, covered_scan_types, reviews_due
from sctnode.registry.reports import Report
from sctnode.registry.terms import Decision, terms_of

TODAY, REASON = date(2026, 3, 1), "Agreed at the physics meeting"
OTHER = replace(VARIAN, kv="125")
HEAD, PELVIS = ScanType("head and neck", VARIAN), ScanType("pelvis", OTHER)
PELVISES = figures(site="pelvis", protocols=(good(OTHER, 12),))


def terms(*sites, simulated=False, in_report=None, node=None, **decision):
    verdicts = tuple(Verdict(each, Tolerances(**in_report or {})) for each in sites)
    report, settings = Report({}, simulated, (), verdicts, ""), CommissioningSettings(**node or {})
    return terms_of(report, Decision("M. Curie", **decision), settings, TODAY)


def model_with(*all_terms):
    rows = [
        Commissioning(id=number, terms=each, method=METHOD_VERSION, report="report.json")
        for number, each in enumerate(all_terms)
    ]
    return StoredModel(name="ours", sha256="0" * 64, commissionings=rows)


@pytest.mark.parametrize(
    ("figure", "just_passing", "failing"),
    [
        ("patients", 10, 9),
        ("protocols", (good(VARIAN, 3),), (good(VARIAN, 2), good(OTHER, 2))),
        ("mae_hu", 60, 60.1),
        ("path_error_mm", 3, 3.01),
        ("surviving_changes_percent", 90, 89),
        ("target_dose_percent", 2, 2.01),
        ("gamma_percent", 95, 94.9),
        ("gamma_percent", 95, None),
        ("held_percent", 20, 25),
    ],
)
def test_each_tolerance_alone_fails_a_report_which_then_needs_an_override(figure, just_passing, failing):
    assert terms(figures(**{figure: just_passing})).covers == (HEAD,)
    with pytest.raises(SctnodeError, match="does not pass"):
        terms(figures(**{figure: failing}))
    overridden = terms(figures(**{figure: failing}), override_reason=REASON)
    assert (overridden.override_reason, HEAD in overridden.covers) == (REASON, True)
    assert len(overridden.failures) == (3 if figure == "protocols" else 1)


def test_a_site_must_pass_by_the_reports_tolerances_and_by_the_nodes_own():
    strict = {"mae_hu": 30}
    for settings in ({"in_report": strict}, {"node": {"tolerances": strict}}, {"node": {"sites": {"pelvis": strict}}}):
        with pytest.raises(SctnodeError, match=r"pelvis: MAE, mean \(HU\) is 35.0, and must be at most 30"):
            terms(PELVISES, **settings)
    assert terms(figures(), node={"sites": {"pelvis": strict}}).covers
    with pytest.raises(SctnodeError, match="at least 20"):
        terms(PELVISES, node={"tolerances": {"patients": 20}, "sites": {"pelvis": {"mae_hu": 50}}})
    with pytest.raises(ValidationError, match="a body site is one of"):
        CommissioningSettings(sites={"prostate": strict})


def test_a_site_is_covered_only_with_the_protocols_that_enough_of_its_own_patients_had():
    heads = figures(protocols=(good(VARIAN, 10), good(OTHER, 2)))
    made = terms(heads, PELVISES)
    assert (made.covers, made.left_out) == ((HEAD, PELVIS), (replace(HEAD, protocol=OTHER),))


def test_a_protocol_that_fails_by_itself_is_covered_only_by_an_override_which_records_that():
    heads = figures(protocols=(good(VARIAN, 12), replace(good(OTHER, 3), mae_hu=120)), mae_hu=52)
    assert terms(heads).covers == (HEAD,)
    overridden = terms(heads, override_reason=REASON)
    assert (len(overridden.covers), ["125 kV): MAE" in each for each in overridden.failures]) == (2, [True])


def test_a_failing_site_can_be_left_out_and_that_ends_its_earlier_commissioning():
    later = terms(figures(), replace(PELVISES, mae_hu=90), sites_left_out=["pelvis"])
    assert (later.covers, later.failures) == ((HEAD,), ())
    assert set(covered_scan_types(model_with(terms(PELVISES), terms(figures())))) == {HEAD, PELVIS}
    assert set(covered_scan_types(model_with(terms(PELVISES), later))) == {HEAD}


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        ({}, "are simulated"),
        ({"override_reason": " ok "}, "needs the reason"),
        ({"override_reason": REASON}, "would cover no CBCT"),
        ({"override_reason": REASON, "protocols": [VARIAN], "review_on": TODAY}, "after today"),
        ({"sites_left_out": ["head and neck"]}, "and not all"),
        ({"sites_left_out": ["head"]}, "body sites: head and neck"),
    ],
)
def test_a_simulated_report_needs_an_override_and_a_protocol(decision, message):
    with pytest.raises(SctnodeError, match=message):
        terms(figures(protocols=()), simulated=True, **decision)
    assert terms(figures(protocols=()), simulated=True, override_reason=REASON, protocols=[VARIAN]).covers == (HEAD,)


def test_a_report_that_names_its_protocols_is_not_stretched_to_another():
    with pytest.raises(SctnodeError, match="covers its own"):
        terms(figures(), override_reason=REASON, protocols=[OTHER])


def test_no_series_is_clinical_before_the_self_test_has_run():
    assert "[self-test-failed]" in coverage_of(model_with(terms(figures())), Path()).objection([HEAD])


@pytest.mark.parametrize(("day", "said"), [((1, 28), []), ((2, 1), ["is due"]), ((3, 3), ["was due"])])
def test_a_review_is_called_for_a_month_ahead(day, said):
    due = reviews_due(model_with(terms(figures())), datetime(2027, *day, 12, tzinfo=UTC))
    assert [words for each in due for words in ("is due", "was due") if words in each.text] == said
