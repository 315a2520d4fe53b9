"""A course from the listener to the API and the planning system, with real conversions and doses in this process."""

import json
from datetime import datetime, timedelta
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread, uid
from typer.testing import CliRunner

from clinic import inline
from clinic.bench import TPS
from clinic.fractions import tiny_bundle
from clinic.peers import broken_connections, scripted_peer
from courses import plan_rtdose
from rt import peak, squares
from sctmodels.inference import load_model
from sctnode.accounts.audit import AuditFilter, read_trail
from sctnode.cli.dose import dose_commands
from sctnode.cli.job_printing import print_course, print_job
from sctnode.conversion import convert
from sctnode.course.dose_files import content_of_rtdose, day_dose
from sctnode.course.fractions import course_of
from sctnode.db.database import open_database
from sctnode.db.dose_tables import DailyDose, DoseDelivery, StoredCourse
from sctnode.demo.example_plans import beam, course_plan, treatment_record
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, save, structure_set
from sctnode.dicom.profiles import Profile
from sctnode.dicom.rois import Roi
from sctnode.dicom.structures import read_structures
from sctnode.dose.anatomy import reviewed_anatomy
from sctnode.imaging.review import open_review
from sctnode.imaging.volume import Grid
from sctnode.jobs import actions
from sctnode.operations.backups import back_up, restore
from sctnode.operations.conditions import current_alerts
from sctnode.operations.erasure import erase
from sctnode.web.views.job import detail_of
from sctnode.workers import dose_task
from sctnode.workers.dose_sending import send_due_doses

pytestmark = broken_connections

DRAWN = Roi("PTV", "PTV", squares(8, (-3, 3))), Roi("Gland", "ORGAN", squares(8, (-9, -3, 3), at=(16, 0)))


