"""Models, archives, what workers and peers last reported, and indexes for a long queue."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _models()
    _archives()
    _liveness()
    op.add_column("series", sa.Column("recognised", sa.Boolean(), server_default=sa.true(), nullable=False))
    op.create_index("ix_series_recognised", "series", ["recognised"])
    _patient_names()
    op.create_table(
        "written_series",
        sa.Column("uid", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("uid", name="pk_written_series"),
    )
    op.execute("INSERT INTO written_series SELECT series_uid FROM jobs WHERE series_uid IS NOT NULL")
    op.create_index("ix_series_source", "series", ["source"])
    op.drop_index("ix_jobs_state", "jobs")
    op.create_index("ix_jobs_state_and_id", "jobs", ["state", "id"])
    op.create_index("ix_jobs_state_and_since", "jobs", ["state", "state_since"])
    op.create_index("ix_jobs_created_at", "jobs", ["created_at"])


def _patient_names() -> None:
    op.add_column("series", sa.Column("patient_name", sa.Text(), server_default="", nullable=False))
    rows = op.get_bind().execute(sa.text("SELECT id, header FROM series"))
    if names := [{"id": id_, "name": json.loads(header)["identity"]["name"].casefold()} for id_, header in rows]:
        op.get_bind().execute(sa.text("UPDATE series SET patient_name = :name WHERE id = :id"), names)
    op.create_index("ix_series_patient_name_and_id", "series", ["patient_name", "patient_id"])


def _models() -> None:
    op.create_table(
        "models",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("added_at", sa.DateTime(), nullable=False),
        sa.Column("added_by", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_models"),
        sa.UniqueConstraint("sha256", name="uq_models_sha256"),
    )
    op.create_table(
        "commissionings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("physicist", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
        sa.Column("report_sha256", sa.Text(), nullable=False),
        sa.Column("simulated", sa.Boolean(), nullable=False),
        sa.Column("withdrawn_at", sa.DateTime()),
        sa.Column("withdrawn_by", sa.Text()),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_commissionings_model_id"),
        sa.PrimaryKeyConstraint("id", name="pk_commissionings"),
    )
    op.create_table(
        "activations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("rolled_back_at", sa.DateTime()),
        sa.Column("rolled_back_by", sa.Text()),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_activations_model_id"),
        sa.PrimaryKeyConstraint("id", name="pk_activations"),
    )
    op.add_column("jobs", sa.Column("chosen_model_id", sa.Integer()))
    op.add_column("jobs", sa.Column("model_hash", sa.Text()))


def _archives() -> None:
    op.create_table(
        "expectations",
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("images", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("series_uid", name="pk_expectations"),
    )
    op.add_column("jobs", sa.Column("fetch_at", sa.DateTime()))
    op.add_column("jobs", sa.Column("fetched", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.create_index("ix_jobs_fetch_at", "jobs", ["fetch_at"])


def _liveness() -> None:
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("device", sa.Text()),
        sa.Column("model_name", sa.Text()),
        sa.Column("model_hash", sa.Text()),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
    op.create_table(
        "contacts",
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.Column("reached_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("role", "name", name="pk_contacts"),
    )
    op.add_column("jobs", sa.Column("stage", sa.Text()))
    op.add_column("jobs", sa.Column("progress", sa.Double()))
