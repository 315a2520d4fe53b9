"""A shell with another database, a test node on the clinic's data, a clock that jumps, and a backup that is stopped."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from datetime import timedelta

import pytest

from clinic import inline, scans
from clinic.bench import TPS, config_for
from clinic.stocked import DAY, planning_ct, varian_cbct
from sctnode.clock import utc_now
from sctnode.db import file_systems
from sctnode.db.account_tables import AuditEntry
from sctnode.db.data_dir_tie import TIE_FILE, using_data_dir
from sctnode.db.database import open_database
from sctnode.errors import SctnodeError
from sctnode.node import Node
from sctnode.operations import backups, processes
from sctnode.operations.conditions import AlertKind, current_alerts
from sctnode.operations.erasure import erase
from sctnode.operations.node_status import node_status
from sctnode.operations.processes import OtherRouting, ProcessReport, require_same_routing
from sctnode.operations.retention import apply_retention
from sctnode.roles import Role

YEAR = 365 * DAY


def refused(config, match):
    with pytest.raises(SctnodeError, match=match), open_database(config):
        pass


def back_up(bench, vault):
    bench.now += timedelta(seconds=1)
    return backups.back_up(bench.database, bench.config, vault, "maria", bench.now).backup


def restore(bench, vault):
    return backups.restore(bench.database, bench.config, vault, "maria", bench.now).backup


def test_a_folder_opens_only_with_its_own_database(stocked, new_postgres_database, tmp_path):
    service = stocked("postgres")
    service.treat("A")
    folder, url = service.config.data_dir, service.config.database_url
    refused(config_for(folder), "another database than the embedded one, since database_url is not set here")
    assert not list(folder.glob("*.sqlite*"))
    refused(config_for(folder, database_url=new_postgres_database()), "another database than the one in database_url")
    refused(config_for(tmp_path / "unmounted", database_url=url), "lacks this database's files")
    (folder / TIE_FILE).unlink()  # as the last release left it
    refused(config_for(folder), "another database")
    with open_database(service.config):
        refused(config_for(folder), "another database")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write in another user's folder")
def test_a_command_that_root_runs_first_leaves_the_tie_to_the_folders_owner(tmp_path):
    os.chown(tmp_path, 12345, -1)
    with open_database(config_for(tmp_path)):
        assert (tmp_path / TIE_FILE).stat().st_uid == 12345


def test_a_move_to_postgres_leaves_the_embedded_database_refused(stocked, new_postgres_database, tmp_path):
    bench = stocked()
    bench.treat("A")
    back_up(bench, tmp_path / "vault")
    moved = config_for(bench.config.data_dir, database_url=new_postgres_database())
    with open_database(moved, to_restore=True) as database:
        with using_data_dir(moved.data_dir), pytest.raises(SctnodeError, match="A node is running"):
            backups.restore(database, moved, tmp_path / "vault", "maria", bench.now)
        backups.restore(database, moved, tmp_path / "vault", "maria", bench.now)
    with open_database(moved):
        refused(bench.config, "another database")


def test_the_embedded_database_is_refused_on_a_network_file_system(tmp_path, monkeypatch, new_postgres_database):
    share = tmp_path / "the share"
    escaped = str(share).replace(" ", r"\040")
    mounts = f"/dev/a / ext4 rw 0 0\nauto {escaped} autofs rw 0 0\nnas:/x {escaped} nfs4 rw 0 0\n"
    (table := tmp_path / "mounts").write_text(f"{mounts}/dev/b {escaped}/local xfs rw 0 0\n")
    monkeypatch.setattr(file_systems, "MOUNTS", table)
    share.mkdir()
    (tmp_path / "link").symlink_to(share)
    refused(config_for(tmp_path / "link/data"), r"network file system \(nfs4\)")
    for config in (config_for(share / "local"), config_for(share / "data", database_url=new_postgres_database())):
        with open_database(config):
            pass


@pytest.mark.parametrize("copied", [{"destinations": [TPS | {"port": 104}]}, {"dicom": {"ae_title": "TEST"}}])
def test_a_process_that_sends_elsewhere_is_refused_while_the_node_runs(stocked, monkeypatch, copied):
    monkeypatch.setattr(processes, "REPORT_S", 0.05)
    monkeypatch.setattr(processes, "LOOK_S", 0.05)
    bench = stocked()
    same, other = bench.config, config_for(bench.config.data_dir, **copied)
    with ProcessReport(bench.database, same, [Role.LISTENER]).announced():
        with ProcessReport(bench.database, same, [Role.SEND]).announced(), bench.database.reading() as session:
            require_same_routing(session, same, utc_now())
            with pytest.raises(OtherRouting):
                require_same_routing(session, other, utc_now())
        with pytest.raises(OtherRouting), ProcessReport(bench.database, other, [Role.SEND]).announced():
            pass
    with ProcessReport(bench.database, other, [Role.SEND]).announced():
        assert [entry.action for entry in inline.rows(bench, AuditEntry)] == ["changed the destinations"]


def test_a_killed_node_restarts_with_other_destinations_and_a_frozen_one_ends_when_it_wakes(stocked, monkeypatch):
    monkeypatch.setattr(processes, "PRESUMED_DEAD_S", 0)
    bench = stocked()
    (silent := ProcessReport(bench.database, bench.config, [Role.SEND])).report()
    with ProcessReport(bench.database, config_for(bench.config.data_dir, destinations=[]), [Role.SEND]).announced():
        silent.report()
        with pytest.raises(OtherRouting):
            Node(bench.database, {}, None, silent).watch_until(lambda: False)


def test_a_missing_role_and_a_folder_that_cannot_be_written_are_problems_and_alerts(stocked, monkeypatch):
    def said():
        with bench.database.reading() as session:
            alerts = current_alerts(session, bench.config, utc_now(), utc_now())
            problems = " ".join(node_status(session, bench.config, [], utc_now()).problems)
        ours = [each for each in alerts if each.kind in (AlertKind.NO_ROLE, AlertKind.NO_STORAGE)]
        assert all(each.text in problems for each in ours)
        return " ".join(each.text for each in ours)

    def read_only(**_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    bench = stocked()
    assert "No listener" in said() and "No scheduler" in said()
    (report := ProcessReport(bench.database, bench.config, list(Role))).report()
    node = Node(bench.database, {}, None, report)
    assert (said(), node.not_ready()) == ("", [])
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", read_only)
        report.report()
    assert "cannot be written (Read-only file system)" in said() and node.not_ready() == ["data_dir"]
    report.report()
    assert (said(), node.not_ready()) == ("", [])
    (bench.config.data_dir / TIE_FILE).unlink()
    report.report()
    assert "Check that its disk is mounted" in said()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_clock_that_jumps_removes_nobody_and_leaves_no_timer_in_the_future(stocked, kind):
    bench = stocked(kind, retention={"keep_days": 100})
    bench.treat("TODAY")
    bench.keep_time()
    bench.now += timedelta(seconds=2 * YEAR)
    apply_retention(bench.database, bench.config, bench.now)  # even before the scheduler has noticed
    bench.keep_time()
    apply_retention(bench.database, bench.config, bench.now)
    assert bench.has_files_of("TODAY")
    bench.push_patient("SENDING")
    bench.convert()
    bench.send("away")
    bench.push_patient("RUNNING")
    bench.claim()
    bench.push(*(planning := planning_ct("PLANNED")))
    bench.push((cut_off := planning_ct("CUT-OFF"))[0], release=False)

    bench.keep_time(-2 * YEAR + 600)
    bench.wait(0)
    assert bench.send(job_id=2) == "tps"
    bench.deliver()
    bench.push(*(cbct := varian_cbct("PLANNED")), scans.reg(cbct, planning))
    bench.deliver()
    bench.wait(1)
    bench.push(*cut_off, *scans.elekta_cbct(PatientID="CUT-OFF"))
    bench.wait(61)
    bench.deliver()
    assert bench.states == ["delivered"] * 5
    bench.keep_time(101 * DAY, running=True)
    apply_retention(bench.database, bench.config, bench.now)
    assert not bench.has_files_of("TODAY")


@pytest.mark.parametrize("jump_s", [2 * YEAR, -2 * YEAR])
def test_backups_count_in_the_order_that_they_were_made(stocked, tmp_path, jump_s):
    bench, vault = stocked(), tmp_path / "vault"
    first = back_up(bench, vault)
    bench.wait(jump_s)
    misdated = back_up(bench, vault)
    assert restore(stocked(), vault) == misdated
    bench.wait(-jump_s)
    last = back_up(bench, vault)
    assert restore(stocked(), vault) == last
    shutil.copytree(vault, released := tmp_path / "released", ignore=shutil.ignore_patterns(backups.NUMBER))
    assert restore(stocked(), released).name == last.name
    assert backups.remove_old_backups(bench.database, vault, keep=1) == [first, misdated]


def test_after_a_restore_a_cbct_that_may_have_been_delivered_is_held_in_any_zone(stocked, tmp_path):
    def scanned(hours):
        moment = bench.now + timedelta(hours=hours)
        return dated(f"{moment:%Y%m%d}", f"{moment:%H%M%S}")

    def dated(day, time):
        parts = "Series", "Acquisition", "Content", "Study", "InstanceCreation"
        return {f"{part}{kind}": value for part in parts for kind, value in (("Date", day), ("Time", time))}

    back_up(stocked(), tmp_path / "vault")
    restore(bench := stocked(), tmp_path / "vault")
    bench.keep_time(60, running=True)
    for name, times in enumerate(
        [scanned(13.9), scanned(-12), scanned(-500), scanned(9000), dated("", ""), scanned(16)]
    ):
        bench.push_patient(str(name), **times)
        bench.convert()
    assert ["[restored-from-backup]" in job.reason for job in bench.jobs] == [True] * 5 + [False]


def test_an_erasure_during_a_planning_cts_transfer_leaves_no_shorter_series_to_convert_on(stocked):
    bench, planning = stocked(), scans.planning_ct(PatientID="A")
    bench.patient_id = "A"
    bench.push(*planning[:4], release=False)
    with pytest.raises(SctnodeError, match="is coming in"):
        erase(bench.database, bench.config, "A", "maria", bench.now)
    bench.push(planning[4])  # as a sender with an association for each slice would
    bench.wait(61)
    erase(bench.database, bench.config, "A", "maria", bench.now)
    bench.push(*planning[5:], *scans.elekta_cbct(PatientID="A"))
    bench.wait(30)
    bench.convert()
    assert "[slices-may-be-missing]" in bench.job.reason
    bench.push(*planning)
    bench.wait(30)
    bench.convert()
    assert bench.states == ["cancelled", "sending"]


STOPPED_WHILE_COPYING = """
import os, signal
from sctnode.cli import main
from sctnode.operations import backups
backups._copy = lambda *_: os.kill(os.getpid(), signal.SIGTERM) or signal.pause()
main()
"""


@pytest.mark.parametrize("command", ["backup", "restore"])
def test_a_backup_or_restore_that_is_stopped_leaves_no_copy_of_the_database(stocked, tmp_path, command):
    bench, vault, scratch = stocked(), tmp_path / "vault", tmp_path / "scratch"
    bench.treat("A")
    made = [back_up(bench, vault)] if command == "restore" else []
    (config := tmp_path / "node.toml").write_text(f'data_dir = "{tmp_path / "new" if made else bench.config.data_dir}"')
    scratch.mkdir()
    program = sys.executable, "-c", STOPPED_WHILE_COPYING, command, vault, "--config", config
    stopped = subprocess.run(program, env=os.environ | {"TMPDIR": str(scratch)}, check=False)
    assert stopped.returncode == (-signal.SIGTERM if made else 130)
    assert (list(scratch.iterdir()), list(vault.iterdir())) == ([], made)
