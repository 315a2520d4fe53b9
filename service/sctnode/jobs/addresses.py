"""Where a job's series is meant to go. A node with other destinations, such as a test node, must not just send it."""

from datetime import datetime

from sctnode.config import Config
from sctnode.db.states import DeliveryState, State
from sctnode.db.tables import Job
from sctnode.jobs.lifecycle import move
from sctnode.reasons import ReasonCode


def record_addresses(job: Job, config: Config) -> None:
    """Call it when the CBCT comes, and when a person has the series sent to the destinations as they are now."""
    job.addresses = {to.name: to.address for to in config.destinations_for(job.cbct.source)}


def hold_if_destination_changed(job: Job, config: Config, now: datetime) -> None:
    """Hold a series if a destination that still lacks it has moved, or has left the configuration."""
    if job.state is not State.SENDING:
        return
    present = {to.name: to.address for to in config.destinations_for(job.cbct.source)}
    served = {each.destination for each in job.deliveries if each.state is DeliveryState.DELIVERED}
    lost = {name: at for name, at in job.addresses.items() if name not in served and present.get(name) != at}
    if lost:
        reason = (
            f"It was meant for {_listed(lost)}, but the node that took it up sends to {_listed(present)}. "
            "Check the destinations in the configuration. Approving sends it to those that the node then has."
        )
        move(job, State.HELD, ReasonCode.DESTINATION_CHANGED.tag(reason), now)
    else:
        job.addresses = present | job.addresses  # with those that were added since the CBCT came


def is_held_for_its_destination(job: Job) -> bool:
    return job.reason.endswith(ReasonCode.DESTINATION_CHANGED.tag(""))


def _listed(addresses: dict[str, str]) -> str:
    return ", ".join(f"{name} ({address})" for name, address in addresses.items()) or "nobody"
