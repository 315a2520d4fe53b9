"""The commands that work on a node's configuration and database."""

import json
import subprocess
import sys
from datetime import timedelta

import pytest

from clinic.course import match
from clinic.peers import broken_connections, free_port, scripted_peer
from clinic.scans import elekta_cbct, planning_ct, varian_cbct
from sctnode.config import load_config
from sctnode.doctor import probes
from sctnode.errors import SctnodeError
from sctnode.imaging.findings import Finding

pytestmark = broken_connections


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("sctnode.cli", {"torch", "numpy", "sqlalchemy", "pydantic", "celery"}),
        ("sctnode.node", {"torch"}),
        ("sctnode.conversion.any_format", {"SimpleITK", "nibabel", "sqlalchemy"}),
        ("sctnode.cli.model_printing", {"torch", "pydicom"}),
        ("sctnode.cli.job_printing", {"torch", "pydicom", "alembic", "celery"}),
    ],
)
def test_heavy_libraries_are_imported_only_where_they_are_needed(module, heavy):
    said = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert heavy & set(said.split()) == set()


def test_init_overwrites_nothing(sctnode):
    assert sctnode("init") == (
        2,
        "sctnode: sctnode.toml already exists. Edit it, or give another name with --config.\n",
    )


def test_a_missing_configuration_is_a_message(sctnode):
    code, said = sctnode("jobs", "list", "--config", "other.toml")
    assert code == 2
    assert "sctnode init" in said


def test_doctor_passes_a_working_setup_and_names_what_is_down(sctnode, tmp_path, monkeypatch):
    config = tmp_path / "sctnode.toml"
    with scripted_peer() as (tps, _):
        config.write_text(config.read_text().replace("11113", str(tps.port)))
        assert sctnode("doctor")[0] == 0
    monkeypatch.setenv("SCTNODE_DATABASE_URL", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x")
    monkeypatch.setenv("SCTNODE_BROKER_URL", f"redis://:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("SCTNODE_MODEL", "nowhere")
    code, said = sctnode("doctor")
    failed = [line.split(":")[0].removeprefix("FAIL  ") for line in said.splitlines() if line.startswith("FAIL")]
    needing_the_database = ["active models", "commissionings", "backups"]
    assert (code, failed) == (1, ["database", "broker", "model", *needing_the_database, "destination tps"])
    assert "hunter2" not in said


def test_doctor_finds_data_that_other_users_can_read(sctnode, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data").chmod(0o755)
    sctnode("jobs", "list")
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "data").iterdir()} == {0}
    (tmp_path / "data/received").chmod(0o755)
    with pytest.raises(SctnodeError, match=r"other users can read .*received"):
        dict(probes(load_config(tmp_path / "sctnode.toml"), []))["disk"]()


def test_erase_shows_whom_and_asks_first(sctnode, bench):
    bench.push_fraction(PatientID="P7", PatientName="Roe^Jo")
    code, said = sctnode("erase", "P7", stdin="n\n")
    assert (code, len(bench.jobs)) == (1, 1) and "Roe, Jo" in said and "Objects: 25. Jobs: 1." in said
    assert (sctnode("erase", "p7", "--yes")[0], sctnode("erase", "", "--yes")[0], len(bench.jobs)) == (1, 2, 1)
    assert (sctnode("erase", "P7", stdin="y\n")[0], bench.jobs) == (0, [])


def test_accounts_are_made_listed_and_removed(sctnode):
    assert sctnode("user", "add", "maria", stdin="short\n")[0] == 2
    assert sctnode("user", "add", "maria", stdin="correct horse\n")[0] == 0
    assert sctnode("user", "password", "maria", stdin="battery staple\n")[0] == 0
    assert sctnode("user", "list") == (0, "maria (admin)\n")
    assert sctnode("user", "remove", "maria")[0] == 0
    assert "No accounts yet" in sctnode("user", "list")[1]


def test_a_held_job_is_shown_approved_and_cancelled(sctnode, bench):
    bench.push_fraction(PatientID="[red]7\x1b")
    bench.convert(
        hold_reasons=("Too little overlap.",), checks=(Finding("overlap", "Too little overlap.", 12, 50, "%"),)
    )
    assert "[red]7?" in sctnode("jobs", "list")[1]
    assert "12 %" in sctnode("jobs", "show", "1")[1]
    assert json.loads(sctnode("jobs", "show", "1", "--json")[1])["checks"][0]["name"] == "overlap"
    assert sctnode("jobs", "approve", "1") == (0, "Job 1 is sending.\n")
    assert sctnode("jobs", "cancel", "1")[0] == 0
    assert [job["state"] for job in json.loads(sctnode("jobs", "list", "--json")[1])] == ["cancelled"]
    assert sctnode("jobs", "approve", "7") == (2, "sctnode: There is no job 7.\n")


def test_a_planning_ct_is_chosen_by_the_number_that_show_gives(sctnode, bench):
    wanted = planning_ct()
    bench.configure(sources=[{"ae_title": "LINAC1", "quiet_s": 0}])
    bench.now -= timedelta(minutes=1)  # past the quiet period, by the command's own clock
    bench.push(*planning_ct(), *wanted, *elekta_cbct())
    row = next(line for line in sctnode("jobs", "show", "1")[1].splitlines() if wanted[0].SeriesInstanceUID in line)
    assert sctnode("jobs", "choose", "1", row.split()[0]) == (0, "Job 1 is queued.\n")
    assert bench.converts_with(wanted)


def test_a_wait_is_ended_and_an_alignment_chosen_or_typed(sctnode, bench):
    planning, cbct = planning_ct(), varian_cbct()
    bench.now -= timedelta(minutes=1)
    bench.push(*planning, *cbct, offline := match(cbct, planning, 2.5, ContentLabel="OFFLINEREVIEW_1"))
    row = next(line for line in sctnode("jobs", "show", "1")[1].splitlines() if "left +2.5" in line)
    assert row.split()[-1] == offline.SOPInstanceUID
    assert sctnode("jobs", "proceed", "1") == (0, "Job 1 is queued.\n")
    bench.convert(hold_reasons=("Look at it.",))
    assert sctnode("jobs", "align", "1", "--shifts", "1", "-2.5", "0", "0", "-1", "0") == (0, "Job 2 is queued.\n")
    bench.convert(hold_reasons=("Look at it.",))
    assert sctnode("jobs", "align", "2", "bone") == (0, "Job 3 is queued.\n")
    assert "Our match on bone" in sctnode("jobs", "show", "3")[1]
