"""Every table. `Base.metadata` alone has only those whose modules a process happens to have imported."""

from sctnode.db import (  # noqa: F401
    account_tables,
    archive_tables,
    decision_tables,
    dose_tables,
    node_tables,
    operation_tables,
    qa_tables,
    tables,
)

METADATA = tables.Base.metadata
