"""The DICOM sender: C-STORE of a whole series over one association, and C-ECHO."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pydicom import uid
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from sctnode.config import Peer
from sctnode.network.association import PeerError, accepts, associated
from sctnode.network.transport import SUCCESS

# Beside 0xBxxx: three general warnings, and "duplicate instance", which a retry can meet.
STORED_ANYWAY = (0x0001, 0x0107, 0x0116, 0x0111)
RESOURCE_LIMITATION = 0x0213  # beside 0xA7xx


def send_files(
    files: Sequence[Path],
    to: Peer,
    ae_title: str,
    timeout_s: float,
    *,
    on_connected: Callable[[], None] = lambda: None,
) -> list[int]:
    """Store every file, as it is on disk, or raise PeerError. Return the warning statuses that the peer gave."""
    sop_classes = sorted(set(map(_sop_class_of, files)))
    with associated(to, ae_title, timeout_s, sop_classes) as association:
        if unwanted := [uid.UID(each).name for each in sop_classes if not accepts(association, each)]:
            raise PeerError(f"it does not accept this kind of object: {', '.join(unwanted)}", retry=False)
        on_connected()
        statuses = {_store(association, path, n, f"object {n} of {len(files)}") for n, path in enumerate(files, 1)}
    return sorted(statuses - {SUCCESS})


def echo(to: Peer, ae_title: str, timeout_s: float) -> None:
    # With storage offered too, a peer that has no Verification service still shows that it is there.
    with associated(to, ae_title, timeout_s, [Verification, uid.CTImageStorage]) as association:
        try:
            answered = not accepts(association, Verification) or association.send_c_echo().get("Status") == SUCCESS
        except RuntimeError:  # pynetdicom's word for an association that has already ended
            answered = False
        if not answered:
            raise PeerError("it did not answer the C-ECHO", retry=True)


def _store(association: Association, path: Path, number: int, what: str) -> int:
    try:
        status = association.send_c_store(path, msg_id=number).get("Status")
    except RuntimeError:  # pynetdicom's word for an association that has already ended
        status = None
    except OSError:
        raise _unreadable(what) from None
    if status is None:
        raise PeerError(f"it broke off or stopped answering at {what}", retry=True)
    if status in (SUCCESS, *STORED_ANYWAY) or status >> 12 == 0xB:
        return status
    if status >> 8 == 0xA7 or status == RESOURCE_LIMITATION:
        raise PeerError(f"it was out of resources at {what} (status 0x{status:04X})", retry=True)
    partly = ", and may hold those before it" if number > 1 else ""
    raise PeerError(f"it refused {what} with status 0x{status:04X}{partly}", retry=False)


def _sop_class_of(path: Path) -> str:
    try:
        meta = read_file_meta_info(path)
    except (OSError, InvalidDicomError):
        raise _unreadable("an object") from None
    is_complete = meta.get("MediaStorageSOPClassUID") and meta.get("MediaStorageSOPInstanceUID")
    if not is_complete or meta.get("TransferSyntaxUID") != uid.ImplicitVRLittleEndian:
        raise _unreadable("an object")
    return meta.MediaStorageSOPClassUID


def _unreadable(what: str) -> PeerError:
    return PeerError(f"{what} cannot be read from the node's data folder; recompute the job", retry=False)
