"""What the listener and the sender share: an application entity tuned for whole series."""

import socket

from pynetdicom import AE, _config, evt

# A 512 x 512 slice then travels as one PDU, not as 32.
MAX_PDU_BYTES = 1024 * 1024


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
    connection = event.assoc.dul.socket.socket  # type: ignore[union-attr]
    assert connection is not None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom's timers do not run while it waits for the rest of a PDU.
    connection.settimeout(event.assoc.network_timeout)
