"""Whether a series may still be coming in, judged from its associations and the quiet since its last image."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.clock import after, is_future
from sctnode.config import Config, Source
from sctnode.db.tables import Instance, Series, Transfer

MAX_HEAD_START_S = 5  # a worker that is done early waits for the rest
SHORTEST_SILENCE_S = 0.05


def source_of(series: Series, config: Config) -> Source:
    """The settings of the series' sender, or the defaults if it has left the configuration since."""
    return config.source(series.source) or Source(ae_title=series.source)


def settles_at(session: Session, series: Series, config: Config, now: datetime) -> datetime:
    """When to stop expecting more images, unless one comes first."""
    if is_future(series.last_image_at, now):
        return now
    quiet_at = after(series.last_image_at, source_of(series, config).quiet_s)
    active_at = _unreleased_activity(session, series)
    if active_at is None:
        return quiet_at
    # The listener drops an association that is silent for this long. A listener that died has dropped it too.
    dropped_at = after(active_at, config.dicom.timeout_s)
    latest = after(series.last_image_at, config.dicom.timeout_s + config.limits.missing_slices_s)
    return max(quiet_at, min(dropped_at, latest))


def seems_whole_at(series: Series, images: Sequence[Instance], settles: datetime) -> datetime:
    """When converting is worth a try: once the sender has been silent for longer than it ever was between images."""
    times = sorted(each.received_at for each in images if each.received_at <= series.last_image_at)
    longest_s = max(((b - a).total_seconds() for a, b in pairwise(times)), default=0)
    return max(after(series.last_image_at, max(2 * longest_s, SHORTEST_SILENCE_S)), after(settles, -MAX_HEAD_START_S))


def broke_off(session: Session, series: Series) -> bool:
    """Whether the last transfer ended without a release. Slices missing from an end would leave no gap."""
    active_at = _unreleased_activity(session, series)
    return active_at is not None and (series.released_at is None or series.released_at < active_at)


def _unreleased_activity(session: Session, series: Series) -> datetime | None:
    return session.scalar(select(func.max(Transfer.active_at)).where(Transfer.series_id == series.id))
