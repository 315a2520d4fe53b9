"""The DICOM sender: C-STORE of a whole series over one association, and C-ECHO."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydicom import uid
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from sctnode.config import Peer
from sctnode.network.calling import SendError, accepts, associated
from sctnode.network.file_meta import FileMeta, split_file
from sctnode.network.messages import STORE_REQUEST, SUCCESS, Broken, Field, Reader, message
from sctnode.network.transport import wire_of

# Beside 0xBxxx: three general warnings, and "duplicate instance", which a retry can meet.
STORED_ANYWAY = (0x0001, 0x0107, 0x0116, 0x0111)
RESOURCE_LIMITATION = 0x0213  # beside 0xA7xx
LOW_PRIORITY = 2
META_BYTES = 1024


def send_files(
    files: Sequence[Path],
    to: Peer,
    ae_title: str,
    timeout_s: float,
    *,
    on_connected: Callable[[], None] = lambda: None,
) -> list[int]:
    """Store every file, as it is on disk, or raise SendError. Return the warning statuses that the peer gave."""
    sop_classes = sorted({_read(path, "an object", META_BYTES)[0].sop_class.decode("latin-1") for path in files})
    with associated(to, ae_title, timeout_s, sop_classes) as association:
        if unwanted := [uid.UID(each).name for each in sop_classes if not accepts(association, each)]:
            raise SendError(f"it does not accept this kind of object: {', '.join(unwanted)}", retry=False)
        on_connected()
        association.dimse.receive_primitive = partial(_take_answers, association)  # type: ignore[method-assign]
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
            raise SendError("it did not answer the C-ECHO", retry=True)


def _store(association: Association, path: Path, number: int, what: str) -> int:
    meta, data = _read(path, what)
    contexts = {str(each.abstract_syntax).encode(): each.context_id or 0 for each in association.accepted_contexts}
    fields: dict[Field, int | bytes] = {Field.KIND: STORE_REQUEST, Field.ID: number, Field.PRIORITY: LOW_PRIORITY}
    fields |= {Field.SOP_CLASS: meta.sop_class, Field.SOP_INSTANCE: meta.sop_instance}
    wire_of(association).send(message(contexts[meta.sop_class], fields, data, association.acceptor.maximum_length))
    answer: tuple[object, Any] = association.dimse.get_msg(block=True)
    answered, status = answer
    if answered != number:
        raise SendError(f"it broke off or stopped answering at {what}", retry=True)
    if status in (SUCCESS, *STORED_ANYWAY) or status >> 12 == 0xB:
        return status
    if status >> 8 == 0xA7 or status == RESOURCE_LIMITATION:
        raise SendError(f"it was out of resources at {what} (status 0x{status:04X})", retry=True)
    partly = ", and may hold those before it" if number > 1 else ""
    raise SendError(f"it refused {what} with status 0x{status:04X}{partly}", retry=False)


def _take_answers(association: Association, primitive: P_DATA) -> None:
    """Into the queue in which pynetdicom also tells of an association's end."""
    reader = Reader(wire_of(association), primitive)
    try:
        for command in reader.commands():
            for _ in reader.data() if command.has_data else ():
                pass
            answer: Any = command.number(Field.ANSWERED_ID), command.number(Field.STATUS)
            association.dimse.msg_queue.put(answer)
    except Broken as error:
        wire_of(association).drop(str(error))


def _read(path: Path, what: str, size: int = -1) -> tuple[FileMeta, memoryview]:
    try:
        with path.open("rb", buffering=0) as file:
            meta, data = split_file(file.read(size))
        if meta.transfer_syntax != uid.ImplicitVRLittleEndian.encode():
            raise ValueError("not in the syntax that is offered")
    except (OSError, ValueError):
        raise SendError(f"{what} cannot be read from the node's data folder; recompute the job", retry=False) from None
    return meta, data
