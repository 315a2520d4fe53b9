"""The fault run: eight senders push CBCTs in waves, while the node's parts and its peers are killed at random.

A fault strikes at a point of its wave's progress, not of the clock, so a seed gives the same faults on any machine.
"""

import os
import random
import signal
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice

import pydicom
from sqlalchemy import select

from clinic import mishaps
from clinic.fractions import Fractions, tiny_bundle
from clinic.peers import free_port
from clinic.services import Redis, postgres_server
from clinic.site import SCTNODE, Site, megabytes, workers_of
from sctnode.config import load_config
from sctnode.db.database import DatabaseUnavailable, open_database
from sctnode.db.tables import Job, Series
from sctnode.imaging.review import open_review

SENDERS = 8
STALLED_S, LEASE_S = 900, 4
PRODUCTION = {
    "listener": ("serve", "--role", "listener"),
    "scheduler": ("serve", "--role", "scheduler"),
    "worker-1": ("worker",),
    "worker-2": ("worker",),
}
EMBEDDED = {"node": ("serve",)}


@dataclass
class Report:
    faults: Counter = field(default_factory=Counter)
    failed_pushes: int = 0
    bursts: int = 0  # of old CBCTs, each of which waited for a person's word
    sent_again: int = 0  # slices, each with the same bytes
    memory: list = field(default_factory=list)  # after each wave, for each part: its process id and its MB


@contextmanager
def storm(folder, varian, elekta, production):
    with ExitStack() as stack:
        site, services, top = Site(folder), {}, f'model = "{tiny_bundle(folder / "model")}"\n'
        if production:
            services = {"postgres": stack.enter_context(postgres_server()), "redis": Redis(folder, free_port())}
            services["redis"].start()
            stack.callback(services["redis"].kill)
            top += f'database_url = "{services["postgres"]()}"\nbroker_url = "{services["redis"].url}"'
        site.configure(
            top=f"{top}\n[retention]\nkeep_days = 100",
            source="quiet_s = 1",
            dicom="timeout_s = 10",
            limits=f"lease_s = {LEASE_S}\nconversion_attempts = 20",
        )
        database = stack.enter_context(open_database(load_config(site.config)))
        stack.callback(site.kill_all)
        linacs = [Fractions(varian, folder / "linac")] * (SENDERS - 1) + [Fractions(elekta, folder / "linac")]
        yield Storm(site, database, services, PRODUCTION if production else EMBEDDED, linacs)


