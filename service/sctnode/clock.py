"""Time. State changes take `now` as an argument, so that tests can move it."""

import os
import time
from datetime import UTC, datetime, timedelta

# The clocks of a node's hosts may differ by this much.
CLOCK_SKEW = timedelta(minutes=5)


def utc_now() -> datetime:
    return datetime.now(UTC)


def use_time_zone(name: str) -> None:
    """Make this the local zone of the process, of its log, and of the processes that it starts."""
    os.environ["TZ"] = name
    time.tzset()


def site_time(moment: datetime) -> datetime:
    """The moment as the site's clocks show it. A scanner's time names no zone, and is taken to be the site's."""
    return moment.astimezone()


def site_clock(moment: datetime) -> datetime:
    """`site_time` without its zone, to compare with a scanner's times."""
    return site_time(moment).replace(tzinfo=None)


def after(moment: datetime, seconds: float) -> datetime:
    return moment + timedelta(seconds=seconds)


def is_future(recorded: datetime, now: datetime) -> bool:
    """Whether the clock has been set back since that was recorded, so that nothing can be timed from it."""
    return recorded > now + CLOCK_SKEW


def in_words(seconds: float) -> str:
    """A duration in its largest unit that leaves at least two, such as "90 s" or "10 min"."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