def test_a_course_is_summed_corrected_sent_restored_and_erased(
    bench, visit, tiny_fraction, tmp_path, tmp_path_factory, monkeypatch, capsys
):
    computed = []

    def in_this_process(compute, config, inputs, out, stopping):
        computed.append(compute.__name__)
        return compute(config, inputs, out)

    def course():
        bench.wait(1)
        task.run()
        return client.get("/api/jobs/1/course").json()

    monkeypatch.setattr(dose_task, "in_child", in_this_process)
    patient, today = Patient(), datetime.now()
    planning, cbct = planning_ct_slices(tiny_fraction.planning, patient), cbct_slices(tiny_fraction.cbct, patient)
    structures = structure_set(planning, DRAWN)
    plan = course_plan([beam()], planning[0], structures, 10)
    plan.PatientName, plan.FractionGroupSequence[0].ReferencedBeamSequence[0].BeamMeterset = "Phantom^Heed", 20
    del plan.ReferencedStructureSetSequence  # as Pinnacle may write it
    planned = peak(Grid.axial((15, 20, 20), (4, 4, 4)), at=(0, 0, 0), gy=8)
    with scripted_peer(0xA700, sop_class=uid.RTDoseStorage) as (tps, received):
        destinations = [TPS | {"port": tps.port, "companions": ["dose"]}]
        bench.configure(destinations=destinations, model=tiny_bundle(tmp_path / "model"), device="cpu")
        client, task = visit("physicist"), dose_task.DoseTask(bench.database, bench.config, lambda: bench.now)
        reg = online_match(cbct, planning, tiny_fraction.cbct_to_planning)
        inline.store(bench, *planning, structures, plan, plan_rtdose(planned, plan), *cbct, reg)
        inline.convert(bench, inline.converter(bench))
        assert "identity differs" not in course()["dose_problem"] and "It is held" in course()["dose_problem"]
        inline.catch_up(bench, 1)
        bench.act(actions.approve)
        bench.send()
        assert not client.get("/api/jobs/1/course").json()["dose_is_current"]
        first = course()
        assert (first["dose"]["given"], first["dose"]["total"], first["dose_is_current"]) == (1, 10, True)
        send_due_doses(bench.database, bench.config, lambda: bench.now)
        assert "Still trying" in client.get("/api/jobs/1").json()["dose"]["unsent"][0]
        send_due_doses(bench.database, bench.config, lambda: bench.now + timedelta(minutes=2))
    assert len(received) == 3 and received[0] == received[2] and not inline.rows(bench, DoseDelivery)

    ptv, gland = client.get("/api/jobs/1").json()["dose"]["gy"]["structures"]
    assert (ptv["deformed"], gland["deformed"]) == (False, True)
    assert ptv["today"]["figures"]["mean_gy"] == pytest.approx(ptv["planned"]["figures"]["mean_gy"], rel=0.1)
    on_todays_contour, carried_back = gland["today"], first["dose"]["structures"][1]["so_far"]
    assert carried_back["figures"]["mean_gy"] == pytest.approx(on_todays_contour["figures"]["mean_gy"], rel=0.03)
    day = dcmread(BytesIO(client.get("/api/jobs/1/dose/rtdose").content))
    assert day.DoseComment.startswith("ESTIMATE") and day.DoseComment.endswith("NONCLINICAL")
    with bench.database.reading() as session:
        np.testing.assert_allclose(
            day_dose(session, bench.config, 1).today, day.pixel_array * float(day.DoseGridScaling), atol=1e-4
        )

    # The command gives the same from the companions, and a structure set that came too late is carried alike.
    folder, companions = tmp_path / "planning", Profile(companions=frozenset({"contours", "deformation", "rtstruct"}))
    plan.PatientName = patient.name
    *_, structures_file = save([*planning, plan, plan_rtdose(planned, plan), structures], folder)
    model = load_model(bench.config.model, "cpu")
    convert(save([*cbct, reg], tmp_path / "cbct"), folder, tmp_path / "day", model, profiles={"": companions})
    command = ["accumulate", "--planning", folder, "--fraction", tmp_path / "day", "--out", tmp_path / "sum", "--json"]
    command += ["--total", 12]
    printed = json.loads(CliRunner().invoke(dose_commands(), list(map(str, command)), catch_exceptions=False).stdout)
    assert (printed["given"], printed["total"]) == (1, 12)
    assert printed["structures"][1]["so_far"]["figures"] == pytest.approx(carried_back["figures"], rel=0.01)
    assert printed["structures"][1]["trend"][0]["volume_cc"] == pytest.approx(gland["volume_cc"], rel=0.01)
    assert dcmread(printed["rtdose"]).FrameOfReferenceUID == plan.FrameOfReferenceUID
    review = open_review(bench.config.data_dir / bench.job.result.review)
    late = reviewed_anatomy(review, None, read_structures(structures_file).structures, ())
    np.testing.assert_allclose(late.deformed[2].structure.centre_mm, review.todays[0].structure.centre_mm, atol=0.3)
    assert "not checked" in late.doubts[0] and list(late.deformed) == [2]

    inline.store(bench, treatment_record(plan, today - timedelta(days=1), 2))
    assert [each["job_id"] for each in course()["dose"]["fractions"]] == [None, None, 1]
    headers = {"x-csrf-token": client.csrf_token}
    assert client.post("/api/jobs/1/course/count", json={"given": 0}, headers=headers).status_code == 409
    assert not client.post("/api/jobs/1/course/count", json={"given": 12}, headers=headers).json()["dose_is_current"]
    assert "12 fractions are counted, and 10 are planned" in " ".join(course()["dose"]["assumptions"])
    total = dcmread(BytesIO(client.get("/api/jobs/1/course/rtdose").content))
    assert total.pixel_array.max() * float(total.DoseGridScaling) == pytest.approx(1.2 * 8, rel=0.03)
    assert computed == ["compute_day", *["compute_course"] * 3]
    assert len(list((bench.config.data_dir / "results").glob("1-sum-*"))) == 1

    bench.configure(goals=[{"structure": "Gland", "metric": "max", "at_most": 1}])
    task = dose_task.DoseTask(bench.database, bench.config, lambda: bench.now)
    assert "Gland: D0.03cc at most 1 Gy will be missed by" in course()["dose"]["replanning"][0]
    assert client.get("/api/courses").json()[0]["headline"]["goals"][0]["structure"] == "Gland"
    assert dcmread(BytesIO(client.get("/api/jobs/1/course/rtdose").content)).SOPInstanceUID == total.SOPInstanceUID
    with bench.database.reading() as session:
        told = [each.text for each in current_alerts(session, bench.config, bench.now - timedelta(1), bench.now)]
        trail = {(each.action, each.detail) for each in read_trail(session, AuditFilter(), None)}
    assert any("will miss 1 of its goals" in text for text in told) and "Gland" not in " ".join(told)
    assert ("corrected the fractions", f"12 given up to {bench.now.astimezone().date()}") in trail

    with bench.database.reading() as session:
        print_course(course_of(session, actions.find_job(session, 1), bench.config))
        print_job(detail_of(session, 1, bench.config), None)
    shown = capsys.readouterr().out
    assert "Consider replanning. Gland" in shown and "One fraction in Gy" in shown

    # A restored node has the correction and both doses, and sums the stored days again.
    assert back_up(bench.database, bench.config, vault := tmp_path_factory.mktemp("vault"), "admin", bench.now).files
    config = bench.config.model_copy(update={"data_dir": tmp_path / "restored", "goals": ()})
    with open_database(config) as database:
        assert not restore(database, config, vault, "admin", bench.now).faulty
        dose_task.DoseTask(database, config, lambda: bench.now).run()
        with database.reading() as session:
            restored, of_day = session.get_one(StoredCourse, patient.patient_id), session.get_one(DailyDose, 1)
            assert (restored.figures.given, restored.figures.replanning, computed.count("compute_day")) == (12, (), 1)
            assert [dcmread(BytesIO(content_of_rtdose(each.rtdose, config))) for each in (of_day, restored)] == [
                day,
                total,
            ]

    erase(bench.database, bench.config, patient.patient_id, "admin", bench.now)
    assert not inline.rows(bench, StoredCourse) and not list((bench.config.data_dir / "results").iterdir())
