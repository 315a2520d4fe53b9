"""The dose in Gy, the sum of each course, and the treatment records among the objects that are already stored."""

from pathlib import Path

import sqlalchemy as sa
from alembic import context, op
from pydantic import TypeAdapter
from pydicom.uid import RTBeamsTreatmentRecordStorage

from sctnode.dicom.files import open_dataset
from sctnode.dicom.headers import Header
from sctnode.dicom.summarising import header_of
from sctnode.errors import SctnodeError

revision = "0011"
down_revision = "0010"

RECORDS = "SELECT id, path FROM instances WHERE kind = 'other' AND header LIKE :sop_class AND uid NOT LIKE :set_aside"


def upgrade() -> None:
    for name in ("basis", "gy", "rtdose"):
        op.add_column("daily_doses", sa.Column(name, sa.Text))
    op.add_column("daily_doses", sa.Column("exceeded", sa.Text, nullable=False, server_default="[]"))
    op.create_table(
        "courses",
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("job_id", sa.Integer, nullable=False, index=True),
        sa.Column("changes", sa.Integer, nullable=False),
        sa.Column("changes_summed", sa.Integer, nullable=False),
        sa.Column("seen_at", sa.DateTime),
        sa.Column("correction", sa.Text, nullable=False),
        sa.Column("last_day", sa.Date, nullable=False, index=True),
        sa.Column("unused", sa.Text, nullable=False),
        sa.Column("sum_basis", sa.Text, nullable=False),
        sa.Column("figures_basis", sa.Text, nullable=False),
        sa.Column("summed_at", sa.DateTime),
        sa.Column("problem", sa.Text, nullable=False),
        sa.Column("figures", sa.Text),
        sa.Column("headline", sa.Text),
        sa.Column("worry", sa.Double, nullable=False),
        sa.Column("rtdose", sa.Text),
        sa.PrimaryKeyConstraint("patient_id", name="pk_courses"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_courses_job_id", ondelete="CASCADE"),
    )
    op.create_table(
        "dose_deliveries",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("job_id", sa.Integer, nullable=False, index=True),
        sa.Column("destination", sa.Text, nullable=False),
        sa.Column("rtdose", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("due_at", sa.DateTime, index=True),
        sa.Column("note", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_dose_deliveries"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_dose_deliveries_job_id", ondelete="CASCADE"),
    )
    _read_treatment_records()


def _read_treatment_records() -> None:
    """One that is damaged or gone stays an object of no kind."""
    connection, adapter = op.get_bind(), TypeAdapter(Header)
    wanted = {"sop_class": f'%"{RTBeamsTreatmentRecordStorage}"%', "set_aside": "%(earlier copy%"}
    for row_id, path in connection.execute(sa.text(RECORDS), wanted).all():
        try:
            dataset = open_dataset(Path(context.config.attributes["data_dir"], path))
            header = dataset and header_of(dataset)
        except SctnodeError:
            continue
        if header:
            values = {"kind": header.kind.value, "header": adapter.dump_json(header).decode(), "id": row_id}
            connection.execute(sa.text("UPDATE instances SET kind = :kind, header = :header WHERE id = :id"), values)
