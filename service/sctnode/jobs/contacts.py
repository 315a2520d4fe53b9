"""Whether each destination and archive could be reached when the node last tried."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctnode.clock import utc_now
from sctnode.config import Config, Destination
from sctnode.db.database import Database
from sctnode.db.states import DeliveryState, State
from sctnode.db.tables import Contact, Delivery, Job
from sctnode.network.association import PeerError
from sctnode.network.sender import echo
from sctnode.periodic import repeating

DESTINATION, ARCHIVE = "destination", "archive"
ECHO_TIMEOUT_S = 10


def contacts(session: Session, role: str = DESTINATION) -> dict[str, Contact]:
    """The last contact with each peer, by name. A peer that has not been tried yet is absent."""
    return {each.name: each for each in session.scalars(select(Contact).where(Contact.role == role))}


def record_contact(session: Session, role: str, name: str, problem: str | None, now: datetime) -> None:
    contact = session.merge(Contact(role=role, name=name, at=now, problem=problem))
    if problem is None:
        contact.reached_at = now


@contextmanager
def watching_destinations(database: Database, config: Config) -> Iterator[None]:
    with ExitStack() as stack:
        for to in config.destinations:
            if to.echo_s:
                probe = partial(probe_destination, database, config, to)
                stack.enter_context(repeating(f"Testing {to.name}", to.echo_s, probe, at_once=True))
        yield


def probe_destination(database: Database, config: Config, to: Destination) -> None:
    with database.reading() as session:
        # A delivery says as much, and some systems take one association at a time.
        busy = select(Delivery.id).join(Job).where(Job.state == State.SENDING, Delivery.destination == to.name)
        if session.scalar(busy.where(Delivery.state == DeliveryState.PENDING).limit(1)):
            return
    try:
        echo(to, config.dicom.ae_title, ECHO_TIMEOUT_S)
        problem = None
    except PeerError as error:
        problem = str(error)
    with database.writing() as session:
        record_contact(session, DESTINATION, to.name, problem, utc_now())
