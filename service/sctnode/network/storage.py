"""The Storage SCP: serving one association's C-STOREs."""

import logging
from collections.abc import Iterable, Iterator
from typing import Protocol
from weakref import WeakSet

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.pdu_primitives import A_RELEASE

from sctnode.config import Config, Source
from sctnode.errors import DiskFull, Refused, SctnodeError
from sctnode.network.negotiation import is_storage
from sctnode.network.pynetdicom_patches import is_inside_message, limit_messages, socket_of
from sctnode.network.spooling import SpooledDataSet
from sctnode.network.transport import SUCCESS

log = logging.getLogger(__name__)

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
ERROR_COMMENT_LENGTH = 64  # its VR is LO
PREAMBLE = bytes(128) + b"DICM"
REQUIRED_IN_REQUEST = "MessageID", "AffectedSOPClassUID", "AffectedSOPInstanceUID"
SEE_THE_LOG = "Not stored: see the node's log, then send it again"


class Receiver(Protocol):
    """Stores the objects of one association."""

    def store(self, parts: Iterable[bytes | memoryview]) -> None:
        """Return only once this DICOM file is durable. Raise Refused if sending it again would not help."""

    def is_stored(self, sop_class_uid: str, sop_instance_uid: str) -> bool:
        """Whether this object is on disk as it was received, on any association."""

    def release(self) -> None:
        """Record that the sender has released the association. Not called after an abort."""

    def close(self) -> None:
        """Free what the association held. Called however it has ended."""


class StorageScp:
    def __init__(self, association: Association, config: Config, source: Source, receiver: Receiver) -> None:
        self._association, self._config, self._source, self._receiver = association, config, source.ae_title, receiver
        self._requested = self._answered = 0
        self._buffers: WeakSet[SpooledDataSet] = WeakSet()

    def start(self) -> None:
        limit_messages(self._association, self._new_buffer)
        self._association.bind(evt.EVT_DIMSE_RECV, self._on_message)
        self._association.bind(evt.EVT_C_STORE, self._on_store)
        self._association.bind(evt.EVT_ACSE_RECV, self._on_release)

    def close(self) -> None:
        if is_inside_message(self._association):
            log.warning("%r stalled or broke off inside a message", self._source)
        for buffer in list(self._buffers):
            buffer.close()
        self._receiver.close()

    def _new_buffer(self) -> SpooledDataSet:
        self._buffers.add(buffer := SpooledDataSet(self._config.data_dir, self._config.dicom.max_object_mb))
        return buffer

    def _on_message(self, event: evt.Event) -> None:
        """Count the C-STORE requests. pynetdicom would leave an incomplete one unanswered."""
        if isinstance(event.message, C_STORE_RQ):
            self._requested += 1
            if missing := [each for each in REQUIRED_IN_REQUEST if event.message.command_set.get(each) in (None, "")]:
                socket_of(self._association).drop(f"it sent a C-STORE without {' or '.join(missing)}")

    def _on_store(self, event: evt.Event) -> Dataset:
        answer = Dataset()
        answer.Status, comment = self._store(event)
        if comment:
            printable = comment.encode("ascii", "replace").decode().replace("\\", "/")
            answer.ErrorComment = printable[:ERROR_COMMENT_LENGTH]
        self._answered += 1
        return answer

    def _store(self, event: evt.Event) -> tuple[int, str]:
        """Return the status and its comment. Only an object that is on disk gets a success."""
        try:
            self._receiver.store(_file_parts(event))
        except Refused as error:
            log.warning("Refused an object from %r: %s", self._source, error)
            return CANNOT_UNDERSTAND, str(error)
        except (SctnodeError, OSError) as error:
            log.error("Could not store an object from %r: %s", self._source, error)
            return OUT_OF_RESOURCES, str(error) if isinstance(error, DiskFull) else SEE_THE_LOG
        except Exception:
            # pynetdicom would answer 0xC211, after which a sender does not try again.
            log.exception("Could not store an object from %r, because of an internal error", self._source)
            return OUT_OF_RESOURCES, SEE_THE_LOG
        return SUCCESS, ""

    def _on_release(self, event: evt.Event) -> None:
        """Record a release before it is answered: it is what shows that no slice is missing from the end."""
        if not isinstance(event.primitive, A_RELEASE):  # type: ignore[attr-defined]
            return
        if self._answered < self._requested or is_inside_message(self._association):
            log.warning("%r released its association before its last object was stored", self._source)
            socket_of(self._association).disconnect()
            return
        try:
            self._receiver.release()
        except Exception as error:
            is_internal = not isinstance(error, SctnodeError)
            log.error("Could not record the end of a transfer from %r: %s", self._source, error, exc_info=is_internal)
            socket_of(self._association).disconnect()


def _file_parts(event: evt.Event) -> Iterator[bytes]:
    """Yield the request's data set as a DICOM file."""
    data_set = event.request.DataSet  # type: ignore[union-attr]
    assert isinstance(data_set, SpooledDataSet)
    with data_set:
        if not is_storage(event.context.abstract_syntax):
            raise Refused("Its presentation context was not accepted for storage.")
        yield PREAMBLE + encode_file_meta(event.file_meta)
        yield from data_set.parts()
