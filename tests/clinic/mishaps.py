"""A clinic's ordinary mishaps, for the fault run. Each is given the storm, with all of the node's parts running."""

import os
import re
import subprocess
from datetime import date, timedelta

from clinic.peers import free_port, wait_for
from clinic.site import SCTNODE, environment

WRONG_DATABASE, OLD_CBCTS = "shell without the database", "old CBCTs"
TWO_YEARS_AHEAD = """
from datetime import timedelta
from sctnode import clock
clock.utc_now = lambda true=clock.utc_now: true() + timedelta(days=730)
"""


def _refused(site, configuration, *arguments):
    """What a command says when it refuses a changed copy of the node's configuration."""
    (copy := site.folder / "copy.toml").write_text(configuration)
    command = SCTNODE, *arguments, "--config", copy
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=300)
    assert done.returncode == 2, done.stderr
    return done.stderr


def erase_from_a_shell_without_the_database(storm):
    embedded = re.sub("database_url.*", "", storm.site.config.read_text())
    assert "another database" in _refused(storm.site, embedded, "erase", "PHANTOM-000", "--yes")


def start_a_test_node_on_the_same_data(storm):
    elsewhere = storm.site.config.read_text().replace(f"port = {storm.site.tps_port}", f"port = {free_port()}")
    assert "other destinations" in _refused(storm.site, elsewhere, "worker", "--queue", "send")


def start_once_with_the_clock_ahead(storm):
    """To the jobs in hand that is two years without a node, and retention finds every patient idle."""
    (folder := storm.site.folder / "clock").mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(TWO_YEARS_AHEAD)
    storm.restart(("env", f"PYTHONPATH={os.pathsep.join(filter(None, [str(folder), os.getenv('PYTHONPATH')]))}"))
    storm.restart()


def stop_a_backup(storm):
    vault, scratch = storm.site.folder / "backups", storm.site.folder / "scratch"
    scratch.mkdir(exist_ok=True)
    command = SCTNODE, "backup", vault, "--config", storm.site.config
    with subprocess.Popen(command, env=environment() | {"TMPDIR": str(scratch)}) as backup:
        wait_for(lambda: any(vault.glob(".partial/*.sqlite")) or backup.poll() is not None, "the backup", 300)
        backup.terminate()
    assert not any(scratch.iterdir()) and not (vault / ".partial").exists()


def backdate(files):
    today, earlier = (f"{date.today() - timedelta(days=days):%Y%m%d}".encode() for days in (0, 2))
    for path in files:
        path.write_bytes(path.read_bytes().replace(today, earlier))


MISHAPS = {
    WRONG_DATABASE: erase_from_a_shell_without_the_database,
    "test node": start_a_test_node_on_the_same_data,
    "clock ahead": start_once_with_the_clock_ahead,
    "backup stopped": stop_a_backup,
    OLD_CBCTS: lambda storm: None,  # their wave has been backdated
}
