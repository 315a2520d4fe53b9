"""The parts of a node, which can run together or on separate machines."""

from enum import StrEnum


class Role(StrEnum):
    LISTENER = "listener"
    SCHEDULER = "scheduler"
    WEB = "web"
    CONVERT = "convert"
    SEND = "send"
    DOSE = "dose"
