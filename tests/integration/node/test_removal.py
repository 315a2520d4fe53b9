"""Retention and erasure, on real files and both kinds of database."""

import os
import zipfile

import pytest
from sqlalchemy import func, select, text

from clinic import scans
from clinic.linac import encoded
from clinic.stocked import DAY, SLICES, planning_ct, varian_cbct
from sctnode.accounts.audit import AuditFilter, read_trail
from sctnode.course import daily_doses
from sctnode.db.tables import Instance
from sctnode.doctor import probes
from sctnode.errors import SctnodeError
from sctnode.jobs import actions
from sctnode.operations import removal, retention
from sctnode.operations.erasure import erase
from sctnode.store.disk import Disk
from sctnode.workers.upload_conversion import DOWNLOAD

both_databases = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


def tidy(bench, days=0):
    bench.wait(days * DAY)
    retention.apply_retention(bench.database, bench.config, bench.now)


def patients(bench):
    with bench.database.reading() as session:
        return set(session.scalars(select(Instance.patient_id)))


def trail(bench):
    with bench.database.reading() as session:
        return [
            (each.actor, each.action, each.patient_id, each.detail) for each in read_trail(session, AuditFilter(), 50)
        ]


def stray(bench, name, content, days_old=0):
    path = bench.config.data_dir / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    for each in (path, path.parent):
        os.utime(each, (moment := bench.now.timestamp() - days_old * DAY, moment))
    return path


def leave_free(monkeypatch, free_bytes):
    monkeypatch.setattr(retention, "disk_of", lambda config: Disk(free_bytes(), 10**12, 0, low=False))


def test_by_default_nothing_is_removed(stocked, monkeypatch):
    bench = stocked()
    bench.treat("OLD")
    before = bench.files()
    leave_free(monkeypatch, lambda: 0)
    tidy(bench, days=10_000)
    assert (bench.files(), bench.states) == (before, ["delivered"])


@both_databases
def test_only_patients_whose_treatment_is_over_and_whose_jobs_are_closed_go(stocked, kind):
    bench = stocked(kind, retention={"keep_days": 100})
    bench.treat("FINISHED")
    treated, resent = bench.treat("TREATED"), bench.treat("RESENT")
    bench.push_patient("HELD")
    bench.convert(hold_reasons=("Look at it.",))
    bench.push_patient("FAILED")
    bench.finish(bench.claim(), "It broke.")
    bench.treat("DOSING")
    with bench.database.writing() as session:
        daily_doses.queue(session, [bench.job.id], bench.config, bench.now)
    bench.push(*planning_ct("PLANNED"), *planning_ct(""))
    everything = bench.files()
    tidy(bench, days=99)
    assert bench.files() == everything

    bench.push(resent[0], *(today := varian_cbct("TREATED")), scans.reg(today, treated[:SLICES]))
    bench.deliver()
    tidy(bench, days=2)
    assert patients(bench) == {"TREATED", "RESENT", "HELD", "FAILED", "DOSING"}
    gone = set(everything) - set(bench.files())
    assert len(gone) == 4 * SLICES + 2 and not bench.has_files_of("FINISHED")
    assert ("node", "removed for its age", "FINISHED", "Objects: 5. Jobs: 1") in trail(bench)


def test_what_an_open_job_has_under_another_patient_id_stays(stocked):
    bench = stocked(retention={"keep_days": 100})
    planning, cbct = planning_ct("A"), varian_cbct("A")
    match = scans.reg(cbct, planning)
    match.PatientID = "B"
    bench.push(*planning, *cbct, match)
    bench.finish(bench.claim(), "There are different PatientIDs.")
    tidy(bench, days=101)
    assert patients(bench) == {"A", "B"}


def test_a_low_disk_takes_the_longest_idle_first_and_nobody_under_treatment(stocked, monkeypatch):
    bench = stocked(retention={"free_gb": 1, "treatment_days": 30})
    for name in ("FIRST", "SECOND", "THIRD"):
        bench.treat(name)
        tidy(bench, days=25)
    leave_free(monkeypatch, lambda: 0 if len(patients(bench)) > 2 else 10**9)
    tidy(bench)
    assert patients(bench) == {"SECOND", "THIRD"}
    leave_free(monkeypatch, lambda: 0)
    tidy(bench)
    assert patients(bench) == {"THIRD"}


def test_a_patient_who_comes_back_during_a_pass_stays(stocked, monkeypatch):
    bench = stocked(retention={"keep_days": 100})
    objects, removable = bench.treat("BACK"), retention.removable
    monkeypatch.setattr(retention, "removable", lambda *asked: (removable(*asked), bench.push(objects[0]))[0])
    tidy(bench, days=101)
    assert patients(bench) == {"BACK"}


