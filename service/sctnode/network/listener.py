"""The DICOM listener: C-ECHO, C-STORE and Storage Commitment, for the configured sources only."""

import logging
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from sctnode.config import Config, Source
from sctnode.errors import SctnodeError
from sctnode.network.commitment import commit
from sctnode.network.connections import Connections
from sctnode.network.negotiation import contexts_for, storage_classes
from sctnode.network.storage import Receiver, StorageScp
from sctnode.network.tls import is_certified, start_tls_server
from sctnode.network.transport import application_entity

log = logging.getLogger(__name__)

# Each as the result, source and reason of an A-ASSOCIATE-RJ (PS3.8 9.3.4). Only the last asks the sender to try again.
UNKNOWN_CALLER, WRONG_CALLED_TITLE, TOO_MANY = (1, 1, 3), (1, 1, 7), (2, 3, 2)
LISTEN_BACKLOG = 128  # socketserver's 5 is too few for senders that open one association a slice


@contextmanager
def listening(config: Config, receiver_for: Callable[[Source], Receiver]) -> Iterator[None]:
    entity = application_entity(config.dicom.ae_title, config.dicom.timeout_s)
    entity.maximum_associations = sys.maxsize  # pynetdicom would count strangers too
    connections = Connections(config.dicom.max_associations)
    entity.add_supported_context(Verification)
    handlers: list = [(evt.EVT_CONN_OPEN, connections.opened)]
    handlers.append((evt.EVT_REQUESTED, _admit, [config, connections, receiver_for]))
    with ExitStack() as stack:
        stack.callback(connections.drain)
        with _binding(config.dicom.host, config.dicom.port) as address:
            _keep_open(entity.start_server(address, block=False, evt_handlers=handlers), stack)
        if config.dicom.tls:
            with _binding(config.dicom.host, config.dicom.tls_port) as address:
                _keep_open(start_tls_server(entity, address, config.dicom.tls, handlers), stack)
        yield


def _keep_open(server: ThreadedAssociationServer | None, stack: ExitStack) -> None:
    assert server and server.socket
    stack.callback(server.shutdown)
    server.socket.listen(LISTEN_BACKLOG)


@contextmanager
def _binding(host: str, port: int) -> Iterator[tuple[str, int]]:
    try:
        yield host, port
    except OSError as error:
        raise SctnodeError(
            f"Cannot listen for DICOM on {host}:{port}: {error.strerror}. "
            "Stop what uses that port, or change [dicom] in the configuration."
        ) from None


def _admit(
    event: evt.Event, config: Config, connections: Connections, receiver_for: Callable[[Source], Receiver]
) -> None:
    """Handle EVT_REQUESTED. The services are bound only here, so an association that is not admitted has none."""
    association = event.assoc
    request, address = association.requestor.primitive, association.requestor.address
    assert request is not None
    source = config.source(request.calling_ae_title.strip())
    if source is None or not _connects_from(source, address):
        log.warning("Rejected %r from %s: no [[sources]] entry allows it", request.calling_ae_title, address)
        _reject(association, UNKNOWN_CALLER)
    elif source.tls and not is_certified(association, source):
        log.warning("Rejected %r from %s: it must use TLS, with a certificate in its name", source.ae_title, address)
        _reject(association, UNKNOWN_CALLER)
    elif request.called_ae_title.strip() != config.dicom.ae_title:
        log.warning("Rejected %r: it called %r, which is not this node", source.ae_title, request.called_ae_title)
        _reject(association, WRONG_CALLED_TITLE)
    else:
        receiver = receiver_for(source)
        storage = StorageScp(association, config, source, receiver)
        if not connections.admit(association, source.ae_title, storage.close):
            limit = config.dicom.max_associations
            log.warning("Rejected %r for now: max_associations (%d) are open", source.ae_title, limit)
            _reject(association, TOO_MANY)
            return
        association.acceptor.supported_contexts = contexts_for(request.presentation_context_definition_list, source)
        association.bind(evt.EVT_SOP_COMMON, storage_classes)
        if source.gets_commitment:
            association.bind(evt.EVT_N_ACTION, commit, [config, source, receiver.is_stored])
        storage.start()


def _connects_from(source: Source, address: str) -> bool:
    if source.host is None:
        return True
    try:
        return address.removeprefix("::ffff:") in {info[4][0] for info in socket.getaddrinfo(source.host, None)}
    except OSError:
        return False


def _reject(association: Association, answer: tuple[int, int, int]) -> None:
    association.acse.send_reject(*answer)
    association.kill()
