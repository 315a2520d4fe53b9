"""`sctnode jobs`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sctnode.cli.job_export import export
from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, node_session, operator
from sctnode.clock import utc_now
from sctnode.db.states import State

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from sctnode.config import Config
    from sctnode.db.database import Database
    from sctnode.db.tables import Job

JobNumber = Annotated[int, typer.Argument(metavar="JOB", help="The job's number, from `sctnode jobs list`.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print what the API would answer.")]


def jobs_commands() -> typer.Typer:
    app = typer.Typer(help="See the queue, and act on jobs.", no_args_is_help=True)
    app.command("list")(list_jobs)
    for command in (show, course, approve, reject, cancel, retry, resend, choose, align, proceed, recompute):
        app.command()(command)
    app.command()(export)
    app.command()(convert_burst)
    app.command()(cancel_burst)
    return app


def list_jobs(
    config: ConfigFile = DEFAULT_CONFIG,
    state: Annotated[State | None, typer.Option(help="Only jobs in this state.")] = None,
    search: Annotated[str, typer.Option(help="Words of a patient's name or ID, or a job's number.")] = "",
    source: Annotated[str, typer.Option(help="Only from this AE title.")] = "",
    since: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first day.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The last day.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="At most this many, but for --csv.")] = 50,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print all that match, as CSV.")] = False,
) -> None:
    """List the jobs, newest first."""
    from sctnode.cli.job_printing import print_queue
    from sctnode.cli.printing import print_csv, print_json
    from sctnode.web.views import queue

    wanted = queue.JobFilter(search, source, since.date() if since else None, until.date() if until else None)
    with _looking_at("the queue", config) as (database, session, settings):
        if as_csv:
            return print_csv(queue.export_jobs(database, state, wanted, settings.replanning, operator()))
        jobs = queue.list_jobs(session, state, limit, 0, wanted, settings.replanning)
    if as_json:
        return print_json(jobs, list[queue.JobView])
    print_queue(jobs)


def show(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show a job's checks, dose of the day, files and history, and the planning CTs and alignments to choose from."""
    from sctnode.cli.job_printing import print_job
    from sctnode.cli.printing import print_json
    from sctnode.jobs.actions import find_job
    from sctnode.web.views.job import detail_of

    with _looking_at("the job", config, job) as (_, session, settings):
        detail, result = detail_of(session, job, settings), find_job(session, job).result
    if as_json:
        return print_json(detail, type(detail))
    print_job(detail, (settings.data_dir / result.files[0]).parent if result else None)


def course(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show how this job's patient has changed, fraction by fraction."""
    from sctnode.cli.job_printing import print_course
    from sctnode.cli.printing import print_json
    from sctnode.course.fractions import course_of
    from sctnode.jobs.actions import find_job

    with _looking_at("the course", config, job) as (_, session, settings):
        fractions = course_of(session, find_job(session, job), settings)
    if as_json:
        return print_json(fractions, type(fractions))
    print_course(fractions)


def approve(
    job: JobNumber,
    config: ConfigFile = DEFAULT_CONFIG,
    comment: Annotated[str, typer.Option(help="For the audit trail and the report.")] = "",
) -> None:
    """Send a held job's synthetic CT."""
    from sctnode.jobs import actions

    _act(config, partial(actions.approve, comment=comment), job)


def reject(
    job: JobNumber, comment: Annotated[str, typer.Option(help="Why.")], config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Close a held job, because its synthetic CT must not be used."""
    from sctnode.jobs import actions

    _act(config, partial(actions.reject, comment=comment), job)


def cancel(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Close a job without sending anything more."""
    from sctnode.jobs import actions

    _act(config, actions.cancel, job)


def retry(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Try a failed job again, or start a new version of a cancelled one."""
    from sctnode.jobs import actions

    _act(config, actions.retry, job)


def resend(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Send a delivered job's series again, unchanged."""
    from sctnode.jobs import actions

    _act(config, actions.resend, job)


def choose(
    job: JobNumber,
    planning_ct: Annotated[
        int, typer.Argument(metavar="CHOICE", help="From the planning CTs that `sctnode jobs show` lists.")
    ],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Choose a job's planning CT, or confirm that of a flagged job."""
    from sctnode.jobs import steering

    _act(config, partial(steering.choose_planning_ct, series_id=planning_ct), job)


def align(
    job: JobNumber,
    alignment: Annotated[str, typer.Argument(help="`bone`, or a REG's UID from `sctnode jobs show`.")] = "",
    shifts: Annotated[
        tuple[float, float, float, float, float, float] | None,
        typer.Option(metavar="LEFT POSTERIOR SUPERIOR PITCH YAW ROLL", help="In its place, in mm and degrees."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Choose a job's alignment: a REG, our match on bone, or six shifts."""
    from sctnode.jobs import steering

    _act(config, partial(steering.choose_alignment, alignment=alignment, shifts=shifts or ()), job)


def proceed(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """End a job's wait, and convert with what has come."""
    from sctnode.jobs import steering

    _act(config, steering.end_waits, job)


def recompute(
    job: JobNumber,
    config: ConfigFile = DEFAULT_CONFIG,
    model: Annotated[str, typer.Option(help="From `sctnode model list`. The active one by default.")] = "",
) -> None:
    """Convert again, as a new version if the job has a synthetic CT."""
    from sctnode.jobs import actions

    _act(config, partial(actions.recompute, model=model), job)


def convert_burst(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Convert and send all the old CBCTs that came at once with this job's, after today's."""
    from sctnode.jobs import actions

    _act(config, actions.convert_burst, job)


def cancel_burst(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Cancel all the old CBCTs that came at once with this job's."""
    from sctnode.jobs import actions

    _act(config, actions.cancel_burst, job)


def _act(path: Path, action: Callable[..., "Job"], job_id: int) -> None:
    from sctnode.operations.processes import require_same_routing

    with node_session(path, writing=True) as (session, config):
        require_same_routing(session, config, utc_now())
        job = action(session, job_id, config, utc_now(), operator())
    print(f"Job {job.id} is {job.state}. {job.reason}".strip())


@contextmanager
def _looking_at(what: str, path: Path, job_id: int | None = None) -> Iterator[tuple["Database", "Session", "Config"]]:
    from sctnode.accounts.audit import record_view
    from sctnode.config import load_config
    from sctnode.db.database import open_database

    config = load_config(path)
    with open_database(config) as database:
        with database.reading() as session:
            yield database, session, config
        record_view(database, operator(), what, utc_now(), job_id)
