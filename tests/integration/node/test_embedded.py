"""`sctnode serve` with nothing configured but its peers, from the linac's push to the planning system's inbox."""

import os
import signal
import subprocess
from pathlib import Path

import pydicom

from clinic.peers import wait_for
from clinic.site import SCTNODE, environment, workers_of


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_held_series_waits_for_approval_and_for_the_planning_system_and_arrives_once(site, varian_example):
    site.configure(accept=False)
    site.start("node", "serve")
    assert site.get("/healthz").status_code == 200
    site.push(*varian_example.cbct, varian_example.reg)
    site.wait_until("waiting")
    site.push(*varian_example.planning)
    assert "not commissioned" in site.wait_until("held")["reason"]

    assert site.run("jobs", "approve", "1").returncode == 0
    wait_for(lambda: "no DICOM service answers" in site.jobs()[0]["reason"], "a failed attempt")
    site.start_tps()
    job = site.wait_until("delivered")
    assert job["alignment"] == "reg"
    assert pydicom.dcmread(site.received()[0]).SeriesDescription.startswith("NONCLINICAL")

    site.push(*varian_example.cbct, *site.received())
    kept = list((site.folder / "data/received").rglob("*.dcm"))
    assert len(kept) == len(varian_example.cbct) + 1 + len(varian_example.planning)
    site.processes["node"].terminate()
    assert site.processes["node"].wait(60) == 0
    assert len(site.received()) == len(varian_example.planning)
    site.assert_one_series(job, len(varian_example.planning))
    assert "phantom" not in site.log("node").lower()
    assert "Traceback" not in site.log("node")


def test_killing_a_worker_and_then_the_whole_node_still_gives_one_series(site, varian_example):
    site.configure(limits="lease_s = 3\nconversion_attempts = 10")
    site.start_tps("--sleep-after", "1")
    site.start("node", "serve")
    site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
    wait_for(lambda: "Job 1 is running" in site.log("node"), "the conversion")
    for pid in workers_of(site.processes["node"]):
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: site.get("/healthz").status_code == 503, "the node to notice")

    wait_for(lambda: len(site.received()) >= 2, "the first slices")
    workers = workers_of(site.processes["node"])
    site.processes["node"].kill()
    wait_for(lambda: not any(map(is_running, workers)), "the workers to follow their parent")
    site.kill("node")
    site.kill("tps")
    site.start_tps()
    site.start("node", "serve", *("--role", "scheduler", "--role", "send", "--role", "web"))
    site.assert_one_series(site.wait_until("delivered"), len(varian_example.planning))


def test_a_conversion_that_runs_past_its_limit_is_stopped(site, varian_example):
    site.configure(limits="conversion_s = 0.001\nconversion_attempts = 1\nlease_s = 1")
    site.start("node", "serve", *("--role", "listener", "--role", "scheduler", "--role", "convert", "--role", "web"))
    site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
    assert "ran out of time" in site.wait_until("failed")["reason"]


def test_a_worker_that_is_told_to_use_a_missing_gpu_does_not_start(site, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    site.configure(top='device = "cuda"')
    ended = site.run("worker", "--queue", "convert")
    assert ended.returncode == 2
    assert "cuda" in ended.stderr.lower()
    assert "Traceback" not in ended.stderr


def test_the_demo_delivers_a_series_and_ends_by_itself(tmp_path):
    command = [SCTNODE, "demo", "--quick", "--out", tmp_path / "demo"]
    ended = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=300)
    assert (ended.returncode, ended.stderr) == (0, "")
    planning, delivered = (list((tmp_path / "demo" / name).iterdir()) for name in ("planning", "planning-system"))
    assert len(delivered) == 5 * (len(planning) - 3) > 0  # six CBCTs, one held; less structures, plan and dose
    assert str(tmp_path / "demo/planning-system") in ended.stdout
