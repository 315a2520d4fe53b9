"""Backups of a working node, and restoring them, between both kinds of database."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import select

from clinic.stocked import DAY, SLICES
from sctnode.course import daily_doses
from sctnode.db.schema import METADATA
from sctnode.errors import SctnodeError
from sctnode.jobs import actions
from sctnode.operations import backups, snapshots
from sctnode.operations.erasure import erase
from sctnode.workers.presence import Presence


@pytest.fixture
def vault(tmp_path):
    return tmp_path / "vault"


def back_up(bench, vault):
    bench.now += timedelta(seconds=1)
    return backups.back_up(bench.database, bench.config, vault, "maria", bench.now)


def restore(bench, folder):
    return backups.restore(bench.database, bench.config, folder, "maria", bench.now)


def rows(bench):
    tables = [table for table in METADATA.sorted_tables if table.name not in ("audit", "backups", "node")]
    with bench.database.reading() as session:
        return {table.name: session.execute(select(table).order_by(*table.primary_key)).all() for table in tables}


@pytest.mark.parametrize(("lost", "new"), [("sqlite", "postgres"), ("postgres", "sqlite")])
def test_a_node_that_works_on_is_restored_as_of_one_moment_and_sends_nothing_twice(
    stocked, vault, monkeypatch, lost, new
):
    bench = stocked(lost)
    bench.treat_and_decide("DELIVERED", "Weigh weekly")
    bench.push_patient("QUEUED")
    bench.treat("ERASED")
    erase(bench.database, bench.config, "ERASED", "maria", bench.now)
    expected, files, late = rows(bench), bench.files(), []

    def work_after_the_snapshot_began(connection, tables=snapshots._tables):
        found = tables(connection)
        if connection.engine is bench.database.engine:
            bench.deliver()
            late.extend(bench.treat("LATE"))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "_tables", work_after_the_snapshot_began)
        made = back_up(bench, vault)
    assert (made.faulty, bench.states) == ([], ["delivered"] * 3)
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=made.backup, check=True)

    restored = stocked(new)
    restored.now, restored.patient_id = bench.now + timedelta(hours=1), "ANY"
    assert restore(restored, vault).faulty == []
    assert rows(restored) == expected and files.items() <= restored.files().items()
    restored.convert()
    restored.push(*late)
    restored.convert()
    assert [job.reason[:35] for job in restored.jobs[1:]] == ["The node was restored from a backup"] * 2
    restored.wait(DAY)
    tomorrow = dict.fromkeys(("SeriesDate", "AcquisitionDate", "ContentDate"), f"{restored.now + timedelta(1):%Y%m%d}")
    restored.treat("NEW", **tomorrow)
    assert restored.states == ["delivered", "held", "held", "delivered"]
    assert restored.jobs[2].id > 3  # which was the erased job's number


def test_an_erasure_waits_until_the_backup_has_its_files(stocked, vault, monkeypatch):
    bench, kept_files = stocked(), backups._kept_files
    bench.treat("ERASED")
    with ThreadPoolExecutor() as pool:

        def erase_meanwhile(data_dir):
            with pytest.raises(TimeoutError):
                pool.submit(erase, bench.database, bench.config, "ERASED", "maria", bench.now).result(0.3)
            return kept_files(data_dir)

        monkeypatch.setattr(backups, "_kept_files", erase_meanwhile)
        made = back_up(bench, vault)
    assert (made.files, made.faulty, bench.jobs) == (2 * SLICES + 2, [], [])


def test_backups_share_their_files_and_only_a_nodes_own_old_ones_are_removed(stocked, vault):
    lost, bench = stocked(), stocked()
    lost.now -= timedelta(days=1)
    of_the_lost_node = back_up(lost, vault).backup
    bench.treat("A")
    first, second, third = (back_up(bench, vault).backup for _ in range(3))
    assert {path.stat().st_nlink for path in third.rglob("*.dcm")} == {3}
    assert backups.remove_old_backups(bench.database, vault, keep=2) == [first]
    assert sorted(vault.iterdir()) == [of_the_lost_node, second, third]
    assert third.stat().st_mode & 0o077 == 0


def test_damage_is_named_on_both_ways_and_never_restored(stocked, vault):
    bench = stocked()
    bench.treat("A")
    missing, changed, rotten = sorted(bench.files())[:3]
    (bench.config.data_dir / missing).unlink()
    (bench.config.data_dir / changed).write_bytes(b"other")
    made = back_up(bench, vault)
    assert sorted(made.faulty) == [missing, changed]
    (made.backup / rotten).write_bytes(b"rot")
    restored = stocked()
    assert restore(restored, made.backup).faulty == [rotten] and rotten not in restored.files()
    restored.act(actions.resend)
    assert restored.states == ["sending"]
    (made.backup / "sctnode.sqlite").write_bytes(b"rot")
    with pytest.raises(SctnodeError, match=r"The database in .* is damaged"):
        restore(stocked(), vault)
    (made.backup / "SHA256SUMS").write_text(f"{'0' * 64}  received/../../outside\n")
    with pytest.raises(SctnodeError, match="SHA256SUMS is damaged"):
        restore(stocked(), vault)


def test_nothing_is_overwritten_and_a_wrong_folder_is_named(stocked, vault):
    bench, running = stocked(), stocked()
    bench.treat("A")
    back_up(bench, vault)
    with pytest.raises(SctnodeError, match="overwrites nothing"):
        restore(bench, vault)
    with Presence(running.database, "send").announced(), pytest.raises(SctnodeError, match="is running"):
        restore(running, vault)
    with pytest.raises(SctnodeError, match="holds no backup"):
        restore(running, vault / "nothing")
    with pytest.raises(SctnodeError, match="inside data_dir"):
        back_up(bench, bench.config.data_dir / "backups")
    with pytest.raises(SctnodeError, match="cannot be made: Not a directory"):
        back_up(bench, next(vault.glob("*/SHA256SUMS")) / "below")


def test_the_command_backs_up_the_doses_of_the_day(stocked, vault, tmp_path):
    bench = stocked("sqlite")
    bench.treat("DELIVERED")
    with bench.database.writing() as session:
        daily_doses.queue(session, [1], bench.config, bench.now)
    (config := tmp_path / "node.toml").write_text(f'data_dir = "{bench.config.data_dir}"')
    # In a process of its own, which has imported only what the command needs.
    command = [sys.executable, "-c", "from sctnode.cli import main; main()", "backup", vault, "--config", config]
    subprocess.run(command, check=True)
    with closing(sqlite3.connect(next(vault.rglob("*.sqlite")))) as copy:
        assert copy.execute("SELECT job_id FROM daily_doses").fetchall() == [(1,)]
