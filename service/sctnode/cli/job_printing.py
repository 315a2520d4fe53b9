"""Jobs as text for a terminal."""

import json
from collections.abc import Sequence
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from sctnode.cli.printing import print_table
from sctnode.config import Config
from sctnode.jobs.holdings import planning_cts_of
from sctnode.jobs.overview import JobView, view_of
from sctnode.jobs.pairing import scan_date
from sctnode.jobs.records import Check
from sctnode.jobs.tables import Job


def print_json(jobs: list[JobView]) -> None:
    print(json.dumps(TypeAdapter(list[JobView]).dump_python(jobs, mode="json"), indent=2))


def print_queue(jobs: list[JobView]) -> None:
    if not jobs:
        print("No jobs.")
        return
    rows = [(job.id, job.version, job.patient_id, _local(job.created_at), job.state, job.reason) for job in jobs]
    print_table(("Job", "Version", "Patient", "Received", "State", "Reason"), rows)


def print_job(session: Session, job: Job, config: Config) -> None:
    view = view_of(job)
    facts = [
        ("State", f"{view.state}. {view.reason}"),
        ("Patient", f"{view.patient_id} {view.patient_name}"),
        ("CBCT", f"{scan_date(job.cbct)}, {job.cbct.images} images from {view.source}"),
        *((f"To {each.destination}", f"{each.state}, attempts: {each.attempts}") for each in view.deliveries),
    ]
    if job.result:
        facts.append(("Alignment", job.result.alignment))
        facts.append(("Model", f"{job.result.model_name} ({job.result.model_hash[:12]})"))
    print_table((f"Job {view.id}", f"Version {view.version}"), facts)
    if job.result:
        print(f"\nThe synthetic CT is in {(config.data_dir / job.result.files[0]).parent}\n")
        print_table(("Check", "Value", "Limit", "Outcome"), map(_check_row, job.result.checks))
    print()
    scans = [
        (ct.id, scan_date(ct), ct.images, "yes" if ct.id == job.planning_id else "", ct.uid)
        for ct in planning_cts_of(session, job.cbct)
    ]
    print_table(("Planning CT", "Scanned", "Images", "Used", "Series UID"), scans)
    print()
    history = [(_local(each.at), each.state, each.actor, each.reason) for each in session.scalars(job.events.select())]
    print_table(("Time", "State", "By", "Reason"), history)


def _check_row(check: Check) -> Sequence[object]:
    value, limit = (
        "" if number is None else f"{round(number, 3):g} {check.unit}" for number in (check.value, check.limit)
    )
    return check.name, value, limit, check.problem or "passed"


def _local(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")
