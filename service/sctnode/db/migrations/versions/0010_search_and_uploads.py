"""Names without their accents for the search, and an upload's patient."""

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
