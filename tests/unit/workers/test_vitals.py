"""A worker that cannot start a thread."""

import os
import sys
import threading

import pytest

from clinic.peers import wait_for
from sctnode.jobs.broker import Queue
from sctnode.workers.job_runner import JobRunner
from sctnode.workers.vitals import NO_THREADS, STUCK_AFTER_LOOKS, Vitals


@pytest.fixture
def no_room_for_a_stack():
    usual = threading.stack_size(2**60)
    yield
    threading.stack_size(usual)


def test_the_heartbeat_tells_of_a_thread_that_is_refused(no_room_for_a_stack):
    assert Vitals().problem() == NO_THREADS


def test_the_heartbeat_tells_of_a_thread_whose_start_hangs():
    stillborn, vitals = threading.Thread(daemon=True), Vitals()
    begin, stillborn._bootstrap = stillborn._bootstrap, lambda: may_begin.wait() and begin()
    may_begin = threading.Event()
    (starter := threading.Thread(target=stillborn.start)).start()
    wait_for(lambda: stillborn in threading.enumerate(), "the start")
    said = [vitals.problem() for _ in range(STUCK_AFTER_LOOKS)]
    may_begin.set()
    starter.join()
    assert (said[0], said[-1], vitals.problem()) == (None, NO_THREADS, None)


def test_a_job_whose_thread_is_refused_ends_the_worker_and_does_not_fail(bench, monkeypatch, no_room_for_a_stack):
    bench.push_fraction()
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(SystemExit):
        JobRunner(bench.database, Queue.CONVERT, lambda _: threading.Thread().start(), threads=1).take(1)
    assert bench.states == ["queued"]
