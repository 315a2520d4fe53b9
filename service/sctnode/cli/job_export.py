"""`sctnode jobs export`."""

from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, operator
from sctnode.clock import utc_now


def export(
    job: Annotated[int, typer.Argument(metavar="JOB", help="The job's number, from `sctnode jobs list`.")],
    out: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Write a job's synthetic CT and companions as uncompressed DICOM files, byte for byte as they are sent."""
    from sctnode.config import load_config
    from sctnode.db.database import open_database
    from sctnode.store.plain_copies import export_result

    settings = load_config(config)
    with open_database(settings) as database:
        files, state = export_result(database, settings.data_dir, job, out, operator(), utc_now())
    print(f"Wrote {len(files)} files to {out}. The job is {state}.")
