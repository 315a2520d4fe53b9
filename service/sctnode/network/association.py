"""Opening an association to a peer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import uid
from pynetdicom import build_context, evt
from pynetdicom.association import Association

from sctnode.config import Peer
from sctnode.errors import SctnodeError
from sctnode.network.pynetdicom_patches import reserve_responses
from sctnode.network.tls import client_context
from sctnode.network.transport import application_entity, tune_socket


class PeerError(SctnodeError):
    """A peer could not be reached, or did not do what it was asked. `retry` says whether trying again can help."""

    def __init__(self, message: str, *, retry: bool) -> None:
        super().__init__(message)
        self.retry = retry


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


@contextmanager
def associated(
    to: Peer, ae_title: str, timeout_s: float, sop_classes: Sequence[str], options: Sequence[Any] = ()
) -> Iterator[Association]:
    # Every DICOM system must take implicit VR, and offering nothing else keeps the bytes the same on every retry.
    contexts = [build_context(sop_class, uid.ImplicitVRLittleEndian) for sop_class in sop_classes]
    entity = application_entity(ae_title, timeout_s)
    try:
        secured = client_context(to.tls) if to.tls else None
    except SctnodeError as error:
        raise PeerError(str(error).rstrip("."), retry=True) from None
    try:
        association = entity.associate(
            to.host,
            to.port,
            contexts,
            to.ae_title,
            ext_neg=list(options),
            tls_args=(secured, to.certificate_name or to.host) if secured else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
        )
    except OSError:
        raise PeerError(f"the host name {to.host} cannot be resolved", retry=True) from None
    if association.is_rejected:
        raise PeerError(f"it rejected the association; check that it is {to.ae_title} and knows {ae_title}", retry=True)
    if association.rejected_contexts and not association.accepted_contexts:
        raise PeerError("it does not accept this kind of object in implicit VR little endian", retry=False)
    if not association.is_established and secured:
        raise PeerError(f"no DICOM service answers over TLS at {to.host}:{to.port}{secured.failure}", retry=True)
    if not association.is_established:
        raise PeerError(f"no DICOM service answers at {to.host}:{to.port}", retry=True)
    reserve_responses(association)
    try:
        yield association
    except BaseException:
        # A release would tell the peer that it has the whole series.
        association.abort()
        raise
    association.release()
