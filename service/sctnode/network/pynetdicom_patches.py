"""All that reaches into pynetdicom's internals: the limits that it lacks, and repairs to its threads.

test_pynetdicom_patches.py fails when one of the functions that these rely on changes.
"""

import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.dimse_primitives import N_EVENT_REPORT
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket, ThreadedAssociationServer

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 1024 * 1024  # a slice of 512 x 512 pixels then travels as one PDU, not as 32
MAX_COMMAND_BYTES = 8192  # a real command has about 150
MAX_REQUEST_BYTES = 4 * 10**6  # of a message that is no C-STORE: a Storage Commitment request for 30,000 objects
MAX_WAITING_REQUESTS = 8  # asynchronous operations are not negotiated, so a conformant sender has one
ABORT_PDU = bytes([7, 0, 0, 0, 0, 4, 0, 0, 2, 0])  # A-ABORT from the service provider (PS3.8 9.3.8)
COMMAND_BIT = 1  # in a fragment's message control header (PS3.8 E.2)


class ClosingSocket(AssociationSocket):
    """pynetdicom does not close a socket whose shutdown fails, as it does once a connection is refused or reset."""

    def _shutdown_socket(self) -> None:
        if connection := self.socket:
            with suppress(OSError), connection:
                connection.shutdown(socket.SHUT_RDWR)


class Entity(AE):
    """Its calls use a `ClosingSocket` from before they connect."""

    def _create_socket(self, *arguments: object) -> AssociationSocket:
        created = super()._create_socket(*arguments)  # type: ignore[arg-type]
        created.__class__ = ClosingSocket
        return created


class LimitedSocket(ClosingSocket):
    """Limits a PDU's length and time. pynetdicom takes any length, and its timers do not run while it reads."""

    last_received_at: float

    def recv(self, nr_bytes: int) -> bytearray:
        """Read that many bytes, or fewer if the connection closes."""
        if nr_bytes > MAX_PDU_BYTES:
            self.drop(f"it announced a PDU of {nr_bytes:,} bytes, and the limit is {MAX_PDU_BYTES:,}")
        if (connection := self.socket) is None:
            raise ConnectionAbortedError
        content, done = bytearray(nr_bytes), 0
        deadline = time.monotonic() + (self.assoc.network_timeout or 0)
        while done < nr_bytes and (count := connection.recv_into(memoryview(content)[done:])):
            done, self.last_received_at = done + count, time.monotonic()
            if done < nr_bytes and self.last_received_at > deadline:
                raise TimeoutError
        return content if done == nr_bytes else content[:done]

    def drop(self, why: str) -> None:
        """Abort the association. Call this only from the thread that reads its socket."""
        peer = self.assoc.requestor if self.assoc.is_acceptor else self.assoc.acceptor
        log.warning("Dropped the connection with %s: %s", peer.address, why)
        self.send(ABORT_PDU)
        self.close()

    def disconnect(self) -> None:
        """End the connection from any thread, even while its own thread waits for the peer."""
        with suppress(OSError, TypeError):  # already closed
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # type: ignore[arg-type]


def socket_of(association: Association) -> LimitedSocket:
    return association.dul.socket  # type: ignore[return-value]


def limit_pdus(association: Association) -> None:
    limited = socket_of(association)
    assert limited.socket is not None
    limited.socket.settimeout(association.network_timeout)
    limited.__class__, limited.last_received_at = LimitedSocket, time.monotonic()


def limit_messages(association: Association, new_buffer: Callable[[], BytesIO]) -> None:
    """Collect each data set in a buffer of the caller's, and drop a peer whose messages are too large or malformed."""
    dimse, receive, connection = association.dimse, association.dimse.receive_primitive, socket_of(association)

    def receive_within_limits(primitive: P_DATA) -> None:
        if dimse.message is None:
            dimse.message = DIMSEMessage()
            dimse.message.data_set = new_buffer()
        if dimse.msg_queue.qsize() >= MAX_WAITING_REQUESTS:
            connection.drop("it does not wait for the answers to its requests")
        elif excess := _excess(dimse.message, primitive):
            connection.drop(f"it sent {excess}")
        else:
            try:
                receive(primitive)
            except Exception as error:  # noqa: BLE001 (pydicom raises many types, which would end pynetdicom's thread)
                connection.drop(f"it sent a command that cannot be read ({type(error).__name__})")

    dimse.receive_primitive = receive_within_limits  # type: ignore[method-assign]
    # The time that the node takes over a request is not the sender's silence.
    association.bind(evt.EVT_DIMSE_SENT, lambda _: association.dul._idle_timer.restart())


def _excess(message: DIMSEMessage, primitive: P_DATA) -> str | None:
    """Name the limit that these fragments would take the message past."""
    assert message.data_set is not None
    command_bytes, data_bytes = message.encoded_command_set.tell(), message.data_set.tell()
    for _, fragment in primitive.presentation_data_value_list:
        if fragment and fragment[0] & COMMAND_BIT:
            command_bytes += len(fragment) - 1
        else:
            data_bytes += len(fragment) - 1
    if command_bytes > MAX_COMMAND_BYTES:
        return f"a command of over {MAX_COMMAND_BYTES:,} bytes"
    if data_bytes > MAX_REQUEST_BYTES and not isinstance(message, C_STORE_RQ):
        return f"a request of over {MAX_REQUEST_BYTES:,} bytes"
    return None


def is_inside_message(association: Association) -> bool:
    return association.dimse.message is not None


def call_when_ended(association: Association, callback: Callable[[], None]) -> None:
    """No event of pynetdicom's comes after every kind of ending, and after the last handler has returned."""
    run = association.run

    def run_to_the_end() -> None:
        try:
            run()
        finally:
            callback()

    association.run = run_to_the_end  # type: ignore[method-assign]


def stop_waiting_for_request(event: evt.Event) -> None:
    """Handle EVT_CONN_CLOSE. After a port probe, pynetdicom's thread would wait out its timeout for an A-ASSOCIATE."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


def reserve_responses(association: Association) -> None:
    """Keep the association's own thread from taking a response that the caller waits for.

    On a busy machine that thread can miss its cue to pause, and the call would stall until its timeout. It is the only
    one that polls, and an association that the node opens serves no requests.
    """
    take = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: take(block) if block else (None, None)  # type: ignore[method-assign]


@contextmanager
def waiting_while_growing(association: Association, progress: Callable[[], int]) -> Iterator[None]:
    """Wait for a response beyond the timeout, for as long as `progress` has grown during each."""
    take, counts = association.dimse.get_msg, [progress()]

    def take_patiently(block: bool = False) -> tuple:
        while (taken := take(block))[1] is None and block and not association.acse.is_aborted():
            counts.append(progress())
            if counts[-1] <= counts[-2]:
                break
        return taken

    association.dimse.get_msg = take_patiently  # type: ignore[method-assign]
    try:
        yield
    finally:
        association.dimse.get_msg = take  # type: ignore[method-assign]


def send_after_next_response(association: Association, request: N_EVENT_REPORT) -> None:
    """`send_n_event_report` would wait for an answer, and so keep a peer that releases at once waiting too."""
    dimse, send = association.dimse, association.dimse.send_msg

    def send_both(response: N_EVENT_REPORT, context_id: int) -> None:
        del dimse.send_msg
        send(response, context_id)
        send(request, context_id)

    dimse.send_msg = send_both  # type: ignore[method-assign, assignment]


def register_server(entity: AE, server: ThreadedAssociationServer) -> None:
    """`make_server` leaves a server out of the list from which its `shutdown` removes it."""
    entity._servers.append(server)
