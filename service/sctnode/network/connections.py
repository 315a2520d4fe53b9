"""The listener's open connections: how many there may be, and how they end when the node stops."""

import logging
import threading
import time
from collections.abc import Callable

from pynetdicom import evt
from pynetdicom.association import Association

from sctnode.network.transport import tune_socket, wire_of

log = logging.getLogger(__name__)

# These take no source's place. Past the limit the oldest goes, since a real sender asks at once.
MAX_UNADMITTED = 64
DRAIN_S = 15
IDLE_S = 2  # an association that is silent for this long does not hold up a stop


class Connections:
    def __init__(self, max_associations: int) -> None:
        self._max_associations, self._lock = max_associations, threading.Lock()
        self._unadmitted: list[Association] = []
        self._admitted: dict[Association, Callable[[], None]] = {}

    def opened(self, event: evt.Event) -> None:
        """Handle EVT_CONN_OPEN."""
        association, run = event.assoc, event.assoc.run
        tune_socket(event)

        def run_to_the_end() -> None:
            try:
                run()
            finally:
                self._ended(association)

        association.run = run_to_the_end  # type: ignore[method-assign]
        association.bind(evt.EVT_CONN_CLOSE, _stop_waiting)
        with self._lock:
            self._unadmitted.append(association)
            if len(self._unadmitted) > MAX_UNADMITTED:
                wire_of(self._unadmitted.pop(0)).hang_up()

    def admit(self, association: Association, on_end: Callable[[], None]) -> bool:
        """False if there is no room."""
        with self._lock:
            open_now = sum(not (each.is_released or each.is_aborted) for each in self._admitted)
            if open_now >= self._max_associations or association not in self._unadmitted:
                return False
            self._unadmitted.remove(association)
            self._admitted[association] = on_end
            return True

    def drain(self) -> None:
        """Let the transfers that are under way finish, and end the rest."""
        deadline = time.monotonic() + DRAIN_S
        while time.monotonic() < deadline and any(map(_is_active, self._admitted.copy())):
            time.sleep(0.02)
        with self._lock:
            remaining = [*self._unadmitted, *self._admitted]
        for association in remaining:
            wire_of(association).hang_up()
        for association in remaining:
            if association.is_alive():
                association.join(IDLE_S)

    def _ended(self, association: Association) -> None:
        with self._lock:
            if association in self._unadmitted:
                self._unadmitted.remove(association)
            on_end = self._admitted.pop(association, None)
        if on_end:
            on_end()


def _stop_waiting(event: evt.Event) -> None:
    """After a port probe, pynetdicom's thread would wait out its timeout for the request."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


def _is_active(association: Association) -> bool:
    return time.monotonic() < wire_of(association).heard_at + IDLE_S
