"""A node that is told to stop, and a worker that freezes."""

import os
import signal
import threading

from clinic.bench import config_for
from clinic.fractions import tiny_bundle
from clinic.peers import broken_connections, scripted_peer, wait_for
from sctnode.clock import utc_now
from sctnode.db.database import open_database
from sctnode.db.tables import Job
from sctnode.jobs.broker import Queue
from sctnode.workers import supervisor
from sctnode.workers.presence import live_workers


@broken_connections
def test_sigterm_finishes_the_conversion_and_the_delivery_in_hand(site, varian_example, tmp_path):
    def stop():
        os.killpg(site.processes["node"].pid, signal.SIGTERM)  # to all of its processes, as systemd sends it

    def outcome():
        assert site.processes["node"].wait(300) == 0
        with open_database(config_for(site.folder / "data")) as database, database.reading() as session:
            assert live_workers(session, utc_now()) == []
            return (job := session.get_one(Job, 1)).state, job.attempts

    def stop_at_the_first_slice():
        started.wait()
        stop()
        wait_for(lambda: "Stopping" in site.log("node").rpartition("Ready")[2], "the node to notice")
        return 0x0000

    started = threading.Event()
    with scripted_peer(stop_at_the_first_slice) as (tps, received):
        site.tps_port = tps.port
        site.configure(top=f'model = "{tiny_bundle(tmp_path / "model")}"')
        site.start("node", "serve", *("--role", "listener", "--role", "scheduler", "--role", "convert"))
        site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
        wait_for(lambda: "Job 1 is running" in site.log("node"), "the conversion")
        stop()
        assert outcome() == ("sending", 1)
        site.start("node", "worker", "--queue", "send")
        started.set()
        assert outcome() == ("delivered", 1)
    assert len(received) == len(varian_example.planning)
    assert "Traceback" not in site.log("node")


def test_a_frozen_worker_is_replaced(tmp_path, monkeypatch, caplog):
    worker = supervisor.SupervisedWorker(config_for(tmp_path, destinations=[], limits={"lease_s": 1}), Queue.SEND)
    try:
        wait_for(lambda: worker.poll() or worker.ready, "the worker")
        os.kill((frozen := worker._process).pid, signal.SIGSTOP)
        monkeypatch.setattr(supervisor, "SILENT_S", 0)
        wait_for(lambda: worker.poll() or worker._process is not frozen, "its successor")
    finally:
        worker.wait(0)
    assert frozen.status == -signal.SIGKILL
    assert "It had frozen" in caplog.text
