"""The states of a job and of a delivery, as they are stored."""

from enum import StrEnum


class State(StrEnum):
    RECEIVING = "receiving"
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    HELD = "held"
    SENDING = "sending"
    DELIVERED = "delivered"
    FAILED = "failed"
    CANCELLED = "cancelled"


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Burst(StrEnum):
    """Whether an old CBCT came among many, and what a person has said to that."""

    NONE_YET = "none yet"
    WAITING = "waiting"
    ACCEPTED = "accepted"


NEEDS_A_PERSON = (State.HELD, State.FAILED)
UNDER_WAY = (State.RECEIVING, State.WAITING, State.QUEUED, State.RUNNING, State.SENDING)
