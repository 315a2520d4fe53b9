"""The one table of changes between a job's states."""

from collections.abc import Mapping
from types import MappingProxyType

from sctnode.db.states import State

_ENDS = frozenset({State.FAILED, State.CANCELLED})


# The ways back to WAITING are taken when data comes late, and only by a job that has no series yet.
TRANSITIONS: Mapping[State, frozenset[State]] = MappingProxyType(
    {
        State.RECEIVING: _ENDS | {State.WAITING},
        State.WAITING: _ENDS | {State.QUEUED, State.HELD},
        State.QUEUED: _ENDS | {State.RUNNING, State.WAITING},
        State.RUNNING: _ENDS | {State.SENDING, State.HELD, State.QUEUED, State.WAITING},
        State.HELD: _ENDS | {State.SENDING, State.QUEUED, State.WAITING},
        State.SENDING: _ENDS | {State.DELIVERED, State.HELD},
        State.DELIVERED: frozenset({State.SENDING}),
        State.FAILED: frozenset({State.QUEUED, State.SENDING, State.WAITING, State.CANCELLED}),
        State.CANCELLED: frozenset(),
    }
)
