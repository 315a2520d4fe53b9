"""Steering and flags, and the attributes that the resolver reads, for the objects that are already stored."""

import json
from pathlib import Path

import sqlalchemy as sa
from alembic import context, op
from pydantic import TypeAdapter

from sctnode.dicom.files import open_dataset
from sctnode.dicom.headers import Header
from sctnode.dicom.summarising import header_of
from sctnode.errors import SctnodeError

revision = "0007"
down_revision = "0006"

COMPANIONS = "SELECT id, path FROM instances WHERE kind IN ('reg', 'deformable reg', 'rtstruct', 'rtplan', 'rtdose')"
FIRST_IMAGES = """
    SELECT series.id, instances.path FROM series JOIN instances
    ON instances.id = (SELECT min(id) FROM instances WHERE series_uid = series.uid AND kind = 'ct')
"""
# "Send again" resets a job's deliveries, but not its history.
WAS_STORED = """(
    EXISTS (SELECT 1 FROM deliveries WHERE job_id = {0}.id AND state = 'delivered')
    OR EXISTS (SELECT 1 FROM events WHERE job_id = {0}.id AND state = 'delivered')
)"""
IN_PLANNING_SYSTEM = f"""
    UPDATE jobs SET in_planning_system = true WHERE {WAS_STORED.format("jobs")} AND NOT EXISTS (
        SELECT 1 FROM jobs AS later
        WHERE later.cbct_id = jobs.cbct_id AND later.version > jobs.version AND {WAS_STORED.format("later")}
    )
"""


def upgrade() -> None:
    op.add_column("jobs", sa.Column("chosen_alignment", sa.Text))
    op.add_column("jobs", sa.Column("waits_ended", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("in_planning_system", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("jobs", sa.Column("flag", sa.Text))
    op.create_index("ix_jobs_flag", "jobs", ["flag"])
    op.add_column("daily_doses", sa.Column("plan_uid", sa.Text))
    with op.batch_alter_table("written_series") as table:
        table.add_column(sa.Column("job_id", sa.Integer))
        table.create_foreign_key("fk_written_series_job_id", "jobs", ["job_id"], ["id"], ondelete="SET NULL")
        table.create_index("ix_written_series_job_id", ["job_id"])
    op.execute(IN_PLANNING_SYSTEM)
    _link_written_series()
    _read_headers_again("instances", COMPANIONS)
    _read_headers_again("series", FIRST_IMAGES)


def _link_written_series() -> None:
    connection, link = op.get_bind(), sa.text("UPDATE written_series SET job_id = :job_id WHERE uid = :uid")
    for job_id in connection.scalars(sa.text("SELECT id FROM jobs WHERE result IS NOT NULL")).all():
        result = json.loads(connection.scalar(sa.text("SELECT result FROM jobs WHERE id = :id"), {"id": job_id}))
        outputs = result.get("outputs", {}).values()
        written = result, *outputs, *(each for output in outputs for each in output["companions"])
        connection.execute(link, [{"job_id": job_id, "uid": each["series_uid"]} for each in written])


def _read_headers_again(table: str, paths: str) -> None:
    """A file that is damaged or gone keeps the header that it has. A job that needs it says so."""
    connection, adapter = op.get_bind(), TypeAdapter(Header)
    for row_id, path in connection.execute(sa.text(paths)).all():
        try:
            dataset = open_dataset(Path(context.config.attributes["data_dir"], path))
            header = dataset and header_of(dataset)
        except SctnodeError:
            continue
        if header:
            values = {"header": adapter.dump_json(header).decode(), "id": row_id}
            connection.execute(sa.text(f"UPDATE {table} SET header = :header WHERE id = :id"), values)
