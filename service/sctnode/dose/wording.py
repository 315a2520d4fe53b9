"""Naming a course's fractions in a sentence."""

from collections.abc import Iterable
from itertools import groupby


def in_ranges(numbers: Iterable[int]) -> str:
    """Such as "fraction 2" or "fractions 2, 4 to 7"."""
    numbers = sorted(set(numbers))
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return f"fraction{'s' * (len(numbers) > 1)} " + ", ".join(
        f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs
    )
