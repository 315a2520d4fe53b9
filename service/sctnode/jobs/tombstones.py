"""Tombstones: what the node remembers of a series that was removed."""

import hashlib
from collections.abc import Iterable

from sqlalchemy.orm import Session

from sctnode.db.operation_tables import RemovedSeries


def uid_hash(uid: str) -> str:
    return hashlib.sha256(uid.encode()).hexdigest()


def tombstone_of(session: Session, series_uid: str) -> RemovedSeries | None:
    return session.get(RemovedSeries, uid_hash(series_uid))


def lacks_removed_images(session: Session, series_uid: str, image_uids: Iterable[str]) -> bool:
    """Whether these images are only the rest of a series whose first part was removed. That leaves no gap."""
    gone = tombstone_of(session, series_uid)
    return bool(gone and gone.first_image_hash and gone.first_image_hash not in map(uid_hash, image_uids))
