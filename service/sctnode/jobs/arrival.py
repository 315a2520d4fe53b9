"""Whether a series may still be coming in, judged from its associations and the quiet since its last image."""

from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.config import Config, Source
from sctnode.jobs.clock import after
from sctnode.jobs.tables import Series, Transfer


def source_of(series: Series, config: Config) -> Source:
    """With the defaults, if it has left the configuration since."""
    return config.source(series.source) or Source(ae_title=series.source)


def settles_at(session: Session, series: Series, config: Config) -> datetime:
    """When to stop expecting more images, unless one comes first."""
    quiet_at = after(series.last_image_at, source_of(series, config).quiet_s)
    active_at = _unreleased_activity(session, series)
    if active_at is None:
        return quiet_at
    # The listener drops an association that is silent for this long. A listener that died has dropped it too.
    dropped_at = after(active_at, config.dicom.timeout_s)
    latest = after(series.last_image_at, config.dicom.timeout_s + config.limits.missing_slices_s)
    return max(quiet_at, min(dropped_at, latest))


def broke_off(session: Session, series: Series) -> bool:
    """Whether the last transfer ended without a release. Slices missing from an end would leave no gap."""
    active_at = _unreleased_activity(session, series)
    return active_at is not None and (series.released_at is None or series.released_at < active_at)


def _unreleased_activity(session: Session, series: Series) -> datetime | None:
    return session.scalar(select(func.max(Transfer.active_at)).where(Transfer.series_id == series.id))
