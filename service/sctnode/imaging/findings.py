"""What a check found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One check's outcome. `problem` is None if it passed, and otherwise the reason to hold the job.

    A value without a limit is only reported.
    """

    check: str
    problem: str | None = None
    value: float | None = None
    limit: float | None = None
    unit: str = ""
    at_least: bool = False  # the limit is a floor
