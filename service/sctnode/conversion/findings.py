"""What a check found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One check's outcome. `problem` is None if it passed, and otherwise the reason to hold the job."""

    check: str
    problem: str | None = None
    value: float | None = None
    limit: float | None = None
    unit: str = ""
