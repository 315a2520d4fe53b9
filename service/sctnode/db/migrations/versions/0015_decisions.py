"""A physicist's decisions on a course, and the figures of older dose alerts, which a decision answers."""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

_ALERT = re.compile(r"(.*): (?:the )?(\w+) is (up|down) by ([\d.]+)% of .*; the threshold is (.+)%\.", re.DOTALL)


def upgrade() -> None:
    op.create_table(
        "decisions",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("choice", sa.String(32), nullable=False),
        sa.Column("comment", sa.Text, nullable=False),
        sa.Column("fractions_given", sa.Integer),
        sa.Column("concerns", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_decisions"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_decisions_job_id", ondelete="CASCADE"),
    )
    op.create_index("ix_decisions_job_id", "decisions", ["job_id"])
    connection = op.get_bind()
    older = sa.text("SELECT job_id, alerts FROM daily_doses WHERE alerts != '[]' AND exceeded = '[]'")
    if rows := [{"id": id_, "exceeded": _exceeded(alerts)} for id_, alerts in connection.execute(older)]:
        connection.execute(sa.text("UPDATE daily_doses SET exceeded = :exceeded WHERE job_id = :id"), rows)


def _exceeded(alerts: str) -> str:
    figures = []
    for alert in json.loads(alerts):
        ((structure, metric, direction, value, threshold),) = _ALERT.findall(alert)
        sign = -1 if direction == "down" else 1
        numbers = {"value": sign * float(value), "threshold": sign * float(threshold)}
        figures.append({"structure": structure, "metric": metric, "unit": "%"} | numbers)
    return json.dumps(figures)
