"""The convert and send tasks, on real files and associations."""

from dataclasses import replace

import pytest

from clinic.bench import a_result
from clinic.peers import ABORT, broken_connections, scripted_peer, wait_for
from clinic.scans import SLICES, planning_ct
from sctnode.clock import utc_now
from sctnode.demo.examples import save
from sctnode.errors import Refused
from sctnode.imaging.contour_report import ContourReport
from sctnode.jobs import actions
from sctnode.jobs.broker import Queue
from sctnode.workers.converting import convert_job
from sctnode.workers.reviewing import Unreviewed
from sctnode.workers.sending import send_job

pytestmark = broken_connections


@pytest.fixture(autouse=True)
def queued(bench):
    bench.push_fraction()


def run_convert(bench, during=lambda: None, write_review=None, **fields):
    def converter(claim, out):
        files = save(planning_ct(), out)
        during()
        *names, review = (str(path.relative_to(bench.config.data_dir)) for path in (*files, out / "review"))
        result = a_result(files=tuple(names), **fields)
        return Unreviewed(replace(result, review=review), write_review) if write_review else result

    convert_job(bench.database, bench.config, converter, lambda *message: bench.messages.append(message), 1)
    bench.now = utc_now()


def results_on_disk(bench):
    return list((bench.config.data_dir / "results").iterdir())


def test_a_finished_conversion_wakes_the_sender_itself(bench):
    run_convert(bench)
    assert bench.messages[-1] == (Queue.SEND, 1)
    assert len(results_on_disk(bench)) == 1


@pytest.mark.parametrize(("hold_reasons", "state"), [((), "sending"), (("Look at it.",), "running")])
def test_only_a_series_that_will_be_held_waits_for_its_review(bench, hold_reasons, state):
    seen, report = [], ContourReport((), ())
    run_convert(bench, write_review=lambda: seen.extend(bench.states) or report, hold_reasons=hold_reasons)
    assert (seen, bench.job.result.contours) == ([state], report)
    assert bench.job.review_lease_until is None


def test_a_review_that_fails_after_the_sender_was_woken_changes_nothing_else(bench, caplog):
    run_convert(bench, write_review=lambda: 1 / 0)
    assert (bench.states, bench.messages[-1]) == (["sending"], (Queue.SEND, 1))
    assert "has no review images" in caplog.text and not (bench.config.data_dir / bench.job.result.review).exists()


def test_the_lease_is_renewed_during_a_conversion(bench):
    bench.configure(limits={"lease_s": 1})

    def outlast_the_lease():
        first = bench.job.lease_until
        wait_for(lambda: bench.job.lease_until > first, "a renewal")

    run_convert(bench, outlast_the_lease)
    assert bench.states == ["sending"]


def test_the_files_of_a_job_that_was_cancelled_meanwhile_are_removed(bench):
    run_convert(bench, lambda: bench.act(actions.cancel))
    assert (bench.states, results_on_disk(bench)) == (["cancelled"], [])


@pytest.mark.parametrize(
    ("error", "reason"),
    [(Refused("The REG is not rigid."), "The REG is not rigid."), (KeyError("Doe^Jane"), "Internal error (KeyError)")],
)
def test_an_error_fails_the_job_and_quotes_only_our_own_words(bench, error, reason):
    def fail():
        raise error

    run_convert(bench, fail)
    assert bench.states == ["failed"]
    assert reason in bench.job.reason
    assert "Doe" not in bench.job.reason


def test_a_retry_sends_the_very_same_bytes(bench):
    with scripted_peer(0, 0, ABORT) as (tps, received):
        bench.send_to(tps)
        run_convert(bench)
        wait_for(lambda: send_job(bench.database, bench.config, 1) and bench.states == ["delivered"], "the retry")
        send_job(bench.database, bench.config, 1)
    assert len(received) == 3 + SLICES
    assert received[:3] == received[3:6]


def test_a_partly_sent_series_counts_as_sent(bench):
    with scripted_peer(0, 0xC000) as (tps, _):
        bench.send_to(tps)
        run_convert(bench)
        send_job(bench.database, bench.config, 1)
    assert bench.states == ["failed"]
    assert "0xC000" in bench.job.reason
    assert bench.job.sent_at


def test_a_destination_that_stops_accepting_uncommissioned_series_gets_none(bench):
    run_convert(bench)
    with scripted_peer() as (tps, received):
        bench.send_to(tps.model_copy(update={"accept_uncommissioned": False}))
        send_job(bench.database, bench.config, 1)
    assert (bench.states, received) == (["failed"], [])
