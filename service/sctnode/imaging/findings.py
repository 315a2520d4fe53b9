"""What a check found."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

# The names of figures that are followed from day to day. The last comes after a target's name.
BODY_VOLUME = "body volume in the field of view"
BODY_VOLUME_CHANGE = "change in body volume"
LARGEST_PATH_CHANGE = "largest change in path length"
ANATOMY_MATCH = "match of the anatomy"


@dataclass(frozen=True)
class Finding:
    """One check's outcome. `problem` is None if it passed, and otherwise the reason to hold the job.

    A value without a limit is only reported.
    """

    check: str = field(metadata={"alias": "name"})  # the database and the API call it `name`
    problem: str | None = None
    value: float | None = None
    limit: float | None = None
    unit: str = ""
    at_least: bool = False  # the limit is a floor

    def __post_init__(self) -> None:
        for name in ("value", "limit"):  # numpy's numbers cannot be stored as JSON
            if (number := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(number))

    @property
    def is_reported(self) -> bool:
        """Whether it is a figure without a limit, which neither passes nor fails."""
        return self.problem is None and self.limit is None and self.value is not None


def problems_of(findings: Iterable[Finding]) -> tuple[str, ...]:
    return tuple(finding.problem for finding in findings if finding.problem)


def at_most(check: str, value: float | None, limit: float, unit: str, problem: str) -> Finding:
    """A finding that fails if the value is over the limit, or is missing. `problem` may hold a `{}` for the value."""
    if value is None or math.isnan(value):
        unmeasured = f"The check “{check}” found nothing to measure. Look at how much of the patient the CBCT shows."
        return Finding(check, unmeasured, None, limit, unit)
    return Finding(check, None if value <= limit else problem.format(value), value, limit, unit)
