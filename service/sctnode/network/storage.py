"""Serving one association's C-STOREs, in the thread that reads its socket. An object is passed on as it comes."""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Protocol

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_RELEASE_RQ
from pynetdicom.pdu_primitives import P_DATA

from sctnode.config import Config, Source
from sctnode.errors import DiskFull, Refused, SctnodeError
from sctnode.network.file_meta import FileMeta
from sctnode.network.messages import (
    STORE_REQUEST,
    STORE_RESPONSE,
    SUCCESS,
    Broken,
    Command,
    Field,
    Reader,
    as_primitive,
    message,
)
from sctnode.network.negotiation import is_storage
from sctnode.network.transport import wire_of

log = logging.getLogger(__name__)

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
MAX_OTHER_BYTES = 4 * 10**6  # a Storage Commitment request of this size lists 30,000 objects
SEE_THE_LOG = "Not stored: see the node's log, then send it again"


class Receiver(Protocol):
    """Takes what one association brings."""

    def store(self, parts: Iterable[bytes | memoryview]) -> None:
        """Return only once this DICOM file is durable. Raise Refused if sending it again would not help."""

    def keeps(self, sop_class_uid: str, sop_instance_uid: str) -> bool:
        """Whether this object is on disk as it was received, on any association."""

    def release(self) -> None:
        """The sender has said that it is done. Not called when the association breaks."""

    def close(self) -> None:
        """The association has ended, in whatever way."""


class Storage:
    def __init__(self, association: Association, config: Config, source: Source, receiver: Receiver) -> None:
        self._association, self._wire, self._dicom = association, wire_of(association), config.dicom
        self._source, self._receiver = source.ae_title, receiver
        self._serve_other = association.dimse.receive_primitive
        association.dimse.receive_primitive = self._receive  # type: ignore[method-assign]
        association.bind(evt.EVT_PDU_RECV, self._on_pdu)

    def _receive(self, primitive: P_DATA) -> None:
        # The association's other thread would take a long transfer for silence.
        self._association._reactor_checkpoint.clear()
        reader = Reader(self._wire, primitive)
        try:
            for command in reader.commands():
                data = reader.data() if command.has_data else iter(())
                if command.number(Field.KIND) == STORE_REQUEST:
                    self._answer(command, data)
                else:
                    content = b"".join(_at_most(MAX_OTHER_BYTES, data)) if command.has_data else None
                    self._serve_other(as_primitive(command, content))
        except (Broken, Refused) as error:
            self._wire.drop(f"{self._source!r}: {error}")
        except Exception as error:  # noqa: BLE001 (pynetdicom raises several types for a command that it cannot read)
            self._wire.drop(f"{self._source!r}: it sent a command that cannot be read ({type(error).__name__})")
        finally:
            self._association.dul._idle_timer.restart()
            self._association._reactor_checkpoint.set()

    def _answer(self, request: Command, data: Iterator[memoryview]) -> None:
        context = self._association._accepted_cx.get(request.context_id)
        if context is None or not is_storage(context.abstract_syntax):
            raise Broken("it sent a C-STORE in a context that was not accepted for storage")
        meta = FileMeta(
            request.uid(Field.SOP_CLASS), request.uid(Field.SOP_INSTANCE), context.transfer_syntax[0].encode()
        )
        fields: dict[Field, int | bytes] = {Field.KIND: STORE_RESPONSE, Field.ANSWERED_ID: request.number(Field.ID)}
        fields |= {Field.SOP_CLASS: meta.sop_class, Field.SOP_INSTANCE: meta.sop_instance}
        fields[Field.STATUS], comment = self._store(meta, data)
        if comment:
            fields[Field.COMMENT] = comment.encode("ascii", "replace").replace(b"\\", b"/")[:64]
            # A sender reads the answer only once it has sent all.
            deadline = time.monotonic() + self._dicom.timeout_s
            if any(time.monotonic() > deadline for _ in data):
                raise Broken("it went on sending an object that is not stored")
        self._wire.send(message(request.context_id, fields, None, self._association.requestor.maximum_length))

    def _store(self, meta: FileMeta, data: Iterator[memoryview]) -> tuple[int, str]:
        """Whatever keeps an object off the disk, the sender must keep its copy."""
        try:
            self._receiver.store(chain([meta.encoded()], _at_most(self._dicom.max_object_mb * 10**6, data)))
        except Broken:
            raise
        except Refused as error:
            log.warning("Refused an object from %r: %s", self._source, error)
            return CANNOT_UNDERSTAND, str(error)
        except (SctnodeError, OSError) as error:
            log.error("Could not store an object from %r: %s", self._source, error)
            return OUT_OF_RESOURCES, str(error) if isinstance(error, DiskFull) else SEE_THE_LOG
        except Exception:
            log.exception("Could not store an object from %r", self._source)
            return OUT_OF_RESOURCES, SEE_THE_LOG
        return SUCCESS, ""

    def _on_pdu(self, event: evt.Event) -> None:
        """Recorded before it is answered: a release is what shows that no slice is missing from the end."""
        if isinstance(event.pdu, A_RELEASE_RQ):
            try:
                self._receiver.release()
            except Exception as error:
                trace = not isinstance(error, SctnodeError)
                log.error("Could not record the end of a transfer from %r: %s", self._source, error, exc_info=trace)
                self._wire.hang_up()


def _at_most(limit_bytes: int, parts: Iterator[memoryview]) -> Iterator[memoryview]:
    size = 0
    for part in parts:
        size += len(part)
        if size > limit_bytes:
            raise Refused(f"It is over the limit of {limit_bytes // 10**6} MB.")
        yield part
