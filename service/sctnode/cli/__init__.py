"""The `sctnode` command. Each command's module imports what is heavy inside its function, so that help is quick."""

import sys

import typer

from sctmodels.errors import ModelError
from sctnode.cli.audit import audit
from sctnode.cli.backup import backup, restore
from sctnode.cli.cohort import cohort
from sctnode.cli.convert import convert
from sctnode.cli.demo import demo
from sctnode.cli.doctor import doctor
from sctnode.cli.dose import dose_commands
from sctnode.cli.erase import erase
from sctnode.cli.evaluate import evaluate
from sctnode.cli.init import init
from sctnode.cli.jobs import jobs_commands
from sctnode.cli.model import model_commands
from sctnode.cli.prepare import prepare
from sctnode.cli.qa import qa
from sctnode.cli.serve import serve, worker
from sctnode.cli.train import train
from sctnode.cli.user import user_commands
from sctnode.errors import SctnodeError
from sctnode.logs import keep_warnings_private
from sctnode.tuning import tune_collector, tune_torch


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Turn a linac's cone-beam CT into a synthetic CT for dose calculation.",
        no_args_is_help=True,
        add_completion=False,
        # A traceback's local variables can hold patient data.
        pretty_exceptions_enable=False,
    )
    for command in (
        demo,
        init,
        doctor,
        serve,
        worker,
        convert,
        cohort,
        qa,
        prepare,
        train,
        evaluate,
        audit,
        backup,
        restore,
        erase,
    ):
        app.command()(command)
    app.add_typer(jobs_commands(), name="jobs")
    app.add_typer(model_commands(), name="model")
    app.add_typer(dose_commands(), name="dose")
    app.add_typer(user_commands(), name="user")
    return app


def main() -> None:
    tune_collector()
    tune_torch()
    keep_warnings_private()
    try:
        build_app()(prog_name="sctnode")
    except (SctnodeError, ModelError) as error:
        print(f"sctnode: {error}", file=sys.stderr)
        sys.exit(2)
