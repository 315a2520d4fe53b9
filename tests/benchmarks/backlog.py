"""How a backlog clears with one single-threaded worker and with two, and with many more CBCTs.

    python tests/benchmarks/backlog.py [--few 10] [--many 50] [--tiny] [--postgres]

The CBCTs are copies of a generated head and neck, or with `--tiny` of a coarse one with an untrained model. They are
pushed by eight senders, and the scheduler starts once all are in. The time runs from the first conversion's start to
the last delivery, and each worker has converted one CBCT before.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from sqlalchemy import func, select

sys.path.insert(0, str(Path(__file__).parents[1]))

from clinic.fractions import Fractions, tiny_bundle
from clinic.peers import free_port
from clinic.services import postgres_server, redis_server
from clinic.site import Site, megabytes
from sctnode.config import load_config
from sctnode.db.database import open_database
from sctnode.db.tables import Event, Job
from sctnode.demo.examples import REALISTIC_SPACING_MM, TINY_SPACING_MM, write_example

SENDERS = 8


class Backlog:
    def __init__(self, site, database, linac):
        self.site, self.database, self.linac, self.numbers, self.workers = site, database, linac, count(), []
        site.start_tps()
        site.start("listener", "serve", "--role", "listener", "--role", "send")
        site.push(*linac.planning(0))

    def add_worker(self):
        self.workers.append(f"worker-{len(self.workers)}")
        self.site.start(self.workers[-1], "worker", "--queue", "convert")
        self.clear(len(self.workers))

    def clear(self, cbcts):
        """Return the seconds that it took."""
        earlier = self._scalar(select(func.count(Job.id)))
        with ThreadPoolExecutor(SENDERS) as senders:
            list(senders.map(self._push, [next(self.numbers) for _ in range(cbcts)]))
        os.sync()
        self.site.start("scheduler", "serve", "--role", "scheduler")
        while self._scalar(select(func.count(Job.id)).where(Job.state != "delivered")):
            stopped = self._scalar(select(Job.reason).where(Job.state.in_(("held", "failed"))))
            assert not stopped, stopped
            time.sleep(1)
        self.site.kill("scheduler")
        for path in self.site.received():
            path.unlink()
        first = self._scalar(select(func.min(Event.at)).where(Event.job_id > earlier, Event.state == "running"))
        return (self._scalar(select(func.max(Job.state_since))) - first).total_seconds()

    def _push(self, number):
        files = self.linac.cbct(0, number)
        self.site.push(*files)
        for path in files:
            path.unlink()

    def _scalar(self, query):
        with self.database.reading() as session:
            return session.scalar(query)

    def report(self, cbcts):
        seconds = self.clear(cbcts)
        memory = max(megabytes(self.site.processes[name].pid) for name in self.workers)
        each = f"{seconds / cbcts:.2f} s each; a worker then holds {memory:.0f} MB"
        print(f"{cbcts} CBCTs, {len(self.workers)} of the workers: {seconds:.1f} s, {each}", flush=True)
        return seconds / cbcts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--few", type=int, default=10)
    parser.add_argument("--many", type=int, default=50)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--postgres", action="store_true", help="and Redis")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    from sctnode.demo.phantom import phantom_fraction

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fraction = phantom_fraction(seed=0, spacing_mm=TINY_SPACING_MM if options.tiny else REALISTIC_SPACING_MM)
        site, top = Site(folder), f'model = "{tiny_bundle(folder / "model")}"\n' if options.tiny else ""
        if options.postgres:
            top += f'database_url = "{stack.enter_context(postgres_server())()}"\n'
            top += f'broker_url = "{stack.enter_context(redis_server(folder, free_port()))}"'
        site.configure(top=top)
        database = stack.enter_context(open_database(load_config(site.config)))
        stack.callback(site.kill_all)
        backlog = Backlog(site, database, Fractions(write_example(folder, fraction), folder / "linac"))
        backlog.add_worker()
        alone = backlog.report(options.few)
        backlog.add_worker()
        few, many = backlog.report(options.few), backlog.report(options.many)
    print(f"Two workers are {alone / few:.2f} times as fast as one")
    print(f"With {options.many} CBCTs at once, each takes {many / few:.2f} times as long as with {options.few}")


if __name__ == "__main__":
    main()
