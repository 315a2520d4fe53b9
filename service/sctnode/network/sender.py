"""The DICOM sender: C-STORE of a whole series over one association, and C-ECHO."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydicom import dcmread, uid
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from sctnode.config import Peer
from sctnode.network.calling import SendError, accepts, associated


def send_files(
    files: Sequence[Path],
    to: Peer,
    ae_title: str,
    timeout_s: float,
    *,
    on_connected: Callable[[], None] = lambda: None,
) -> list[int]:
    """Store every file or raise SendError. Return the warning statuses that the peer gave."""
    sop_classes = sorted({_sop_class(path) for path in files})
    with associated(to, ae_title, timeout_s, sop_classes) as association:
        if unwanted := [uid.UID(each).name for each in sop_classes if not accepts(association, each)]:
            raise SendError(f"it does not accept this kind of object: {', '.join(unwanted)}", retry=False)
        on_connected()
        statuses = {_store(association, path, f"object {n} of {len(files)}") for n, path in enumerate(files, 1)}
    return sorted(statuses - {0x0000})


def echo(to: Peer, ae_title: str, timeout_s: float) -> None:
    # With storage offered too, a peer that has no Verification service still shows that it is there.
    with associated(to, ae_title, timeout_s, [Verification, uid.CTImageStorage]) as association:
        if accepts(association, Verification) and association.send_c_echo().get("Status") != 0x0000:
            raise SendError("it did not answer the C-ECHO", retry=True)


def _store(association: Association, path: Path, what: str) -> int:
    with _readable(what):
        dataset = dcmread(path)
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


def _sop_class(path: Path) -> str:
    with _readable("an object"):
        return str(read_file_meta_info(path).MediaStorageSOPClassUID)


@contextmanager
def _readable(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, InvalidDicomError):
        raise SendError(f"{what} cannot be read from the node's data folder", retry=False) from None
