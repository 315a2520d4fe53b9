"""Settings that torch reads from the environment as it starts."""

import os


def tune_torch() -> None:
    """Call before torch is imported. Child processes inherit the settings, and a user's own values stand."""
    # Without huge pages, faulting in each new volume takes longer than the arithmetic on it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # By default idle threads spin for so long that any other busy process slows a conversion tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
