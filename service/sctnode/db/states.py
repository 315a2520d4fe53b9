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


NEEDS_A_PERSON = (State.HELD, State.FAILED)
