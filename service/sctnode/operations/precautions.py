"""Alerts and backups: what a node that runs unattended needs, unless its site has declined them."""

from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.clock import in_words, is_future
from sctnode.config import Config
from sctnode.db.operation_tables import Backup


def last_backup(session: Session) -> Backup | None:
    """By the order in which they were made, which no clock can upset."""
    return session.scalar(select(Backup).order_by(Backup.id.desc()).limit(1))


def lack_of_alerts(config: Config) -> str | None:
    if config.alerts.mail or config.alerts.webhook_url or config.alerts.declined:
        return None
    return (
        "Nobody is alerted when something goes wrong. "
        "Set `[alerts.mail]` or `webhook_url`, or else `declined = true` under `[alerts]`."
    )


def lack_of_backup(session: Session, config: Config, now: datetime) -> str | None:
    if config.backups.declined:
        return None
    if (last := last_backup(session)) is None:
        lack = "No backup has been made."
    elif is_future(last.at, now):
        lack = "The last backup is dated in the future, so its age is not known."
    elif now - last.at > timedelta(days=config.backups.max_age_days):
        lack = f"The last backup is {in_words((now - last.at).total_seconds())} old."
    else:
        return None
    return f"{lack} Run `sctnode backup` every night, or set `declined = true` under `[backups]`."
