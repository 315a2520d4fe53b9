"""Which CBCTs are held after a restore."""

import os
import time
from datetime import timedelta
from unittest import mock

import pytest

from clinic import scans
from sctnode.clock import use_time_zone
from sctnode.db.operation_tables import Backup
from sctnode.db.tables import Job
from sctnode.jobs.restores import restore_doubt

HOUR, YEAR = 3600, 365 * 86_400


@pytest.fixture(autouse=True)
def _in_utc():
    with mock.patch.dict(os.environ):
        use_time_zone("UTC")
        yield
    time.tzset()


def is_held(bench, hours, **attributes):
    """Push a CBCT whose time is that far ahead of the node's clock."""
    moment = bench.now + timedelta(hours=hours)
    times = {"AcquisitionDate": f"{moment:%Y%m%d}", "AcquisitionTime": f"{moment:%H%M%S}"}
    bench.push(*scans.varian_cbct(1, **times, **attributes), schedule=False)
    with bench.database.reading() as session:
        return bool(restore_doubt(session, session.get_one(Job, bench.job.id)))


def restore(bench, *, clock_error_s=0):
    with bench.database.writing() as session:
        session.add(Backup(at=bench.now, restored_at=bench.now + timedelta(seconds=1 + clock_error_s)))


@pytest.mark.parametrize(
    ("earlier", "held"),
    [([-0.05] * 3, False), ([-0.05] * 2, True), ([-5] * 3, True), ([-0.05] * 3 + [9], True)],
    ids=["prompt", "too few", "always late", "once ahead"],
)
def test_a_new_cbct_goes_through_if_its_scanner_is_known_to_show_the_sites_time(bench, earlier, held):
    for hours in earlier:
        is_held(bench, hours)
    restore(bench)
    bench.now += timedelta(hours=2)
    assert is_held(bench, -0.05) == held
    assert is_held(bench, -1) and is_held(bench, -0.05, StationName="OTHER")
    assert is_held(bench, 7)


def test_scans_that_seem_prompt_only_after_the_restore_bear_nothing_out(bench):
    restore(bench)
    bench.now += timedelta(hours=8)
    assert all(is_held(bench, 0) for _ in range(4))


@pytest.mark.parametrize("clock_error_s", [2 * YEAR, -2 * YEAR])
def test_a_restore_under_a_wrong_clock_counts_from_when_that_is_put_right(bench, clock_error_s):
    bench.keep_time()
    restore(bench, clock_error_s=clock_error_s)
    bench.keep_time(HOUR)
    bench.keep_time(HOUR, running=True)
    assert is_held(bench, -3)
    bench.keep_time(15 * HOUR, running=True)
    assert not is_held(bench, 0)
