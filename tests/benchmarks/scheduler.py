"""How long the scheduler's pass takes with many jobs in the database.

    python tests/benchmarks/scheduler.py [--jobs 100000] [--postgres]

The old jobs are copies, with two stored objects each. A database server's CPU is left out of the CPU time.
"""

import argparse
import gc
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from sqlalchemy import text

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.status_page import copy_jobs, timed
from clinic import scans
from clinic.bench import Bench, config_for
from clinic.services import postgres_server
from sctnode.db.database import open_database
from sctnode.db.tables import Instance
from sctnode.jobs.broker import Queue
from sctnode.workers.job_runner import JobRunner

SLICES, ROUNDS = 93, 7


def copy_instances(bench, count):
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    changes = {"uid": "'2.27.' || i", "series_uid": "'2.25.' || (i / 2)", "patient_id": "'P' || (i / 50)"}
    names = [column.name for column in Instance.__table__.columns if column.name != "id"]
    copies = f"{numbers} SELECT {', '.join(changes.get(name, name) for name in names)} FROM n, instances WHERE id = 1"
    with bench.database.writing() as session:
        session.execute(text(f"INSERT INTO instances ({', '.join(names)}) {copies}"))


def measure(bench):
    figures = {}

    def note(name, work):
        figures.setdefault(name, []).append(timed(work))

    for number in range(ROUNDS):
        patient = {"PatientID": f"NEW{number}"}
        planning, cbct = scans.planning_ct(SLICES, **patient), scans.varian_cbct(SLICES, **patient)
        bench.push(*planning, *cbct, scans.reg(cbct, planning), schedule=False)
        note(f"A pass that pairs a new CBCT of {SLICES} slices", lambda: bench.wait(0))
        assert bench.messages[-1][0] is Queue.CONVERT
        job_id = bench.messages[-1][1]
        note("A pass with nothing due", lambda: bench.wait(0))
        note("A worker's claim and result", lambda job_id=job_id: bench.finish(bench.claim(job_id)))
        note("A pass that wakes the sender", lambda: bench.wait(0))
        for queue in Queue:
            shift = JobRunner(bench.database, queue, lambda _: False, threads=1)
            note(f"An idle {queue} worker's look", lambda shift=shift: shift.take_overlooked(bench.now))
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(postgres_server())() if options.postgres else None
        config = config_for(Path(stack.enter_context(tempfile.TemporaryDirectory())), database_url=url)
        bench = Bench(stack.enter_context(open_database(config)), config)
        bench.push_fraction()
        bench.deliver()
        copy_instances(bench, 2 * options.jobs)
        copy_jobs(bench, options.jobs)
        if url:  # the copies have numbers of their own
            with bench.database.writing() as session:
                for table in ("series", "jobs"):
                    session.execute(text(f"SELECT setval('{table}_id_seq', (SELECT max(id) FROM {table}))"))
        gc.freeze()  # as the node does
        print(f"{'With ' + format(options.jobs, ',') + ' jobs':46} {'CPU ms':>7} {'clock ms':>9}   medians of {ROUNDS}")
        for name, runs in measure(bench).items():
            print("{:46} {:7.1f} {:9.1f}".format(name, *map(median, zip(*runs, strict=True))))


if __name__ == "__main__":
    main()
