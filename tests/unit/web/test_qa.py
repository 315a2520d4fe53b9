"""Routine QA on a node: phantom scans and drift, from their arrival to the alert and the page."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from pydantic import ValidationError
from sqlalchemy import select

import catphans
from clinic import inline, scans
from sctnode.config.qa import QaSettings
from sctnode.db.qa_tables import Imager, ImagerReading, PhantomScan
from sctnode.db.tables import Series
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.errors import SctnodeError
from sctnode.imaging.imager import ImagerFigures
from sctnode.operations.conditions import current_alerts
from sctnode.operations.erasure import erase
from sctnode.qa.drift import drift_across_patients, drift_within_patients
from sctnode.workers import phantom_task

USUAL = ImagerFigures(air=-990, water=20, noise=25, gain=1.0)


def attenuating(figures, by):
    return replace(figures, water=(figures.water + 1000) * by - 1000, noise=figures.noise * by, gain=figures.gain * by)


def alerts(bench):
    with bench.database.reading() as session:
        found = current_alerts(session, bench.config, bench.now, bench.now)
    return [each.text for each in found if each.kind in ("drift", "phantom", "phantom_due")]


def add_readings(bench, *days_ago):
    with bench.database.writing() as session:
        session.add_all(ImagerReading(imager_id=1, at=bench.now - timedelta(days), **vars(USUAL)) for days in days_ago)


def analyse(bench):
    phantom_task.PhantomTask(bench.database, bench.config, lambda: bench.now).run()


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(phantom_task, "call_in_child", lambda function, *arguments, **_: function(*arguments))


def test_a_phantom_is_analysed_judged_and_signed_and_gets_no_job(bench, visit, request):
    bench.configure(phantoms=[{"patient_id": ""}, {"patient_id": "qa-*"}])
    physicist, viewer = visit("physicist"), visit("viewer")
    inline.store(bench, *catphans.slices_of(catphans.scan()))
    assert "Waiting" in viewer.get("/qa").text
    analyse(bench)
    assert (bench.jobs, alerts(bench)) == ([], [])
    assert "Every reading is within tolerance" in viewer.get("/qa/scans/1").text
    assert viewer.press("/qa/scans/1/sign", images=44).status_code == 403
    assert "analysed again" in physicist.press("/qa/scans/1/sign", images=40).text
    assert "analysed and signed" in physicist.press("/qa/scans/1/baseline").text
    physicist.press("/qa/scans/1/sign", images=44)
    assert "This scan is the baseline" in physicist.press("/qa/scans/1/baseline").text

    request.getfixturevalue("in_this_process")
    inline.store(bench, *catphans.slices_of(catphans.denser(catphans.scan(), 1.2), "QA-CATPHAN"))
    analyse(bench)
    assert (bench.jobs, alerts(bench)) == ([], ["Phantom scan 2 from LINAC1 has not passed. See the QA page."])
    assert "Compared with the baseline" in viewer.get("/qa").text
    assert "Say what was found" in physicist.press("/qa/scans/2/sign", images=44).text
    physicist.press("/qa/scans/2/sign", images=44, note="<b>Service called</b>")
    assert alerts(bench) == []

    add_readings(bench, 60, 1)
    assert alerts(bench) == []
    with bench.database.writing() as session:
        session.get_one(PhantomScan, 1).received_at -= timedelta(days=36)
        session.get_one(PhantomScan, 2).received_at -= timedelta(days=36)
    assert "no phantom scan in the last 35 days" in alerts(bench)[0]

    erase(bench.database, bench.config, "QA-CATPHAN", "admin", bench.now)
    sheet = viewer.get("/api/qa/scans/2/sheet.html").text
    assert ("&lt;b&gt;Service called" in sheet, sheet.count("data:image/")) == (True, 2)
    assert viewer.get("/api/qa/scans/2/picture.jpg").content[:2] == b"\xff\xd8"
    assert "Baseline</small>" in viewer.get("/qa/imagers/1").text
    assert viewer.get("/qa/scans/3").status_code == 404


def test_a_patient_whom_a_rule_has_caught_is_told_of_and_can_still_be_converted(bench, monkeypatch):
    def refusing(*_, **__):
        raise SctnodeError("This is no scan of a Catphan.")

    monkeypatch.setattr(phantom_task, "call_in_child", refusing)
    bench.configure(phantoms=[{"patient_id": "Q*"}])
    planning, cbct = bench.push_fraction(PatientID="Q123")
    bench.wait(60)
    analyse(bench)
    assert (bench.jobs, ["it is not converted" in each for each in alerts(bench)]) == ([], [True])
    bench.configure()
    bench.push(*cbct)
    bench.wait(60)
    assert (bench.converts_with(planning), alerts(bench), inline.rows(bench, PhantomScan)) == (True, [], [])
    bench.configure(phantoms=[{"patient_id": "Q*"}])
    bench.push(*cbct)
    assert bench.states == ["cancelled"]


@pytest.mark.parametrize(
    "rule", [{}, {"patient_id": "*"}, {"patient_id": "?*"}, {"patient_name": "*^*"}, {"description": ""}]
)
def test_a_rule_that_fits_everyone_is_refused(rule, bench):
    with pytest.raises(ValidationError, match="every patient"):
        bench.configure(phantoms=[rule])


def test_a_drift_alerts_until_it_is_reviewed(bench, visit):
    planning, physicist = {}, visit("physicist")

    def fraction(patient_id, figures, **attributes):
        if patient_id not in planning:
            bench.push(*planning.setdefault(patient_id, scans.planning_ct(PatientID=patient_id)))
        cbct = scans.varian_cbct(PatientID=patient_id, **attributes)
        bench.push(*cbct, scans.reg(cbct, planning[patient_id]))
        bench.wait(60)
        bench.convert(imager=figures)
        bench.send()

    fraction("A", USUAL)
    fraction("B", attenuating(USUAL, 0.8))
    fraction("A", attenuating(USUAL, 1.2), KVP="140")
    fraction("A", attenuating(USUAL, 1.03))
    assert alerts(bench) == []
    assert "Collecting the baseline: 2 of 10" in physicist.get("/qa").text
    fraction("B", attenuating(USUAL, 0.8 * 1.2))
    (alert,) = alerts(bench)
    assert "water has moved by +163 HU" in alert
    assert "gain has moved by +20%" in alert
    assert "has drifted" in physicist.get("/").text
    assert "A drift was found" in physicist.get("/qa/imagers/1").text
    assert physicist.get("/api/qa/imagers/1/trend.png").content[:4] == b"\x89PNG"

    physicist.press("/qa/imagers/1/review", note="Looked")
    fraction("A", attenuating(USUAL, 1.12))
    assert alerts(bench) == []
    fraction("B", attenuating(USUAL, 0.8 * 1.2))
    assert "in the last 3 scans" in alerts(bench)[0]
    physicist.press("/qa/imagers/1/review", note="Calibrated", new_baseline="true")
    fraction("B", USUAL)
    assert alerts(bench) == []
    erase(bench.database, bench.config, "A", "admin", bench.now)
    with bench.database.reading() as session:
        kept = session.scalars(select(Series.patient_id).outerjoin_from(ImagerReading, Series)).all()
    assert sorted(kept, key=str) == [*"BBBB", *[None] * 4]


def test_a_phantom_scan_is_overdue_only_where_patients_are_scanned_and_a_rule_could_mark_one(bench, visit):
    bench.configure(phantoms=(rules := [{"patient_id": "qa-*"}]))
    viewer = visit("viewer")
    with bench.database.writing() as session:
        session.add(Imager(source="LINAC1", station="", protocol=ImagingProtocol()))
    add_readings(bench, 60)
    assert alerts(bench) == []
    add_readings(bench, 1)
    assert alerts(bench) == [
        "Imager 1 of LINAC1 has had no phantom scan in the last 35 days. The QA page names its protocol."
    ]
    pages = viewer.get("/qa").text, viewer.get("/qa/imagers/1").text, viewer.get("/").text
    assert ("Overdue" in pages[0], "is overdue" in pages[1], "no phantom scan" in pages[2]) == (True, True, True)
    for settings in ({}, *({"phantoms": rules, "qa": {"phantom_days": days}} for days in (0, 61))):
        bench.configure(**settings)
        assert alerts(bench) == []


def patients(random, count, spread):
    return [attenuating(USUAL, by) for by in random.normal(1, spread, count)]


def test_new_patients_show_a_drift_and_their_differences_do_not():
    random, settings = np.random.default_rng(0), QaSettings()

    def alarms(spread, by):
        groups = ((patients(random, 10, spread), patients(random, 5, spread)) for _ in range(100))
        return sum(bool(drift_across_patients(old, [attenuating(e, by) for e in new], settings)) for old, new in groups)

    assert (alarms(0.01, 1.04), alarms(0.04, 1), alarms(0.12, 1)) == (0, 0, 0)
    assert alarms(0.04, 1.2) > 95


def test_noise_that_grows_is_told_and_one_odd_scan_is_not():
    noisy, settings = replace(USUAL, noise=38), QaSettings()
    assert drift_within_patients([(USUAL, USUAL), (USUAL, USUAL), (USUAL, noisy)], USUAL, settings) == []
    assert "noise has moved by +52%" in drift_within_patients([(USUAL, noisy)] * 3, noisy, settings)[0]