class Storm:
    def __init__(self, site, database, services, parts, linacs):
        self.site, self.database, self.services, self.parts, self.linacs = site, database, services, parts, linacs
        self.kinds = [
            *parts,
            "worker process",
            "worker paused",
            "tps",
            *services,
            *(["redis emptied"] if services else []),
        ]
        self.mishaps = [name for name in mishaps.MISHAPS if services or name != mishaps.WRONG_DATABASE]
        self.false_clock, self._ready_before = (), {}  # the first is a prefix of each part's command
        self.report, self._acknowledged, self._down_until, self._over = Report(), {}, {}, False
        self.slices = linacs[0].slices

    def run(self, waves, faults_a_wave, seed, kinds=None):
        """Raises AssertionError unless each acknowledged CBCT has been delivered as one complete series."""
        rng = random.Random(seed)
        faults = _in_rounds(kinds or self.kinds, rng)
        self.until_all_are_up()
        with ThreadPoolExecutor(SENDERS) as senders:
            try:
                for wave in range(waves):
                    self._wave(wave, senders, list(islice(faults, faults_a_wave)), rng)
            finally:
                self._over = True
        self._until(lambda: self._delivered() == len(self._acknowledged))
        self._until(lambda: not any(job.review_lease_until for job in self._jobs()))
        self._check()
        return self.report

    def until_all_are_up(self):
        def is_up(name):
            return name in self.site.processes and self.site.log(name).count("Ready") > self._ready_before[name]

        self._until(lambda: not self._down_until and all(map(is_up, self.parts)))

    def restart(self, false_clock=()):
        for name in set(self.parts) & set(self.site.processes):
            self.site.kill(name)
        self.false_clock = false_clock
        self.until_all_are_up()

    def _wave(self, wave, senders, kinds, rng):
        planning = [linac.planning(patient) if wave == 0 else [] for patient, linac in enumerate(self.linacs)]
        cbcts = [linac.cbct(patient, wave) for patient, linac in enumerate(self.linacs)]
        if mishaps.OLD_CBCTS in kinds:
            mishaps.backdate([path for cbct in cbcts for path in cbct])
        files, (stored, sent) = sum(map(len, planning + cbcts)), self._progress()
        pushes = [senders.submit(self._push, *each) for each in zip(planning, cbcts, strict=True)]
        strikes = []
        for kind in kinds:
            receiving = kind == "listener" or rng.random() < 0.3
            point = (0, stored + rng.randrange(files)) if receiving else (1, sent + rng.randrange(3 * self.slices))
            strikes.append((point, kind, rng.uniform(0.1, 3), rng.random()))
        for (counter, count), kind, down_s, choice in sorted(strikes):
            self._until(lambda counter=counter, count=count: self._has_passed(counter, count))
            self._strike(kind, down_s, choice)
        self._until(lambda: all(push.done() for push in pushes))
        self._acknowledged |= dict(push.result() for push in pushes)
        self._until(lambda: len(self._acknowledged) - self._delivered() <= SENDERS // 2)
        running = {name: process.pid for name, process in self.site.processes.items() if name in self.parts}
        self.report.memory.append({name: (pid, megabytes(pid)) for name, pid in running.items()})

    def _push(self, planning, cbct):
        """As a linac does: the whole export again, until it has gone through."""
        while not self._over:
            with suppress(subprocess.SubprocessError):
                self.site.push(*planning, *cbct, quiet=True)
                break
            self.report.failed_pushes += 1
            time.sleep(1)
        first = pydicom.dcmread(cbct[0])
        return first.SeriesInstanceUID, first.PatientID

    def _strike(self, kind, down_s, choice):
        self.report.faults[kind] += 1
        if kind in mishaps.MISHAPS:
            self.until_all_are_up()
            mishaps.MISHAPS[kind](self)
        elif kind in ("worker process", "worker paused"):
            workers = self._until(self._workers)
            pid = workers[int(choice * len(workers))]
            _signal(pid, signal.SIGKILL if kind == "worker process" else signal.SIGSTOP)
            if kind == "worker paused":
                self._down_until[pid] = time.monotonic() + LEASE_S + down_s
        elif kind == "redis emptied":
            self._until(lambda: "redis" not in self._down_until)
            self.services["redis"].empty()
        else:
            self._until(lambda: kind not in self._down_until)
            self.services[kind].kill() if kind in self.services else self.site.kill(kind)
            self._down_until[kind] = time.monotonic() + down_s

    def _workers(self):
        return [pid for name, each in self.site.processes.items() if name in self.parts for pid in workers_of(each)]

    def _until(self, condition):
        """Meanwhile it starts what is not running, as systemd would."""
        deadline = time.monotonic() + STALLED_S
        while True:
            for name in [name for name, moment in self._down_until.items() if moment < time.monotonic()]:
                del self._down_until[name]
                if name in self.services:
                    self.services[name].start()
                elif isinstance(name, int):
                    _signal(name, signal.SIGCONT)
            for name in {*self.parts, "tps"} - set(self._down_until):
                if name in self.site.processes and self.site.processes[name].poll() is not None:
                    self.site.kill(name)
                if name == "tps" and name not in self.site.processes:
                    self.site.start_tps()
                elif name not in self.site.processes:
                    self._ready_before[name] = self.site.log(name).count("Ready")
                    self.site.launch(name, *self.false_clock, SCTNODE, *self.parts[name], "--config", self.site.config)
            if outcome := condition():
                return outcome
            assert time.monotonic() < deadline, f"stalled: {[job for job in self._jobs() if job.state != 'delivered']}"
            time.sleep(0.1)

    def _has_passed(self, counter, count):
        self._delivered()  # nothing is sent while a burst waits
        return self._progress()[counter] > count

    def _progress(self):
        days = (self.site.folder / "data/received").iterdir()
        return sum(len(os.listdir(day)) for day in days), len(os.listdir(self.site.inbox))  # noqa: PTH208

    def _jobs(self):
        with self.database.reading() as session:
            columns = Job.id, Job.state, Job.reason, Job.series_uid, Job.review_lease_until, Job.result, Series.uid
            return session.execute(select(*columns).join(Job.cbct).where(~Job.superseded)).all()

    def _delivered(self):
        """Like a person who watches the queue, it also lets a burst of old CBCTs go on."""
        with suppress(DatabaseUnavailable):
            jobs = self._jobs()
            if waiting := [job.id for job in jobs if job.reason.endswith("[burst-of-old-cbcts]")]:
                self.report.bursts += self.site.run("jobs", "convert-burst", str(waiting[0])).returncode == 0
            return sum(job.state == "delivered" for job in jobs)
        return 0

    def _check(self):
        self._until(lambda: not self._down_until)
        held = defaultdict(dict)
        for path in self.site.received():
            if image := _whole_image(path):
                cbct_uid = image.DerivationDescription.split(";")[0].split()[-1]
                assert image.PatientID == self._acknowledged[cbct_uid]
                copies, content = held[cbct_uid, image.SeriesInstanceUID], path.read_bytes()
                self.report.sent_again += image.SOPInstanceUID in copies
                assert copies.setdefault(image.SOPInstanceUID, content) == content, "one UID had two contents"
        assert sorted(cbct_uid for cbct_uid, _ in held) == sorted(self._acknowledged), "not one series for each CBCT"
        assert set(held) == {(job.uid, job.series_uid) for job in self._jobs()}
        assert {len(copies) for copies in held.values()} == {self.slices}, "a series is incomplete"
        for job in self._jobs():
            assert open_review(self.site.folder / "data" / job.result.review).shift is not None
        for name in self.parts:
            assert "sctnode/" not in _tracebacks(self.site.log(name)), self.site.log(name)


def _signal(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def _in_rounds(kinds, rng):
    while True:
        yield from rng.sample(kinds, len(kinds))


def _whole_image(path):
    """A planning system that is killed can leave part of a slice, which it had not acknowledged."""
    with suppress(Exception):
        image = pydicom.dcmread(path)
        return image if len(image.PixelData) == 2 * image.Rows * image.Columns else None
    return None


def _tracebacks(log):
    return "".join(line for line in log.splitlines() if line.startswith('  File "'))
