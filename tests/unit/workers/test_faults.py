"""Workers that lack memory, a database that is away, a broker that is silent, and destinations that hang."""

import errno
import os
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from sqlalchemy import delete, text

from clinic.bench import TPS, a_result
from clinic.peers import broken_connections, scripted_peer
from clinic.scans import SLICES, planning_ct
from sctnode.clock import after, utc_now
from sctnode.db import database
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.tables import Job, WrittenSeries
from sctnode.demo.examples import save
from sctnode.dicom.folders import publish
from sctnode.jobs import reconciling
from sctnode.jobs.broker import Queue
from sctnode.jobs.deliveries import AT_ONCE, claim_delivery, wake_next_delivery
from sctnode.workers.converting import convert_job
from sctnode.workers.job_runner import JobRunner
from sctnode.workers.sending import send_job
from sctnode.workers.transient_failures import WorkerSpent

pytestmark = broken_connections


@pytest.fixture(autouse=True)
def queued(bench):
    bench.push_fraction()


def convert(bench, during=lambda out: None, job_id=1):
    def converter(claim, out):
        during(out)
        return a_result(files=tuple(str(path.relative_to(bench.config.data_dir)) for path in save(planning_ct(), out)))

    return convert_job(bench.database, bench.config, converter, lambda *_: None, job_id)


def results(bench):
    return list((bench.config.data_dir / "results").iterdir())


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda _: bytearray(2**60), "ran out of memory"),
        (lambda _: torch.empty(2**58), "ran out of memory"),
        (raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")), "ran out of GPU memory"),
        (raising(RuntimeError("CUDA error: an illegal memory access was encountered")), "GPU failed"),
    ],
)
def test_a_worker_that_lacks_memory_gives_the_job_back_and_ends(bench, fault, reason):
    for state in ("queued", "queued", "failed"):
        with pytest.raises(WorkerSpent):
            convert(bench, fault)
        assert bench.states == [state]
        assert reason in bench.job.reason


def test_a_disk_that_fills_during_the_conversion_does_not_fail_the_job(bench, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raising(OSError(errno.ENOSPC, "No space left on device")))
        convert(bench, lambda out: publish(out, [("1.dcm", b"")]))
    assert (bench.states, bench.job.reason) == (["queued"], "The disk was full. It is converted again.")
    (bench.config.data_dir / "results/1-of-a-worker-that-died").mkdir()
    convert(bench)
    assert (bench.states, len(results(bench))) == (["sending"], 1)


def test_a_job_that_is_erased_while_it_is_converted_leaves_nothing(bench):
    def erase(_):
        with bench.database.writing() as session:
            session.execute(delete(Job))

    convert(bench, erase)
    assert results(bench) == []


@pytest.mark.parametrize("committed", [False, True])
def test_finished_work_outlasts_a_restart_of_the_database(bench, monkeypatch, committed):
    writing, write_with_retry, outages = Database.transaction, Database.write_with_retry, []

    @contextmanager
    def failing(self):
        with writing(self) as session:
            yield session
            if outages and not committed:
                raise outages.pop()
        if outages:
            raise outages.pop()

    monkeypatch.setattr(database, "RETRY_PAUSE_S", 0)
    monkeypatch.setattr(Database, "transaction", failing)
    monkeypatch.setattr(
        Database, "write_with_retry", lambda *given: outages.append(DatabaseUnavailable()) or write_with_retry(*given)
    )
    with scripted_peer() as (tps, received):
        bench.send_to(tps)
        convert(bench)
        send_job(bench.database, bench.config, 1)
    assert (bench.states, bench.job.attempts, len(received), outages) == (["delivered"], 1, SLICES, [])


def test_a_job_whose_query_the_database_rejects_does_not_starve_the_others(bench, monkeypatch):
    assess = reconciling.assess

    def rejected_for_the_second(session, job, *rest):
        return session.execute(text("no such statement")) if job.id == 2 else assess(session, job, *rest)

    monkeypatch.setattr(reconciling, "assess", rejected_for_the_second)
    for patient_id in "BC":
        bench.push_fraction(PatientID=patient_id)
    assert bench.states == ["queued", "failed", "queued"]
    assert bench.jobs[1].reason.endswith("[internal-error]")


def test_a_worker_that_gets_no_messages_finds_its_jobs(bench):
    with scripted_peer() as (tps, _):
        bench.send_to(tps)
        tasks = {Queue.CONVERT: lambda job_id: convert(bench, job_id=job_id)}
        tasks[Queue.SEND] = partial(send_job, bench.database, bench.config)
        for queue, before, then in ((Queue.CONVERT, "queued", "sending"), (Queue.SEND, "sending", "delivered")):
            runner = JobRunner(bench.database, queue, tasks[queue], threads=1)
            runner.take_overlooked(bench.job.state_since)
            assert bench.states == [before]
            runner.take_overlooked(after(utc_now(), 11))
            assert bench.states == [then]


def test_a_weekend_without_workers_does_not_flood_the_broker(bench):
    bench.configure(limits={"queued_s": 3 * 86400})
    while bench.states == ["queued"]:
        bench.wait((bench.job.due_at - bench.now).total_seconds())
    assert len(bench.messages) < 100


def test_a_destination_that_hangs_keeps_no_series_from_another(bench):
    def claim(job_id):
        with bench.database.writing() as session:
            delivery = claim_delivery(session, session.get_one(Job, job_id), bench.config.limits, bench.now)
            return delivery and delivery.destination

    bench.configure(destinations=[TPS | {"name": "hung"}, TPS])
    bench.convert()
    for number in range(AT_ONCE):
        assert (claim(bench.job.id), bench.send()) == ("hung", "tps")
        bench.push_fraction(PatientID=str(number))
        bench.convert()
    assert (bench.send(), bench.send()) == ("tps", None)

    bench.messages.clear()
    with bench.database.writing() as session:
        session.get_one(Job, 1).deliveries[0].lease = None  # its attempt has ended
        wake_next_delivery(session, "hung", bench.now)
    bench.wait(0)
    assert (bench.messages, bench.send()) == ([(Queue.SEND, bench.job.id)], "hung")


def test_a_violated_constraint_fails_the_job_at_once_and_is_not_taken_for_an_outage(bench, caplog):
    def task(job_id):
        bench.database.write_with_retry(lambda session: session.add_all(WrittenSeries(uid="1.2") for _ in "ab"))

    JobRunner(bench.database, Queue.CONVERT, task, threads=1).take(1)
    assert bench.states == ["failed"]
    assert bench.job.reason.startswith("Internal error (IntegrityError)")
    assert any(record.exc_info for record in caplog.records)
