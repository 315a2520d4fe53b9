"""Query, retrieve and Storage Commitment, against a real Orthanc and DCMTK's archive."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from pydicom.uid import generate_uid
from sqlalchemy import select

from clinic.bench import Bench, config_for
from clinic.dcmqrscp import dcmqrscp
from clinic.inline import catch_up, listener
from clinic.orthanc import orthanc_server
from clinic.peers import LOOPBACK, broken_connections, destination, free_port, wait_for
from clinic.scans import SLICES, elekta_cbct, plan_for, planning_ct, reg, varian_cbct
from courses import plan_rtdose
from rt import peak
from sctnode.clock import utc_now
from sctnode.db.database import open_database
from sctnode.db.tables import Instance
from sctnode.demo.example_plans import treatment_record
from sctnode.demo.examples import structure_set
from sctnode.doctor import probes
from sctnode.imaging.volume import Grid
from sctnode.jobs.contacts import ARCHIVE, contacts
from sctnode.network.archive import ArchiveClient
from sctnode.operations.erasure import erase
from sctnode.store import retrieval
from sctnode.store.retrieval import fetch_for_due_jobs, poll

pytestmark = broken_connections

SOURCES = [{"ae_title": "LINAC1", "quiet_s": 0}, {"ae_title": "ORTHANC", "quiet_s": 0}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with orthanc_server(tmp_path_factory.mktemp("orthanc")) as server:
        yield server


@pytest.fixture
def orthanc(server):
    server.empty()
    return server


@pytest.fixture
def bench(tmp_path):
    with open_database(config := config_for(tmp_path)) as database:
        yield Bench(database, config)


@contextmanager
def connected(bench, orthanc, sources=SOURCES, **archive):
    with listener(bench, sources=sources, archives=[orthanc.as_archive(**archive)]) as address:
        orthanc.know(address)
        yield


def fetch(bench, after_s=0):
    bench.wait(after_s)
    fetch_for_due_jobs(bench.database, bench.config, lambda: bench.now)
    catch_up(bench, 5)


def held(bench):
    with bench.database.reading() as session:
        return {each.uid: each.path for each in session.scalars(select(Instance))}


def uids(*datasets):
    return {each.SOPInstanceUID for each in datasets}


def problem(bench):
    with bench.database.reading() as session:
        return contacts(session, ARCHIVE)["archive"].problem


def days_ago(days, today=None):
    day = (today or utc_now().date()) - timedelta(days)
    return dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate"), f"{day:%Y%m%d}")


def test_the_planning_ct_structure_set_and_plan_that_a_cbct_names_are_fetched_and_no_other_scan(bench, orthanc):
    first, replan, cbct = planning_ct(), planning_ct(), elekta_cbct()
    old_structures, structures = structure_set(first), structure_set(replan)
    old_plan, plan = plan_for(old_structures, []), plan_for(structures, cbct)
    orthanc.hold(*first, *replan, old_structures, structures, old_plan, plan, *elekta_cbct())
    with connected(bench, orthanc):
        bench.push(*cbct)
        assert "Asking the archive" in bench.job.reason
        fetch(bench)
    paths = held(bench)
    assert set(paths) == uids(*cbct, *replan, old_structures, structures, old_plan, plan)
    assert bench.states == ["queued"]
    assert set(bench.job.inputs.planning) == {paths[uid] for uid in uids(*replan, structures, plan)}


def test_a_plans_dose_and_records_are_fetched_for_the_dose_of_the_day_and_not_before(bench, orthanc):
    planning, cbct = planning_ct(), elekta_cbct()
    plan = plan_for(structures := structure_set(planning), cbct)
    later = plan_rtdose(peak(Grid.axial((2, 2, 2), (3, 3, 3))), plan), treatment_record(plan, utc_now(), 1)
    orthanc.hold(*planning, structures, plan, *later)
    with connected(bench, orthanc):
        bench.push(*cbct)
        fetch(bench)
        assert not uids(*later) & set(held(bench))
        retrieval.fetch_for_dose(bench.database, bench.config, plan.PatientID)
    assert uids(*later) <= set(held(bench))


def test_a_replan_that_only_the_archive_knows_keeps_the_old_planning_ct_from_being_guessed(bench, orthanc):
    replan = planning_ct()
    orthanc.hold(*replan, structures := structure_set(replan), plan_for(structures, []))
    with connected(bench, orthanc):
        bench.push(*planning_ct(), *elekta_cbct())
        assert bench.states == ["waiting"]
        fetch(bench)
    assert held(bench)[replan[0].SOPInstanceUID] in bench.job.inputs.planning


def test_a_reg_that_reaches_the_archive_later_is_fetched_with_its_planning_ct(bench, orthanc):
    planning, cbct = planning_ct(**days_ago(200)), varian_cbct()
    orthanc.hold(*planning)
    with connected(bench, orthanc):
        bench.push(*cbct)
        fetch(bench)
        assert set(held(bench)) == uids(*cbct)
        orthanc.hold(reg(cbct, planning))
        fetch(bench, after_s=30)
    assert bench.states == ["queued"]


@pytest.mark.parametrize("patient_id", ["A*", "Müller-7"])
def test_only_the_very_same_patient_id_is_fetched(bench, orthanc, patient_id):
    ours, cbct = planning_ct(PatientID=patient_id), elekta_cbct(PatientID=patient_id)
    orthanc.hold(*ours, *planning_ct(PatientID="AB"))
    with connected(bench, orthanc):
        bench.push(*cbct)
        fetch(bench)
    assert set(held(bench)) == uids(*ours, *cbct)


def test_part_of_a_series_is_not_taken_for_the_whole_and_the_rest_is_asked_for(bench, orthanc, monkeypatch):
    planning, move = planning_ct(), ArchiveClient.move
    orthanc.hold(*planning)
    with connected(bench, orthanc):
        bench.push(*elekta_cbct())
        with monkeypatch.context() as patch:
            patch.setattr(ArchiveClient, "move", lambda *given: move(*given[:3], sorted(uids(*planning[:9]))))
            fetch(bench)
        assert f"did not deliver 3 of the {SLICES}" in problem(bench)
        bench.wait(300)
        assert f"archive has {SLICES} images of the planning CT, and 9 have come" in bench.job.reason
        fetch(bench, after_s=30)
    assert (bench.states, len(bench.job.inputs.planning), bench.job.inputs.doubts) == (["queued"], SLICES, ())


def test_a_structure_set_under_a_series_own_uid_is_no_missing_slice_and_brings_no_old_cbct(bench, orthanc):
    planning, earlier = planning_ct(), elekta_cbct()
    for series in (planning, earlier):
        structures = structure_set(series)
        structures.SeriesInstanceUID = series[0].SeriesInstanceUID
        orthanc.hold(*([*series, structures] if series is planning else [structures, *series]))
    with connected(bench, orthanc):
        bench.push(*elekta_cbct())
        fetch(bench)
    assert (bench.states, bench.job.inputs.doubts) == (["queued"], ())


@pytest.mark.parametrize("relational", [False, True])
def test_polling_finds_a_new_cbct_in_the_planning_study_once(bench, orthanc, relational):
    planning = planning_ct(**days_ago(14))
    study = {"StudyInstanceUID": planning[0].StudyInstanceUID, "StudyDate": planning[0].StudyDate}
    today, last_week = varian_cbct(**study), varian_cbct(**days_ago(7) | study)
    match = reg(today, planning)
    match.SeriesDate = today[0].SeriesDate
    orthanc.hold(*planning, *last_week, *today, match, *planning_ct(PatientID="OTHER", **days_ago(0)))
    with connected(bench, orthanc, poll_s=60, relational=relational):
        for _ in range(2):
            poll(bench.database, bench.config, bench.config.archives[0])
        assert (set(held(bench)), problem(bench)) == (uids(*today, match), None)
        catch_up(bench)
        fetch(bench)
    assert bench.states == ["queued"]


def test_a_poll_finds_a_scan_whose_date_is_a_day_behind_and_one_that_has_only_its_studys(bench, orthanc, monkeypatch):
    now = utc_now()
    monkeypatch.setattr(retrieval, "utc_now", lambda: now)
    behind, undated, older = (varian_cbct(2, **days_ago(days, now.date())) for days in (1, 0, 2))
    for image in undated:
        del image.SeriesDate
    orthanc.hold(*behind, *undated, *older)
    with connected(bench, orthanc, poll_s=60, poll_days=1):
        poll(bench.database, bench.config, bench.config.archives[0])
    assert (set(held(bench)), problem(bench)) == (uids(*behind, *undated), None)


def test_an_archive_without_series_dates_gives_what_it_gets_and_is_not_emptied_into_the_node(bench, tmp_path):
    def poll_again():
        poll(bench.database, bench.config, bench.config.archives[0])
        return set(held(bench)), problem(bench)

    course = {"StudyInstanceUID": generate_uid(), "StudyDate": days_ago(14)["StudyDate"]}
    last_week, today = (varian_cbct(2, **days_ago(days) | course) for days in (7, 0))
    own_study, port = varian_cbct(2, **days_ago(0), StudyInstanceUID=generate_uid()), free_port()
    archive = {"name": "archive", "ae_title": "DCMTK", "host": LOOPBACK, "port": port, "poll_s": 60}
    with (
        listener(bench, sources=[{"ae_title": "DCMTK", "quiet_s": 0}], archives=[archive]) as node,
        dcmqrscp(tmp_path / "archive", port, node) as hold,
    ):
        hold(*last_week, *own_study)
        fetched, said = poll_again()
        assert fetched == uids(*own_study)
        assert "no SeriesDate, so this first poll passes over 1 CT series" in said
        hold(*today)
        assert poll_again() == poll_again() == (uids(*own_study, *today), None)


def test_a_poll_does_not_bring_an_erased_patient_back(bench, orthanc):
    orthanc.hold(*varian_cbct(PatientID="ERASED", **days_ago(0)))
    with connected(bench, orthanc, poll_s=60):
        poll(bench.database, bench.config, bench.config.archives[0])
        catch_up(bench, 5)
        assert len(erase(bench.database, bench.config, "ERASED", "maria", bench.now).paths) == SLICES
        orthanc.hold(*(other := varian_cbct(**days_ago(0))))
        poll(bench.database, bench.config, bench.config.archives[0])
    assert set(held(bench)) == uids(*other)


def test_an_archive_that_does_not_know_the_node_is_named_and_ends_no_wait_early(bench, orthanc):
    orthanc.hold(*planning_ct())
    orthanc.know(destination(free_port(), ae_title="OTHER"))
    bench.configure(archives=[orthanc.as_archive()], sources=SOURCES)
    bench.push(*planning_ct(), *elekta_cbct())
    fetch(bench)
    assert problem(bench)
    assert bench.states == ["waiting"]
    bench.wait(300)
    assert (bench.states, "archive-silent" in bench.job.reason) == (["held"], True)


def test_doctor_queries_the_archive_and_stores_a_phantom_with_its_companions(bench, orthanc):
    tps = {"name": "tps", "ae_title": "ORTHANC", "host": "127.0.0.1", "port": orthanc.port}
    tps |= {"hu_range": [-1000, 3071], "equipment": {"station_name": "CURVE2"}, "companions": ["rtstruct", "reg", "sr"]}
    orthanc.know(destination(free_port(), ae_title="SCTNODE"))
    bench.configure(archives=[orthanc.as_archive()], destinations=[tps])
    found = dict(probes(bench.config, ["tps"]))
    assert "answers C-FIND" in found["archive archive"]()
    assert "1200, 3071 HU" in found["phantom tps"]()
    series = {each["MainDicomTags"]["Modality"]: each for each in orthanc.http.get("/series?expand").json()}
    assert set(series) == {"CT", "RTSTRUCT", "REG", "SR"}
    assert series["CT"]["MainDicomTags"]["StationName"] == "CURVE2"


def test_orthanc_gets_storage_commitment_on_an_association_of_its_own(bench, orthanc):
    images = orthanc.hold(*planning_ct()[:3])
    with connected(bench, orthanc, sources=[{"ae_title": "ORTHANC", "commitment_port": orthanc.port}]):
        orthanc.http.post("/modalities/node/store", json=images[:2]).raise_for_status()
        asked = orthanc.http.post("/modalities/node/storage-commitment", json={"Resources": images}).json()
        wait_for(lambda: orthanc.http.get(asked["Path"]).json()["Status"] != "Pending", "the report", 60)
    report = orthanc.http.get(asked["Path"]).json()
    assert (len(report["Success"]), len(report["Failures"])) == (2, 1)
