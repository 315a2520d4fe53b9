"""`sctnode jobs`."""

import getpass
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, node_session
from sctnode.jobs.states import State

if TYPE_CHECKING:
    from sctnode.jobs.tables import Job

JobNumber = Annotated[int, typer.Argument(metavar="JOB", help="The job's number, from `sctnode jobs list`.")]


def jobs_commands() -> typer.Typer:
    app = typer.Typer(help="See the queue, and act on held and failed jobs.", no_args_is_help=True)
    app.command("list")(list_jobs)
    for command in (show, approve, cancel, retry, resend, choose):
        app.command()(command)
    return app


def list_jobs(
    config: ConfigFile = DEFAULT_CONFIG,
    state: Annotated[State | None, typer.Option(help="Only jobs in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="At most this many.")] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="Print what the API would answer.")] = False,
) -> None:
    """List the jobs, newest first."""
    from sctnode.cli.job_printing import print_json, print_queue
    from sctnode.jobs import overview

    with node_session(config) as (session, _):
        jobs = overview.list_jobs(session, state, limit)
    (print_json if as_json else print_queue)(jobs)


def show(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show a job's checks, files and history, and the patient's planning CTs."""
    from sctnode.cli.job_printing import print_job
    from sctnode.jobs.actions import find_job

    with node_session(config) as (session, settings):
        print_job(session, find_job(session, job), settings)


def approve(job: JobNumber, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Send a held job's synthetic CT."""
    from sctnode.jobs import actions

    _act(config, actions.approve, job)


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
    planning_ct: Annotated[int, typer.Argument(help="The planning CT's number, from `sctnode jobs show`.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Choose the planning CT for a held job."""
    from sctnode.jobs import actions

    _act(config, partial(actions.choose_planning_ct, series_id=planning_ct), job)


def _act(path: Path, action: Callable[..., "Job"], job_id: int) -> None:
    from sctnode.jobs.clock import utc_now

    with node_session(path, writing=True) as (session, config):
        job = action(session, job_id, config, utc_now(), _operator())
    print(f"Job {job.id} is {job.state}. {job.reason}".strip())


def _operator() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "the command line"
