"""A node's real database and state changes, with time, messages and workers in the test's hands."""

import uuid
from dataclasses import replace
from datetime import timedelta

from pydicom.uid import generate_uid
from sqlalchemy import select, update
from sqlalchemy.orm import selectinload, undefer

from clinic import scans
from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.data_dir import sha256_of
from sctnode.db.node_tables import NodeRecord
from sctnode.db.records import Result
from sctnode.db.tables import Job
from sctnode.dicom.summarising import header_of
from sctnode.jobs.addresses import record_addresses
from sctnode.jobs.deliveries import claim_delivery, record_failure, record_success
from sctnode.jobs.reconciling import reconcile_if_needed
from sctnode.jobs.scheduler import attend_due_jobs
from sctnode.method import METHOD_VERSION
from sctnode.operations.timekeeping import keep_time
from sctnode.store.filing import end_transfer, file_object
from sctnode.workers.converting import claim_conversion, finish_conversion

TPS = {"name": "tps", "ae_title": "TPS", "host": "127.0.0.1", "port": 11113, "accept_uncommissioned": True}


def config_for(data_dir, **keys):
    return Config.model_validate(
        {"data_dir": data_dir, "sources": [{"ae_title": "LINAC1"}], "destinations": [TPS]} | keys
    )


def a_result(**fields):
    plain = Result(("results/a/1.dcm",), generate_uid(), "reg", (), (), "starter", "0" * 64, False, {"read": 1.5})
    return replace(plain, **{"method": METHOD_VERSION} | fields)


class Bench:
    def __init__(self, database, config):
        self.database, self.config = database, config
        self.now, self.messages = utc_now(), []

    def configure(self, **keys):
        self.config = config_for(self.config.data_dir, **keys)

    def send_to(self, *destinations):
        """As if the node had had these destinations from the start."""
        self.configure(destinations=destinations)
        with self.database.writing() as session:
            for job in session.scalars(select(Job)):
                record_addresses(job, self.config)

    def push(self, *datasets, release=True, schedule=True):
        """One association. Each object's path is its UID."""
        association, source, kept = uuid.uuid4().hex, self.config.sources[0], []
        headers = [header_of(dataset) for dataset in datasets]
        with self.database.transaction() as connection:
            for header in headers:
                what = header, header.sop_instance_uid, uuid.uuid4().hex
                kept.append(file_object(connection, *what, self.config, source, association, self.now))
        if release:
            with self.database.writing() as session:
                end_transfer(session, association, {header.series_uid for header in headers}, self.now)
        if schedule:
            self.wait(0)
        return kept

    def push_fraction(self, **attributes):
        planning, cbct = scans.planning_ct(**attributes), scans.varian_cbct(**attributes)
        self.push(*planning, *cbct, scans.reg(cbct, planning))
        return planning, cbct

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        attend_due_jobs(self.database, self.config, lambda *message: self.messages.append(message), lambda: self.now)

    def keep_time(self, seconds=0, *, running=False):
        """Move the clock, and report as a scheduler does. The time between was an outage, unless it was `running`."""
        self.now += timedelta(seconds=seconds)
        with self.database.writing() as session:
            if running:
                session.execute(update(NodeRecord).values(running_at=self.now))
            keep_time(session, self.now)

    def claim(self, job_id=None):
        with self.database.writing() as session:
            return claim_conversion(session, job_id or self.job.id, self.config, self.now)

    def finish(self, claim, outcome=None):
        outcome = outcome or a_result()
        if isinstance(outcome, Result):
            paths = [self.config.data_dir / name for name in outcome.all_files]
            outcome = replace(outcome, sha256s=tuple(sha256_of(path) if path.exists() else "" for path in paths))
        with self.database.writing() as session:
            return finish_conversion(session, claim, outcome, self.config, self.now)

    def convert(self, **fields):
        assert self.finish(self.claim(), a_result(**fields))
        self.wait(0)

    def send(self, problem=None, *, retry=True, job_id=None):
        """One attempt at the newest or that job's next delivery. Return its destination, or None if none was due."""
        with self.database.writing() as session:
            job = session.get_one(Job, job_id or self.job.id)
            reconcile_if_needed(session, job, self.config, self.now)
            delivery = claim_delivery(session, job, self.config.limits, self.now)
            if delivery and problem:
                record_failure(delivery, problem, self.now, retry=retry)
            elif delivery:
                job.sent_at = self.now
                record_success(session, delivery, "", self.now)
        self.wait(0)
        return delivery and delivery.destination

    def deliver(self):
        self.convert()
        self.send()

    def act(self, action, job_id=None, **arguments):
        with self.database.writing() as session:
            action(session, job_id or self.job.id, self.config, self.now, "maria", **arguments)
        self.wait(0)

    @property
    def jobs(self):
        with self.database.reading() as session:
            query = select(Job).options(undefer(Job.inputs), selectinload(Job.deliveries)).order_by(Job.id)
            return list(session.scalars(query))

    @property
    def job(self):
        return self.jobs[-1]

    @property
    def states(self):
        return [job.state for job in self.jobs]

    def history(self, job_id=None):
        with self.database.reading() as session:
            return list(session.scalars(session.get_one(Job, job_id or self.job.id).events.select()))

    def converts_with(self, planning):
        job = self.job
        return job.state == "queued" and planning[0].SOPInstanceUID in job.inputs.planning
