"""Alembic migrations. Each process that opens the database applies those that are missing."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from sctnode.errors import SctnodeError


def migrate(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SctnodeError(f"The database was written by a newer sctnode, or by another program: {error}.") from None
