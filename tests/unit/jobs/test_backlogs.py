"""Old CBCTs that come at once, time limits across an outage, and a model that is withdrawn."""

from datetime import timedelta

import pytest

from clinic import scans
from clinic.reports import VARIAN
from sctnode.coverage import ScanType
from sctnode.db.commissioning_records import Terms
from sctnode.db.tables import Commissioning, StoredModel
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.errors import NotAllowed
from sctnode.jobs import actions
from sctnode.jobs.deliveries import overdue_job_ids
from sctnode.method import METHOD_VERSION
from sctnode.operations.conditions import AlertKind, current_alerts
from sctnode.registry.models import withdraw_commissioning

HOUR, WEEK = 3600, 7 * 86_400


def push_old(bench, count):
    day = f"{bench.now - timedelta(days=9):%Y%m%d}"
    for _ in range(count):
        dates = dict.fromkeys(("SeriesDate", "AcquisitionDate", "ContentDate"), day)
        bench.push_fraction(PatientID=f"OLD-{len(bench.jobs)}", **dates)


def test_todays_cbct_is_converted_and_sent_before_old_ones(bench):
    push_old(bench, 2)
    bench.convert()
    bench.push_fraction()
    assert bench.claim(1) is None
    bench.convert()
    assert bench.claim(1)
    bench.wait(1)
    with bench.database.reading() as session:
        assert overdue_job_ids(session, bench.now) == [3, 2]


def test_a_burst_of_old_cbcts_waits_for_one_word_which_covers_its_rest(bench):
    bench.configure(limits={"old_cbcts": 2})
    push_old(bench, 1)
    bench.deliver()
    push_old(bench, 1)
    claim = bench.claim()
    push_old(bench, 2)
    assert not bench.finish(claim)
    bench.push_fraction()
    bench.deliver()
    assert bench.states == ["delivered", "held", "held", "held", "delivered"]
    with bench.database.reading() as session:
        alerts = current_alerts(session, bench.config, bench.now, bench.now)
    assert [each.kind for each in alerts if each.job_id] == [AlertKind.BURST]
    assert actions.Action.PROCEED not in actions.possible_actions(bench.jobs[1])
    bench.act(actions.convert_burst, 3)
    push_old(bench, 1)
    assert bench.states == ["delivered", "queued", "queued", "queued", "delivered", "queued"]
    with pytest.raises(NotAllowed):
        bench.act(actions.cancel_burst, 3)

    bench.wait(HOUR)
    push_old(bench, 2)
    assert bench.states[6:] == ["queued"] * 2
    push_old(bench, 1)
    bench.act(actions.cancel_burst)
    assert bench.states[5:] == ["queued", "cancelled", "cancelled", "cancelled"]


def test_a_job_that_waits_for_its_turn_does_not_fail_for_want_of_a_worker(bench):
    bench.push_fraction()
    bench.wait(5 * HOUR)
    bench.push_fraction(PatientID="OTHER")
    bench.deliver()
    bench.wait(5 * HOUR)
    assert bench.states[0] == "queued"
    bench.wait(HOUR)
    assert bench.jobs[0].reason.endswith("[no-worker]")


def test_a_week_down_counts_against_no_limit(bench):
    bench.push_fraction(PatientID="SENDING")
    bench.convert()
    bench.push_fraction(PatientID="QUEUED")
    bench.push(*scans.planning_ct(PatientID="NO-REG"), *scans.varian_cbct(PatientID="NO-REG"))
    bench.push(*scans.elekta_cbct(PatientID="NO-CT"))
    cbct = scans.elekta_cbct(PatientID="GAP")
    bench.push(*cbct[:5], *cbct[6:])
    bench.keep_time(300, running=True)
    bench.wait(0)
    before = ["sending", "queued", "waiting", "waiting", "receiving"]
    assert bench.states == before
    bench.wait(WEEK)
    assert bench.states == before
    bench.keep_time()
    bench.keep_time(290, running=True)
    bench.wait(0)
    assert bench.states == before
    bench.keep_time(20)
    bench.wait(0)
    assert bench.states == ["sending", "queued", "queued", "waiting", "failed"]
    bench.keep_time(4 * 24 * HOUR, running=True)
    bench.wait(0)
    assert bench.states == ["failed", "failed", "failed", "held", "failed"]


def test_withdrawing_a_model_holds_what_is_on_its_way_until_it_is_approved_anew(bench):
    model = StoredModel(sha256="0" * 64, name="m", added_at=bench.now, added_by="a")
    report = {"report": "r", "report_sha256": "", "simulated": False}
    model.commissionings = [Commissioning(physicist="p", at=bench.now, actor="a", **report)]
    with bench.database.writing() as session:
        session.add(model)
    bench.push_fraction(PatientID="APPROVED")
    bench.convert(commissioned=True, hold_reasons=("Look.",))
    bench.act(actions.approve)
    bench.push_fraction(PatientID="RETRYING")
    bench.convert(commissioned=True)
    bench.send("away")
    with bench.database.writing() as session:
        withdraw_commissioning(session, session.get_one(StoredModel, 1), bench.now, "maria")
    assert bench.send(job_id=1) is None
    assert [job.reason.endswith("[model-withdrawn]") for job in bench.jobs] == [True, True]
    bench.act(actions.approve)
    bench.send()
    assert bench.states == ["held", "delivered"]


@pytest.mark.parametrize(("site", "state"), [("pelvis", "sending"), ("thorax", "held")])
def test_a_new_commissioning_lifts_a_withdrawal_only_for_the_scans_that_it_covers(bench, site, state):
    bench.push_fraction()
    protocol, model = ImagingProtocol(), StoredModel(sha256="0" * 64, name="m", added_at=bench.now, added_by="a")
    signed = {"physicist": "p", "at": bench.now, "actor": "a", "report": "r", "report_sha256": "", "simulated": False}
    model.commissionings = [
        Commissioning(**signed, withdrawn_at=bench.now),
        Commissioning(**signed, method=METHOD_VERSION, terms=Terms(covers=(ScanType(site, protocol),))),
    ]
    with bench.database.writing() as session:
        session.add(model)
    bench.convert(commissioned=True, scan_types=(ScanType("pelvis", protocol),))
    assert bench.states == [state]


def test_a_series_on_its_way_is_held_once_a_newer_commissioning_leaves_its_site_out(bench):
    head, pelvis = ScanType("head and neck", VARIAN), ScanType("pelvis", VARIAN)
    fields = {"report": "r", "report_sha256": "", "simulated": False, "method": METHOD_VERSION, "at": bench.now}
    rows = [
        Commissioning(physicist="p", actor="a", terms=terms, **fields)
        for terms in (Terms((head, pelvis)), Terms((head,), left_out=(pelvis,)))
    ]
    for scan_type in (head, pelvis):
        bench.push_fraction(PatientID=scan_type.site)
        bench.convert(commissioned=True, scan_types=(scan_type,))
    with bench.database.writing() as session:
        session.add(StoredModel(sha256="0" * 64, name="m", added_at=bench.now, added_by="a", commissionings=rows))
    bench.send(job_id=1)
    bench.send(job_id=2)
    assert bench.states == ["delivered", "held"]
