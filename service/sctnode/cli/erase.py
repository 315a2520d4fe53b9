"""`sctnode erase`."""

from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, operator


def erase(
    patient_id: Annotated[str, typer.Argument(help="The exact PatientID.")],
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase one patient from the node's files, database and audit trail. Exits with 1 if it has no such patient."""
    from sctnode.cli.printing import print_table
    from sctnode.clock import utc_now
    from sctnode.config import load_config
    from sctnode.db.database import open_database
    from sctnode.errors import SctnodeError
    from sctnode.operations import erasure
    from sctnode.operations.removal import Owner, data_of
    from sctnode.web.views.wording import day, person_name

    if not patient_id:
        raise SctnodeError("Give a PatientID. Objects without one are removed by retention.")
    settings = load_config(config)
    with open_database(settings) as database:
        with database.reading() as session:
            held, entries = data_of(session, Owner(patient_id)), erasure.audit_entries_of(session, patient_id)
            people = {
                (each.name, each.birth_date, each.issuer) for each in erasure.identities_under(session, patient_id)
            }
        if people:
            print_table(("Name", "Born", "Issuer"), sorted((person_name(a), day(b), c) for a, b, c in people))
        print(f"{held}. Entries in the audit trail: {entries}.")
        if not yes:
            typer.confirm("Erase all of it? This cannot be undone", abort=True)
        erasure.erase(database, settings, patient_id, operator(), utc_now())
    if not (held.paths or entries):
        print("The database has no such patient. Case and spaces matter.")
        raise typer.Exit(1)
    print("Erased. Earlier backups, and the planning systems, still have this patient.")