def test_a_removed_cbct_that_comes_again_is_held_and_the_nodes_own_series_is_still_ignored(stocked):
    bench = stocked(retention={"keep_days": 100})
    objects = bench.treat("AGAIN")
    own = planning_ct("AGAIN", SeriesInstanceUID=bench.job.series_uid)
    tidy(bench, days=101)
    assert (bench.files(), bench.jobs) == ({}, [])
    assert not any(bench.push(*own)) and all(bench.push(*objects))
    bench.convert()
    assert (bench.job.id, bench.job.version, bench.job.state) == (2, 2, "held")
    assert "Version 1 was already sent" in bench.job.reason


def test_a_removal_that_is_cut_short_is_finished_and_old_strays_go_with_it(stocked, monkeypatch):
    bench = stocked(retention={"keep_days": 100})
    old = [stray(bench, name, b"torn") for name in (f"received/{bench.now.date()}/x.dcm", "results/.partial-x/1.dcm")]
    tidy(bench, days=101)
    assert all(path.exists() for path in old)  # a database that knows nothing may be the wrong one
    bench.treat("FIRST")
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(removal, "remove_path", lambda path: 1 / 0)
        tidy(bench, days=101)
    assert patients(bench) == set() and bench.has_files_of("FIRST")
    bench.treat("SECOND")
    in_hand = stray(bench, "results/.partial-y/1.dcm", b"new", days_old=-101)
    tidy(bench, days=101)
    assert list(bench.config.data_dir.rglob("*.dcm")) == [in_hand]


def test_doctor_counts_who_is_due(stocked):
    bench = stocked(retention={"keep_days": 100, "free_gb": 1})
    bench.wait(-95 * DAY)
    bench.treat("IDLE")
    said = dict(probes(bench.config, []))["retention"]()
    assert said == "patients due for removal: 0; patients removable to free the disk: 1"


def bytes_of(bench):
    """Of data_dir, and of Postgres's tables and indexes as they lie on its disk."""
    contents = [
        path.read_bytes()
        for path in bench.config.data_dir.rglob("*")
        if path.is_file() and path.suffix != ".sqlite-shm"
    ]
    if bench.config.database_url:
        with bench.database.reading() as session:
            session.execute(text("CHECKPOINT"))
            ours = "SELECT pg_relation_filepath(oid) FROM pg_class WHERE oid >= 16384 AND relfilenode > 0"
            contents += [
                session.scalar(select(func.pg_read_binary_file(path))) for path in session.scalars(text(ours)).all()
            ]
    return b"".join(contents)


@both_databases
def test_erasure_leaves_no_trace_of_one_patient_and_all_of_another(stocked, kind):
    bench = stocked(kind)
    bench.treat("KEPT-4711")
    others = [stray(bench, f"received/{bench.now.date()}/other.dcm", encoded(planning_ct("OTHER")[0]), days_old=9)]
    kept = bench.files()
    objects = bench.push_patient("GONE-0815", PatientName="Vanishing^Vera", PatientBirthDate="19410203")
    bench.convert(hold_reasons=("Look at it.",))
    bench.act(actions.reject, comment="Vera moved")
    stray(bench, f"received/{bench.now.date()}/whole.dcm", content := encoded(objects[0]))
    stray(bench, f"received/{bench.now.date()}/torn.dcm", content[: content.index(b"GONE-0815") - 6], days_old=1)
    stray(bench, "results/.partial-x/1.dcm", content)
    (upload := bench.config.data_dir / "uploads/1").mkdir()
    with zipfile.ZipFile(upload / DOWNLOAD, "w") as archive:
        archive.writestr("synthetic-ct/1.dcm", content)
    traces = ["GONE-0815", "Vanishing", "vanishing", "Vera", "19410203", objects[0].StudyInstanceUID]
    traces += [objects[SLICES].SeriesInstanceUID, objects[-1].SOPInstanceUID]
    before = bytes_of(bench)
    assert all(trace.encode() in before for trace in traces)

    erase(bench.database, bench.config, "GONE-0815", "maria", bench.now)
    after = bytes_of(bench)
    assert [trace for trace in traces if trace.encode() in after] == []
    assert (bench.files(), bench.states) == (kept, ["delivered"]) and others[0].exists()
    assert trail(bench) == [("maria", "erased a patient", "", "Objects: 5. Jobs: 2"), ("maria", "rejected", "", "")]


def test_erasure_takes_the_decisions_on_a_course(stocked):
    bench = stocked()
    bench.treat_and_decide("GONE-0815", "Vera has lost weight")
    assert b"Vera" in bytes_of(bench)
    erase(bench.database, bench.config, "GONE-0815", "maria", bench.now)
    assert b"Vera" not in bytes_of(bench)


def test_erasure_waits_for_a_job_in_hand_and_finds_a_patient_who_is_only_in_the_audit_trail(stocked):
    bench = stocked(retention={"keep_days": 100})
    bench.push_patient("BUSY")
    bench.convert()
    with pytest.raises(SctnodeError, match="Job 1 is sending"):
        erase(bench.database, bench.config, "BUSY", "maria", bench.now)
    bench.send()
    tidy(bench, days=101)
    erase(bench.database, bench.config, "BUSY", "maria", bench.now)
    assert [entry[1:3] for entry in trail(bench)] == [("erased a patient", ""), ("removed for its age", "")]
