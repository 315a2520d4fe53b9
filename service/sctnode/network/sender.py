"""The DICOM sender: C-STORE of a whole series over one association, and C-ECHO."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pydicom.errors import InvalidDicomError
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from sctnode.config import Destination
from sctnode.errors import SctnodeError
from sctnode.network.transport import application_entity, tune_socket


class SendError(SctnodeError):
    """A peer did not take what was sent."""

    def __init__(self, message: str, *, retry: bool) -> None:
        super().__init__(message)
        self.retry = retry


def send_files(
    files: Sequence[Path],
    to: Destination,
    ae_title: str,
    timeout_s: float,
    *,
    sop_classes: Sequence[str] = (uid.CTImageStorage,),
    on_connected: Callable[[], None] = lambda: None,
) -> list[int]:
    """Store every file or raise SendError. Return the warning statuses that the peer gave."""
    with _association(to, ae_title, timeout_s, sop_classes) as association:
        on_connected()
        statuses = {_store(association, path, f"image {n} of {len(files)}") for n, path in enumerate(files, 1)}
    return sorted(statuses - {0x0000})


def echo(to: Destination, ae_title: str, timeout_s: float) -> None:
    # With storage offered too, a peer that has no Verification service still shows that it is there.
    with _association(to, ae_title, timeout_s, [Verification, uid.CTImageStorage]) as association:
        if accepts(association, Verification) and association.send_c_echo().get("Status") != 0x0000:
            raise SendError("it did not answer the C-ECHO", retry=True)


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


@contextmanager
def _association(to: Destination, ae_title: str, timeout_s: float, sop_classes: Sequence[str]) -> Iterator[Association]:
    # Every DICOM system must take implicit VR, and offering nothing else keeps the bytes the same on every retry.
    contexts = [build_context(sop_class, uid.ImplicitVRLittleEndian) for sop_class in sop_classes]
    entity = application_entity(ae_title, timeout_s)
    try:
        association = entity.associate(
            to.host, to.port, contexts, to.ae_title, evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)]
        )
    except OSError:
        raise SendError(f"the host name {to.host} cannot be resolved", retry=True) from None
    if association.is_rejected:
        raise SendError(f"it rejected the association; check that it is {to.ae_title} and knows {ae_title}", retry=True)
    if association.rejected_contexts and not association.accepted_contexts:
        raise SendError("it does not accept this kind of object in implicit VR little endian", retry=False)
    if not association.is_established:
        raise SendError(f"no DICOM service answers at {to.host}:{to.port}", retry=True)
    _reserve_responses(association)
    try:
        yield association
    except BaseException:
        # A release would tell the peer that it has the whole series.
        association.abort()
        raise
    association.release()


def _reserve_responses(association: Association) -> None:
    """On a busy machine, pynetdicom's own thread can miss its cue to pause, and then takes and drops a response.

    The send would stall until its timeout. That thread is the only one that polls, and we serve no requests.
    """
    take = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: take(block) if block else (None, None)  # type: ignore[method-assign]


def _store(association: Association, path: Path, what: str) -> int:
    dataset = _read(path, what)
    try:
        status: int | None = association.send_c_store(dataset).get("Status")
    except RuntimeError:  # pynetdicom's word for an association that has already ended
        status = None
    if status is None:
        raise SendError(f"it broke off or stopped answering at {what}", retry=True)
    if status == 0x0000 or status >> 12 == 0xB:
        return status
    if status >> 8 == 0xA7:
        raise SendError(f"it was out of resources at {what} (status 0x{status:04X})", retry=True)
    raise SendError(f"it refused {what} with status 0x{status:04X}", retry=False)


def _read(path: Path, what: str) -> Dataset:
    try:
        return dcmread(path)
    except (OSError, InvalidDicomError):
        raise SendError(f"{what} cannot be read from the node's data folder", retry=False) from None
