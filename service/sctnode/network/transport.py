"""What the listener and the sender share: an application entity and a socket that are tuned for whole series."""

import logging
import select
import socket
import threading
import time
from contextlib import suppress

from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket

log = logging.getLogger(__name__)

# A 512 x 512 slice then travels as one PDU, not as 32.
MAX_PDU_BYTES = 1024 * 1024
ABORT_PDU = bytes([7, 0, 0, 0, 0, 4, 0, 0, 2, 0])
ESTABLISHED = "Sta6"
LOOK_S = 0.002  # for what another thread wants sent


def application_entity(ae_title: str, timeout_s: float) -> AE:
    # pynetdicom's own handlers format every message for the log, whether or not it is shown.
    _config.LOG_HANDLER_LEVEL = "none"
    entity = AE(ae_title)
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.network_timeout = entity.dimse_timeout = entity.acse_timeout = timeout_s
    entity.connection_timeout = min(timeout_s, 10)
    return entity


def tune_socket(event: evt.Event) -> None:
    """Handle EVT_CONN_OPEN."""
    wire = wire_of(event.assoc)
    assert wire.socket is not None
    wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom's timers do not run while it waits for the rest of a PDU.
    wire.socket.settimeout(event.assoc.network_timeout)
    wire.__class__ = Wire
    wire.turn, wire.heard_at = threading.Lock(), time.monotonic()


def wire_of(association: Association) -> "Wire":
    return association.dul.socket  # type: ignore[return-value]


class Wire(AssociationSocket):
    """pynetdicom's socket takes any declared length, reads 4 KiB at a time, and sleeps between looks for more."""

    turn: threading.Lock  # TLS cannot read and write at once
    heard_at: float

    @property
    def ready(self) -> bool:
        while not (found := super().ready) and self._only_listens():
            with suppress(OSError, TypeError, ValueError):  # closed meanwhile, which the next look finds
                select.select([self.socket], [], [], LOOK_S)  # type: ignore[type-var]
        return found

    def recv(self, nr_bytes: int) -> bytearray:
        """Fewer bytes mean that the connection has closed."""
        if nr_bytes > MAX_PDU_BYTES:
            self.drop(f"it announced a PDU of {nr_bytes:,} bytes, and the limit is {MAX_PDU_BYTES:,}")
        if (connection := self.socket) is None:
            raise ConnectionAbortedError
        content, done = bytearray(nr_bytes), 0
        deadline = time.monotonic() + (self.assoc.network_timeout or 0)
        with self.turn:
            while done < nr_bytes and (count := connection.recv_into(memoryview(content)[done:])):
                done, self.heard_at = done + count, time.monotonic()
                if done < nr_bytes and self.heard_at > deadline:
                    raise TimeoutError
        return content if done == nr_bytes else content[:done]

    def send(self, bytestream: bytes) -> None:
        """Any thread may."""
        with self.turn:
            super().send(memoryview(bytestream))  # type: ignore[arg-type]

    def drop(self, why: str) -> None:
        """Abort the association, from its reading thread."""
        peer = self.assoc.requestor if self.assoc.is_acceptor else self.assoc.acceptor
        log.warning("Dropped the connection with %s: %s", peer.address, why)
        self.send(ABORT_PDU)
        self.close()

    def hang_up(self) -> None:
        """End the connection from any thread, even while its own waits for the peer."""
        with suppress(OSError, TypeError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # type: ignore[arg-type]

    def _only_listens(self) -> bool:
        dul = self.assoc.dul
        idle = dul.to_provider_queue.empty() and dul.event_queue.empty() and not dul._kill_thread
        return idle and self.socket is not None and dul.state_machine.current_state == ESTABLISHED
