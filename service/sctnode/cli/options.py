"""The options that several commands share, and the node that they name."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from sctnode.config import Config

DEFAULT_CONFIG = Path("sctnode.toml")

ConfigFile = Annotated[
    Path, typer.Option("--config", "-c", envvar="SCTNODE_CONFIG", metavar="FILE", help="The configuration file.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]
KeyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The set's key to the patients. Default: SET-key.csv, beside the set."),
]


class ImageFormat(StrEnum):
    NIFTI = "nii.gz"
    METAIMAGE = "mha"


def operator() -> str:
    """Who runs this command, in words that cannot be taken for an account of the status page."""
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):  # a container's user often has no name
        return "the command line"


@contextmanager
def node_session(path: Path, *, writing: bool = False) -> Iterator[tuple["Session", "Config"]]:
    """A session on the database of the node that this file configures, whether or not that is running."""
    from sctnode.config import load_config
    from sctnode.db.database import open_database

    config = load_config(path)
    with open_database(config) as database, database.writing() if writing else database.reading() as session:
        yield session, config
