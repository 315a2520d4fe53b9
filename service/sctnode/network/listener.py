"""The DICOM listener: C-ECHO, C-STORE and Storage Commitment, for the configured sources only."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from sctnode.config import Config, Source
from sctnode.errors import Refused, SctnodeError
from sctnode.network.commitment import commit
from sctnode.network.negotiation import contexts_for
from sctnode.network.tls import is_certified, start_tls_server
from sctnode.network.transport import application_entity, tune_socket

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000


class Receiver(Protocol):
    """Takes what one association brings."""

    def store(self, encoded: bytes) -> None:
        """Return only once this DICOM file is durable. Raise Refused if sending it again would not help."""

    def keeps(self, sop_class_uid: str, sop_instance_uid: str) -> bool:
        """Whether this object is on disk as it was received, on any association."""

    def release(self) -> None:
        """The sender has said that it is done. Not called when the association breaks."""


@contextmanager
def listening(config: Config, receiver_for: Callable[[Source], Receiver]) -> Iterator[None]:
    entity = application_entity(config.dicom.ae_title, config.dicom.timeout_s)
    entity.maximum_associations = config.dicom.max_associations
    entity.add_supported_context(Verification)
    handlers: list = [(evt.EVT_CONN_OPEN, tune_socket), (evt.EVT_REQUESTED, _admit, [config, receiver_for])]
    try:
        with _binding(config.dicom.host, config.dicom.port) as address:
            entity.start_server(address, block=False, evt_handlers=handlers)
        if config.dicom.tls:
            with _binding(config.dicom.host, config.dicom.tls_port) as address:
                start_tls_server(entity, address, config.dicom.tls, handlers)
        yield
    finally:
        entity.shutdown()


@contextmanager
def _binding(host: str, port: int) -> Iterator[tuple[str, int]]:
    try:
        yield host, port
    except OSError as error:
        raise SctnodeError(
            f"Cannot listen for DICOM on {host}:{port}: {error.strerror}. "
            "Stop what uses that port, or change [dicom] in the configuration."
        ) from None


def _admit(event: evt.Event, config: Config, receiver_for: Callable[[Source], Receiver]) -> None:
    """Storage is bound only here, so an association that slipped past this handler could store nothing."""
    association = event.assoc
    request, address = association.requestor.primitive, association.requestor.address
    assert request is not None
    source = config.source(request.calling_ae_title.strip())
    if source is None or not _connects_from(source, address):
        log.warning("Rejected %r from %s: no [[sources]] entry allows it", request.calling_ae_title, address)
        _reject(association, diagnostic=0x03)
    elif source.tls and not is_certified(association, source):
        log.warning("Rejected %r from %s: it must use TLS, with a certificate in its name", source.ae_title, address)
        _reject(association, diagnostic=0x03)
    elif request.called_ae_title.strip() != config.dicom.ae_title:
        log.warning("Rejected %r: it called %r, which is not this node", source.ae_title, request.called_ae_title)
        _reject(association, diagnostic=0x07)
    else:
        receiver = receiver_for(source)
        association.acceptor.supported_contexts = contexts_for(request.presentation_context_definition_list, source)
        association.bind(evt.EVT_N_ACTION, commit, [config, source, receiver.keeps])
        association.bind(evt.EVT_C_STORE, _store, [source, receiver])
        association.bind(evt.EVT_RELEASED, _release, [source, receiver])


def _connects_from(source: Source, address: str) -> bool:
    if source.host is None:
        return True
    try:
        return address.removeprefix("::ffff:") in {info[4][0] for info in socket.getaddrinfo(source.host, None)}
    except OSError:
        return False


def _reject(association: Association, diagnostic: int) -> None:
    association.acse.send_reject(0x01, 0x01, diagnostic)
    association.kill()


def _store(event: evt.Event, source: Source, receiver: Receiver) -> Dataset | int:
    try:
        receiver.store(event.encoded_dataset())
    except Refused as error:
        log.warning("Refused an object from %r: %s", source.ae_title, error)
        return _failure(CANNOT_UNDERSTAND, str(error))
    except Exception:
        # Whatever kept the object off the disk, the sender must keep its copy and try again.
        log.exception("Could not store an object from %r", source.ae_title)
        return _failure(OUT_OF_RESOURCES, "Not stored: see the node's log, then send it again")
    return SUCCESS


def _release(event: evt.Event, source: Source, receiver: Receiver) -> None:
    try:
        receiver.release()
    except Exception:
        log.exception("Could not record the end of a transfer from %r", source.ae_title)


def _failure(code: int, comment: str) -> Dataset:
    status = Dataset()
    status.Status = code
    status.ErrorComment = comment.encode("ascii", "replace").decode().replace("\\", "/")[:64]
    return status
