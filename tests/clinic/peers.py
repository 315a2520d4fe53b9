"""A scripted planning system, and ways to wait for servers, on loopback."""

import socket
import time
from contextlib import contextmanager

import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from sctnode.config import Destination

LOOPBACK = "127.0.0.1"
ABORT = "abort"

# After a reset, the tests' own pynetdicom peers leave closing the socket to the garbage collector.
broken_connections = pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")


_ports_given = set()


def free_port():
    """Never the same one twice: its server may not have started yet."""
    with socket.create_server((LOOPBACK, 0)) as server:
        port = server.getsockname()[1]
        if port in _ports_given:
            return free_port()
    _ports_given.add(port)
    return port


def listens(port):
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return outcome


def destination(port, **keys):
    return Destination(
        **{"name": "tps", "ae_title": "TPS", "host": LOOPBACK, "port": port, "accept_uncommissioned": True} | keys
    )


@contextmanager
def scripted_peer(*answers, sop_class=uid.CTImageStorage, max_pdu=16382):
    """Answers C-STOREs in this order, then with success. Yields its address and the bytes that it was sent."""
    script, received, lengths = list(answers), [], []

    def store(event):
        received.append(event.encoded_dataset(include_meta=False))
        answer = script.pop(0) if script else 0x0000
        if callable(answer):
            return answer()
        if answer == ABORT:
            event.assoc.abort()
            return 0xA700
        return answer

    entity = AE("TPS")
    entity.require_called_aet, entity.maximum_pdu_size = True, max_pdu
    entity.add_supported_context(sop_class, uid.ImplicitVRLittleEndian)
    entity.add_supported_context(Verification)
    measure = evt.EVT_DATA_RECV, lambda event: event.data[0] == 4 and lengths.append(len(event.data) - 6)
    server = entity.start_server((LOOPBACK, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, store), measure])
    try:
        yield destination(server.server_address[1]), received
        assert not max_pdu or max(lengths, default=0) <= max_pdu
    finally:
        entity.shutdown()
