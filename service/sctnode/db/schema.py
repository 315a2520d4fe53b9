"""Every table. `Base.metadata` alone has only those whose modules a process happens to have imported."""

from sctnode.db import account_tables, archive_tables, dose_tables, node_tables, operation_tables, qa_tables, tables  # noqa: F401

METADATA = tables.Base.metadata
