"""A worker that dies after it has woken the sender, and before it has written the review."""

import numpy as np
import pytest
from pydicom import dcmread
from sqlalchemy import update

from clinic import inline
from clinic.fractions import tiny_bundle
from sctnode.clock import after, utc_now
from sctnode.conversion import pipeline
from sctnode.course.daily_doses import queue
from sctnode.db.dose_tables import DailyDose
from sctnode.db.tables import Job
from sctnode.demo.examples import structure_set
from sctnode.imaging.review import open_review
from sctnode.jobs.broker import Queue
from sctnode.workers.job_runner import JobRunner


def die(*_):
    raise SystemExit


@pytest.fixture
def worker(bench, varian_example, tmp_path, monkeypatch):
    """Its predecessor has died, and the series is delivered."""
    bench.configure(model=tiny_bundle(tmp_path / "model"))
    planning = list(map(dcmread, varian_example.planning))
    inline.store(bench, *planning, structure_set(planning), *map(dcmread, (*varian_example.cbct, varian_example.reg)))
    converter = inline.converter(bench)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(pipeline, "write_review", die)
        inline.convert(bench, converter)
    bench.send()
    return converter


def let_the_lease_run_out(bench):
    with bench.database.writing() as session:
        session.execute(update(Job).values(review_lease_until=after(utc_now(), -60)))


def has_a_dose_queued(bench):
    with bench.database.writing() as session:
        queue(session, [1], bench.config, utc_now())
    return bool(inline.rows(bench, DailyDose))


def test_the_next_worker_makes_the_review_of_the_series_that_was_sent(bench, worker):
    sent, data_dir = bench.job.result, bench.config.data_dir
    worker.make_lost_review(1)
    assert (bench.job.result.contours, has_a_dose_queued(bench)) == (None, False)

    let_the_lease_run_out(bench)
    JobRunner(bench.database, Queue.CONVERT, worker.make_lost_review, threads=1).take_overlooked(after(utc_now(), 11))
    assert (bench.states, bench.job.result.sums, has_a_dose_queued(bench)) == (["delivered"], sent.sums, True)
    assert bench.job.result.contours.structures
    assert {path.name for path in data_dir.glob("results/**/*.dcm")} == {name.split("/")[-1] for name in sent.all_files}
    review = open_review(data_dir / sent.review)
    assert review.shift is not None and np.asarray(review.field_of_view).any()


def test_a_review_that_ends_every_worker_is_given_up(bench, worker, monkeypatch):
    monkeypatch.setattr(pipeline, "write_review", die)
    for _ in range(bench.config.limits.conversion_attempts):
        let_the_lease_run_out(bench)
        with pytest.raises(SystemExit):
            worker.make_lost_review(1)
    let_the_lease_run_out(bench)
    worker.make_lost_review(1)
    assert (bench.states, has_a_dose_queued(bench)) == (["delivered"], True)
