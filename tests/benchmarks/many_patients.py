"""The pages and the node's periodic work with a usual number of patients under treatment, and with ten times as many.

    python tests/benchmarks/many_patients.py [--patients 200 2000] [--postgres]

Each patient has 40 CBCTs and 15 structures, a missed goal and a decision. One more has 150 structures. The figures
are made up, and the patients are copies of one. A database server's CPU is left out.
"""

import argparse
import gc
import sys
import tempfile
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

import httpx2
from sqlalchemy import func, select, text, update

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.status_page import timed
from clinic.services import postgres_server
from clinic.visitors import web_bench
from clinic.weeks import Weeks
from sctnode.course.weekly_review import decide
from sctnode.db.decision_tables import Choice, CourseDecision
from sctnode.db.dose_tables import DailyDose, StoredCourse
from sctnode.db.qa_tables import ImagerReading
from sctnode.db.tables import Event, Job, Series
from sctnode.operations.alerting import Alerting
from sctnode.qa.imagers import imager_of
from sctnode.workers.dose_task import DoseTask

FRACTIONS, STRUCTURES = 40, 15
STRIDE = 1000  # between the row numbers of two copies


def treat(bench, patient_id, fractions, structures):
    """A course whose last CBCT came now, and each earlier one a day before the next."""
    weeks = Weeks(bench, patient_id, structures=structures)
    for day in range(fractions):
        weeks.scan(-day / 5)
    weeks.sum(27)
    with bench.database.writing() as session:
        for days, job_id in enumerate(reversed(weeks.job_ids)):
            at = bench.now - timedelta(days=days, minutes=10)
            session.execute(update(Job).filter_by(id=job_id).values(created_at=at, state_since=at))
            session.execute(update(DailyDose).filter_by(job_id=job_id).values(state_since=at))
            session.execute(update(Event).filter_by(job_id=job_id).values(at=at))
            cbct, figures = session.get_one(Job, job_id).cbct, {"air": -990, "water": 5, "noise": 20, "gain": 1}
            session.add(ImagerReading(id=job_id, imager_id=imager_of(session, cbct).id, at=at, **figures))
        session.execute(update(StoredCourse).values(summed_at=bench.now - timedelta(minutes=8)))
        decide(
            session, session.get_one(Job, weeks.job_ids[0]), Choice.WATCH, "Why", "", bench.config, bench.now, "maria"
        )
    return weeks


def copy_patient(bench, weeks, numbers):
    patient_id, shift = weeks.identity["PatientID"], f"+ {STRIDE} * i"
    theirs, jobs = f"patient_id = '{patient_id}'", f"BETWEEN {weeks.job_ids[0]} AND {weeks.job_ids[-1]}"
    copies = {
        Series: (theirs, {"id": shift, "uid": "|| '.' || i", "patient_id": "|| i"}),
        Job: (f"id {jobs}", {"id": shift, "cbct_id": shift, "planning_id": shift, "series_uid": "|| '.' || i"}),
        DailyDose: (f"job_id {jobs}", {"job_id": shift}),
        Event: (f"job_id {jobs}", {"id": shift, "job_id": shift}),
        ImagerReading: (f"id {jobs}", {"id": shift}),
        CourseDecision: (f"job_id {jobs}", {"id": shift, "job_id": shift}),
        StoredCourse: (theirs, {"patient_id": "|| i", "job_id": shift}),
    }
    counting = f"WITH RECURSIVE n(i) AS (SELECT {numbers.start} UNION ALL SELECT i + 1 FROM n WHERE i < {numbers[-1]})"
    with bench.database.writing() as session:
        assert session.scalar(select(func.max(Event.id))) < STRIDE * numbers.start
        for table, (which, changes) in copies.items():
            names, table_name = [column.name for column in table.__table__.columns], table.__tablename__
            values = ", ".join(f"{name} {changes.get(name, '')}" for name in names)
            rows = f"{counting} SELECT {values} FROM n, {table_name} WHERE {which}"
            session.execute(text(f"INSERT INTO {table_name} ({', '.join(names)}) {rows}"))
        if bench.config.database_url:
            session.execute(text("ANALYZE"))


def show(name, work, rounds=3):
    cpu, clock = zip(*(timed(work) for _ in range(rounds)), strict=True)
    print(f"  {name:58} {median(cpu):8.0f} {median(clock):9.0f}", flush=True)


def time_pages(bench, paths):
    cookie = bench.cookie()
    with httpx2.Client(cookies={cookie["name"]: cookie["value"]}, trust_env=False, timeout=600) as client:
        for name, path in paths.items():
            show(name, lambda path=path: client.get(bench.url(path)).raise_for_status())


def time_duties(bench):
    alerting = Alerting(bench.database, bench.config, "mail", lambda _: None)
    show("The alerts' first look, over the last week", alerting.run, 1)
    show("Their look every 5 s", alerting.run)
    look = DoseTask(bench.database, bench.config)._look
    show("The dose role's first look, over the last week", look, 1)
    show("Its look every 3 s", look)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--patients", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(postgres_server())() if options.postgres else None
        bench = stack.enter_context(web_bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), url))
        add = partial(treat, bench)
        small, usual, large = add("S", 4, STRUCTURES), add("P", FRACTIONS, STRUCTURES), add("L", FRACTIONS, 150)
        gc.freeze()  # as the node does
        paths = {"The list of patients": "patients", "/api/courses": "api/courses"}
        for weeks in (small, large):
            job_id, size = weeks.job_ids[0], f"{len(weeks.job_ids)} fractions and {weeks.structures} structures"
            paths[f"A patient's page, {size}"] = f"jobs/{job_id}/course"
            paths[f"The course's API, {size}"] = f"api/jobs/{job_id}/course"
        paths |= {"The QA page": "qa", "An imager's page": "qa/imagers/1", "Its chart": "api/qa/imagers/1/trend.png"}
        for start, stop in zip([1, *options.patients], options.patients, strict=False):
            copy_patient(bench, usual, range(start, stop))
            print(f"{f'With {stop:,} patients':60} {'CPU ms':>8} {'clock ms':>9}")
            time_pages(bench, paths)
            time_duties(bench)


if __name__ == "__main__":
    main()
