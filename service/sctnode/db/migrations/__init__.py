"""Alembic migrations. Each process that opens the database applies those that are missing."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from sctnode.errors import SctnodeError

FOLDER = Path(__file__).parent


def migrate(connection: Connection, data_dir: Path) -> None:
    """`data_dir` has the files that the rows name."""
    if _is_current(connection):
        return
    from alembic import command  # slow to import, and hardly ever needed
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection, "data_dir": data_dir})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SctnodeError(f"The database was written by a newer sctnode, or by another program: {error}.") from None


def _is_current(connection: Connection) -> bool:
    """Each migration's file starts with its revision."""
    newest = max(path.name for path in FOLDER.glob("versions/[0-9]*.py")).partition("_")[0]
    versioned = inspect(connection).has_table("alembic_version")
    return versioned and connection.scalars(text("SELECT version_num FROM alembic_version")).all() == [newest]
