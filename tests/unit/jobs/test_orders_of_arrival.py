"""The outcome depends on what has come, never on the order, even where the node delivers in between."""

import random

import pytest

from clinic.bench import Bench, a_result, config_for
from clinic.course import (
    by_frames_only,
    ct,
    deformable,
    elekta,
    frame_of,
    match,
    on,
    planned,
    synthetic,
    uid_of,
    varian,
)
from sctnode.db.database import open_database
from sctnode.db.tables import Job
from sctnode.jobs.pairing import objects_of, pairing_of

ORDERS = 3


def some_course(rng):
    """Some of the objects of a course, as separate exports. A list is a series."""
    first, kind = ct(0), rng.choice([elekta, varian])
    replan = rng.choice([ct(21), ct(21, **frame_of(first)), synthetic(elekta(14), first)])
    cbct = kind(28)
    after_a_shift = kind(28, 6, **frame_of(cbct))
    treated_on = rng.choice([first, replan])
    plans = [
        *planned(first, 1, named_by=cbct * (treated_on is first and rng.random() < 0.5)),
        *planned(replan, 22, named_by=cbct * (treated_on is replan and rng.random() < 0.5)),
    ]
    extras = [
        ct(0, ContrastBolusAgent="Iohexol", **frame_of(first)),
        ct(25),
        after_a_shift,
        *planned(first, 23, ApprovalStatus="REJECTED"),
        *planned(ct(30), 31),
        match(cbct, treated_on, 2, **on(28, 3, "InstanceCreation")),
        match(cbct, treated_on, 3, ContentLabel="OFFLINEREVIEW_1"),
        deformable(match(cbct, treated_on)),
        match(after_a_shift, treated_on),
        by_frames_only(match(after_a_shift, treated_on)),
    ]
    usual = [first, replan, *plans, match(cbct, treated_on, **on(28, 2, "InstanceCreation"))]
    exports = [*(each for each in usual if rng.random() < 0.8), *(each for each in extras if rng.random() < 0.3)]
    return [cbct, *(each for each in exports if kind is varian or isinstance(each, list) or each.Modality != "REG")]


def work(bench, seconds):
    """Convert and send whatever is ready, as the workers would."""
    bench.wait(seconds)
    for job in bench.jobs:
        if job.state == "queued":
            bench.finish(bench.claim(job.id), a_result(hold_reasons=job.inputs.pairing.doubts))
            bench.send(job_id=job.id)


def outcome(folder, exports, rng):
    """For each CBCT, what its newest version was made with. None if it waits, or is held or flagged for a doubt."""
    with open_database(config := config_for(folder)) as database:
        bench = Bench(database, config)
        for export in rng.sample(exports, len(exports)):
            bench.push(*(export if isinstance(export, list) else [export]))
            work(bench, rng.choice([0, 30, 700]))
        work(bench, 700)
        found = {}
        with database.reading() as session:
            for job in (session.get_one(Job, each.id) for each in bench.jobs if not each.superseded):
                today = pairing_of(session, job, objects_of(session, job.cbct, config))
                if today.obstacle or today.doubts:
                    assert job.state in ("waiting", "held") or job.flag, "it is in doubt, and nobody is told"
                else:
                    made_with = job.inputs.pairing
                    assert (made_with.planning_ct.uid, made_with.reg.uid) == (today.planning_ct.uid, today.reg.uid)
                    assert made_with.plan == today.plan or job.flag
                found[job.cbct.uid] = today
        return found


@pytest.mark.parametrize("seed", range(16))
def test_every_order_of_arrival_ends_the_same(tmp_path, seed):
    rng = random.Random(seed)
    exports = some_course(rng)
    first, *others = (outcome(tmp_path / str(order), exports, rng) for order in range(ORDERS))
    assert uid_of(exports[0]) in first
    assert others == [first] * (ORDERS - 1)
