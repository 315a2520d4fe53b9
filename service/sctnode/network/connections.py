"""The listener's open connections: how many there may be, and how they end when the node stops."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from pynetdicom import evt
from pynetdicom.association import Association

from sctnode.network.pynetdicom_patches import call_when_ended, socket_of, stop_waiting_for_request
from sctnode.network.transport import tune_socket

# Connections that have not yet named a source. Past this the oldest is closed, since a real sender does so at once.
MAX_UNADMITTED = 64
# What each source may have open whatever the others do, so that one which leaks associations locks out only itself.
ASSURED_ASSOCIATIONS = 4
DRAIN_S = 15  # for transfers to finish at a stop, within the 60 s that the files in deploy/ allow for one
IDLE_S = 2  # an association that is silent for this long does not hold up a stop
POLL_S = 0.02


class Admission(NamedTuple):
    source: str
    on_end: Callable[[], None]


class Connections:
    def __init__(self, max_associations: int) -> None:
        self._max_associations, self._lock = max_associations, threading.Lock()
        self._unadmitted: list[Association] = []
        self._admitted: dict[Association, Admission] = {}

    def opened(self, event: evt.Event) -> None:
        """Handle EVT_CONN_OPEN."""
        association = event.assoc
        tune_socket(event)
        call_when_ended(association, lambda: self._ended(association))
        association.bind(evt.EVT_CONN_CLOSE, stop_waiting_for_request)
        with self._lock:
            self._unadmitted.append(association)
            if len(self._unadmitted) > MAX_UNADMITTED:
                socket_of(self._unadmitted.pop(0)).disconnect()

    def admit(self, association: Association, source: str, on_end: Callable[[], None]) -> bool:
        """Count the association as that source's, or return False if there is no room for another of its."""
        with self._lock:
            in_use = [to.source for each, to in self._admitted.items() if not (each.is_released or each.is_aborted)]
            is_assured = in_use.count(source) < min(ASSURED_ASSOCIATIONS, self._max_associations)
            if not (is_assured or len(in_use) < self._max_associations) or association not in self._unadmitted:
                return False
            self._unadmitted.remove(association)
            self._admitted[association] = Admission(source, on_end)
            return True

    def drain(self) -> None:
        """Let the transfers that are under way finish, and end the rest."""
        deadline = time.monotonic() + DRAIN_S
        while time.monotonic() < deadline and any(map(_is_active, self._admitted.copy())):
            time.sleep(POLL_S)
        with self._lock:
            remaining = [*self._unadmitted, *self._admitted]
        for association in remaining:
            socket_of(association).disconnect()
        for association in remaining:
            if association.is_alive():
                association.join(IDLE_S)

    def _ended(self, association: Association) -> None:
        with self._lock:
            if association in self._unadmitted:
                self._unadmitted.remove(association)
            admission = self._admitted.pop(association, None)
        if admission:
            admission.on_end()


def _is_active(association: Association) -> bool:
    return time.monotonic() < socket_of(association).last_received_at + IDLE_S
