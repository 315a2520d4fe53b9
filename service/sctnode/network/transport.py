"""What the listener and the sender share: an application entity and a socket that are tuned for whole series."""

import socket

from pynetdicom import AE, _config, evt

from sctnode.network.pynetdicom_patches import MAX_PDU_BYTES, Entity, limit_pdus, socket_of

SUCCESS = 0x0000
CONNECT_TIMEOUT_S = 10  # time for three retransmissions of a lost SYN


def application_entity(ae_title: str, timeout_s: float) -> AE:
    # `_config` is pynetdicom's documented place for settings. Its own handlers would format every message for the
    # log, whether or not it is shown, and it would decode a file and encode it again instead of sending its bytes.
    _config.LOG_HANDLER_LEVEL = "none"
    _config.STORE_SEND_CHUNKED_DATASET = True
    entity = Entity(ae_title)
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.network_timeout = entity.dimse_timeout = entity.acse_timeout = timeout_s
    entity.connection_timeout = min(timeout_s, CONNECT_TIMEOUT_S)
    return entity


def tune_socket(event: evt.Event) -> None:
    """Handle EVT_CONN_OPEN."""
    limit_pdus(event.assoc)
    connection = socket_of(event.assoc).socket
    assert connection is not None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
