"""`sctnode backup` and `sctnode restore`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, operator

FILES_NAMED = 20


def backup(
    folder: Annotated[Path, typer.Argument(help="Each backup becomes a dated folder in this one.")],
    config: ConfigFile = DEFAULT_CONFIG,
    keep: Annotated[int | None, typer.Option(min=1, help="Then remove all but this many backups there.")] = None,
) -> None:
    """Back up the database and the files, while the node runs. Exits with 1 if the node has lost a file."""
    from sctnode.clock import utc_now
    from sctnode.config import load_config
    from sctnode.db.database import open_database
    from sctnode.operations.backups import back_up, remove_old_backups

    settings = load_config(config)
    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what is half written is removed
    with open_database(settings) as database:
        made = back_up(database, settings, folder, operator(), utc_now())
        print(f"Wrote {made.backup}: the database and {made.files} files.")
        _fail_for(made.faulty, "missing or damaged in data_dir. No earlier backup was removed, as one may have them")
        for old in remove_old_backups(database, folder, keep) if keep else ():
            print(f"Removed {old}.")


def restore(
    folder: Annotated[Path, typer.Argument(help="One backup, or a folder of them for the one made last.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Restore a backup into a new node, embedded or on Postgres. Exits with 1 if a file in it is damaged."""
    from sctnode.clock import utc_now
    from sctnode.config import load_config
    from sctnode.db.database import open_database
    from sctnode.operations import backups

    settings = load_config(config)
    os.umask(0o077)
    with open_database(settings, to_restore=True) as database:
        restored = backups.restore(database, settings, folder, operator(), utc_now())
    print(f"Restored {restored.backup}: the database and {restored.files} files.")
    print("Send again what has come since. Such CBCTs are held, as the planning system may have them already.")
    _fail_for(restored.faulty, "missing or damaged in the backup, and were left out")


def _fail_for(files: list[str], what: str) -> None:
    if files:
        print(f"sctnode: {len(files)} files are {what}:", *files[:FILES_NAMED], sep="\n  ", file=sys.stderr)
        raise typer.Exit(1)
