"""`sctnode audit`."""

from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, operator


def audit(
    config: ConfigFile = DEFAULT_CONFIG,
    who: Annotated[str, typer.Option(help="Only what this person did.")] = "",
    job: Annotated[int | None, typer.Option(min=1, max=2**31 - 1, help="Only about this job.")] = None,
    patient: Annotated[str, typer.Option(help="Only about this PatientID.")] = "",
    hide_views: Annotated[bool, typer.Option("--hide-views", help="Leave out who only looked.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="At most this many, but for --csv.")] = 50,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print all that match, as CSV.")] = False,
) -> None:
    """Show who viewed, approved, resent or deleted what, newest first."""
    from sctnode.accounts.audit import AuditFilter, export_trail, read_trail, record_view
    from sctnode.cli.printing import print_csv, print_table
    from sctnode.clock import utc_now
    from sctnode.config import load_config
    from sctnode.db.database import open_database
    from sctnode.web.views.wording import local_time

    wanted = AuditFilter(who, job, patient, hide_views)
    with open_database(load_config(config)) as database:
        if as_csv:
            return print_csv(export_trail(database, wanted, operator()))
        with database.reading() as session:
            entries = read_trail(session, wanted, limit)
        record_view(database, operator(), "the audit trail", utc_now())
    rows = [
        (local_time(each.at, seconds=True), each.actor, each.action, each.job_id or "", each.patient_id, each.detail)
        for each in entries
    ]
    print_table(("Time", "Who", "What", "Job", "Patient", "Detail"), rows)
