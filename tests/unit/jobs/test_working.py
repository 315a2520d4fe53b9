"""Leases, holds, retries and their limits."""

import pytest

from clinic.bench import TPS
from clinic.scans import planning_ct, reg, varian_cbct
from sctnode.errors import NotAllowed
from sctnode.jobs import actions, reconciling
from sctnode.jobs.broker import Queue

CLINICAL = TPS | {"name": "clinical", "accept_uncommissioned": False}


@pytest.fixture(autouse=True)
def queued(bench):
    bench.push_fraction()


def test_a_doubled_message_claims_nothing(bench):
    assert bench.claim()
    assert bench.claim() is None
    assert bench.claim(job_id=99) is None


def test_a_lost_message_is_repeated_until_the_queue_gives_up(bench):
    bench.wait(10)
    assert bench.messages == [(Queue.CONVERT, 1)] * 2
    bench.wait(6 * 3600)
    assert bench.states == ["failed"]
    assert "No worker took it" in bench.job.reason


def test_a_worker_that_wakes_after_its_lease_changes_nothing(bench):
    late = bench.claim()
    bench.wait(29)
    assert bench.states == ["running"]
    bench.wait(1)
    timely = bench.claim()
    assert not bench.finish(late)
    assert bench.finish(timely)
    assert not bench.finish(timely)


def test_a_job_that_kills_every_worker_fails_and_can_be_retried(bench):
    for _ in range(3):
        assert bench.claim()
        bench.wait(30)
    assert bench.states == ["failed"]
    bench.act(actions.retry)
    assert (bench.states, bench.job.attempts) == (["queued"], 0)


def test_a_refusal_is_not_tried_again_because_of_unrelated_data(bench):
    bench.finish(bench.claim(), "The REG is not rigid.")
    bench.push(*planning_ct())
    bench.wait(100)
    assert (bench.states, bench.job.reason) == (["failed"], "The REG is not rigid.")


@pytest.mark.parametrize(
    ("destinations", "commissioned", "state"),
    [
        ([TPS], False, "sending"),
        ([CLINICAL], False, "held"),
        ([TPS, CLINICAL], False, "held"),
        ([CLINICAL], True, "sending"),
        ([], True, "held"),
    ],
)
def test_an_uncommissioned_model_is_held_unless_every_destination_accepts_it(bench, destinations, commissioned, state):
    bench.configure(destinations=destinations)
    bench.convert(commissioned=commissioned)
    assert bench.states == [state]


def test_a_failed_check_holds_until_a_person_approves(bench):
    bench.convert(hold_reasons=("The overlap is small.",))
    bench.wait(10**6)
    assert (bench.states, bench.job.reason, bench.send()) == (["held"], "The overlap is small.", None)
    bench.act(actions.approve)
    assert bench.messages[-1] == (Queue.SEND, 1)
    assert bench.history()[-1].actor == "maria"
    bench.send()
    assert bench.states == ["delivered"]


@pytest.mark.parametrize("action", [actions.approve, actions.retry, actions.resend])
def test_an_action_in_the_wrong_state_says_so(bench, action):
    with pytest.raises(NotAllowed, match="Job 1 is queued"):
        bench.act(action)


def test_retries_back_off_from_one_second_to_a_minute(bench):
    bench.convert()
    for pause_s in (1, 2, 4, 8, 16, 32, 60, 60):
        assert bench.send("it is down")
        bench.messages.clear()
        bench.wait(pause_s - 0.5)
        assert (bench.messages, bench.send()) == ([], None)
        bench.wait(0.5)
        assert bench.messages == [(Queue.SEND, 1)]
    assert bench.job.reason == "tps: it is down. Still trying."


def test_sending_outlasts_a_weekend_but_not_forever(bench):
    bench.convert()
    series_uid = bench.job.series_uid
    bench.send("it is down")
    bench.wait(3 * 86400)
    assert bench.states == ["sending"]
    bench.wait(86400)
    assert bench.states == ["failed"]
    bench.act(actions.retry)
    bench.send()
    assert (bench.states, bench.job.series_uid) == (["delivered"], series_uid)


def test_one_destination_that_refuses_does_not_stop_or_repeat_the_other(bench):
    bench.configure(destinations=[TPS, TPS | {"name": "other"}])
    bench.convert()
    assert [bench.send("it refused", retry=False), bench.send()] == ["tps", "other"]
    assert bench.states == ["failed"]
    bench.act(actions.retry)
    assert [bench.send(), bench.send()] == ["tps", None]
    bench.act(actions.resend)
    assert [bench.send(), bench.send()] == ["tps", "other"]
    assert bench.states == ["delivered"]


def test_a_job_that_breaks_the_scheduler_fails_alone(bench, monkeypatch):
    assess = reconciling.assess
    monkeypatch.setattr(
        reconciling, "assess", lambda session, job, *rest: 1 / 0 if job.id == 2 else assess(session, job, *rest)
    )
    bench.push(*varian_cbct(), *varian_cbct())
    assert bench.states == ["queued", "failed", "receiving"]


def test_an_internal_error_does_not_turn_a_hold_into_a_failure_that_a_retry_would_send(bench, monkeypatch):
    bench.convert(hold_reasons=("The overlap is small.",))
    monkeypatch.setattr(reconciling, "assess", lambda *_: 1 / 0)
    bench.push(*planning_ct())
    assert (bench.states, bench.job.reason) == (["held"], "The overlap is small.")


def test_data_that_came_during_an_internal_error_is_not_forgotten(bench, monkeypatch):
    planning, cbct = bench.push_fraction(PatientID="ANOTHER")
    bench.convert()
    with monkeypatch.context() as patch:
        patch.setattr(reconciling, "assess", lambda *_: 1 / 0)
        bench.push(reg(cbct, planning))
    with pytest.raises(NotAllowed, match="replaced"):
        bench.act(actions.retry, 2)
