"""Names without their accents for the search, an upload's patient, and a check's new name."""

import sqlalchemy as sa
from alembic import op

from sctnode.searching import folded

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    connection = op.get_bind()
    names = connection.scalars(sa.text("SELECT DISTINCT patient_name FROM series"))
    if changes := [{"old": name, "new": folded(name)} for name in names if folded(name) != name]:
        connection.execute(sa.text("UPDATE series SET patient_name = :new WHERE patient_name = :old"), changes)
    op.add_column("uploads", sa.Column("patient", sa.Text))
    check = {"old": '"anatomy that the model covers"', "new": '"anatomy unknown to the model"'}
    for table in ("jobs", "uploads"):
        connection.execute(sa.text(f"UPDATE {table} SET result = replace(result, :old, :new)"), check)
