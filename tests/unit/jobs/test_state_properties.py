"""Whatever comes, in whatever order, the rules hold."""

import tempfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from clinic.bench import Bench, a_result, config_for
from clinic.scans import planning_ct, reg, varian_cbct
from sctnode.db.database import open_database
from sctnode.db.states import State
from sctnode.errors import NotAllowed
from sctnode.jobs import actions
from sctnode.jobs.transitions import TRANSITIONS

PLANNING, CBCT = planning_ct(), varian_cbct()
PARCELS = {
    "most of the planning CT": PLANNING[:-1],
    "its last slice": PLANNING[-1:],
    "the CBCT but for two slices": CBCT[:5] + CBCT[6:-1],
    "its middle slice": CBCT[5:6],
    "its end slice": CBCT[-1:],
    "the REG": [reg(CBCT, PLANNING)],
}
EVERYTHING = {each.SOPInstanceUID for parcel in PARCELS.values() for each in parcel}
AT_REST = {State.HELD, State.FAILED, State.DELIVERED, State.CANCELLED}

STEP = st.sampled_from(
    [
        *("work", "work", "work", "claim", "finish", "refuse", "doubt", "bounce", "reject"),
        *(1, 4, 31, 700, 700, 5 * 86400),
        *(actions.approve, actions.retry, actions.cancel, actions.resend),
    ]
)


def take(bench, step, claims):
    if isinstance(step, int):
        bench.wait(step)
    elif not bench.jobs:
        return
    elif callable(step):
        with suppress(NotAllowed):
            bench.act(step)
    elif step == "work":
        bench.wait(700)
        for each in ("claim", "finish"):
            take(bench, each, claims)
        bench.send()
    elif step == "claim":
        claims.extend(filter(None, [bench.claim()]))
    elif step in ("bounce", "reject"):
        bench.send("no", retry=step == "bounce")
    elif claims:
        outcomes = {"finish": a_result(), "refuse": "Refused.", "doubt": a_result(hold_reasons=("Look.",))}
        bench.finish(claims.pop(), outcomes[step])


def check_rules(bench, series_uids):
    jobs = bench.jobs
    assert [job.version for job in jobs] == list(range(1, len(jobs) + 1))
    assert all(job.state in (State.DELIVERED, State.CANCELLED) for job in jobs[:-1])
    for job in jobs:
        assert job.state in AT_REST or job.due_at is not None
        assert job.reason or job.state not in (State.HELD, State.FAILED)
        if job.series_uid or job.id in series_uids:
            assert series_uids.setdefault(job.id, job.series_uid) == job.series_uid
        replaces = any(earlier.sent_at for earlier in jobs[: job.version - 1])
        if job.sent_at and (replaces or job.result.hold_reasons):
            assert job.approved_by


@given(
    st.permutations(list(PARCELS)),
    st.lists(st.tuples(st.booleans(), st.lists(STEP, max_size=4)), min_size=6, max_size=6),
)
def test_any_order_of_events_keeps_the_rules_and_can_end_in_the_right_series(order, between):
    with tempfile.TemporaryDirectory() as folder, open_database(config_for(Path(folder))) as database:
        bench, claims, series_uids = Bench(database, config_for(Path(folder))), [], {}
        for name, (release, steps) in zip(order, between, strict=True):
            bench.push(*PARCELS[name], release=release, schedule=False)
            for step in steps:
                take(bench, step, claims)
                check_rules(bench, series_uids)

        for _ in range(3):
            bench.wait(5 * 86400)
        assert set(bench.states) <= AT_REST, "a wait was endless"

        for step in (actions.retry, "work", actions.approve, "work"):
            take(bench, step, claims)
            check_rules(bench, series_uids)
        assert bench.job.state is State.DELIVERED
        assert {*bench.job.inputs.cbct, *bench.job.inputs.planning} == EVERYTHING
        for job in bench.jobs:
            assert all(b.state in TRANSITIONS[a.state] for a, b in pairwise(bench.history(job.id)))
