"""C-STORE requests and responses as bytes (DICOM PS3.7 and PS3.8).

pynetdicom negotiates, and carries every other service. Its datasets and queues cost several milliseconds a slice.
"""

import struct
from collections import deque
from collections.abc import Iterator, Mapping
from enum import IntEnum

from pynetdicom.pdu_primitives import P_DATA

from sctnode.network.transport import MAX_PDU_BYTES, Wire

STORE_REQUEST, STORE_RESPONSE = 0x0001, 0x8001
SUCCESS = 0x0000
NO_DATA = 0x0101
DATA_PDU, COMMAND_BIT, LAST_BIT = 4, 1, 2
MAX_COMMAND_BYTES = 8192


class Field(IntEnum):
    """The elements of a command, in group 0000."""

    LENGTH = 0x0000
    SOP_CLASS = 0x0002
    KIND = 0x0100
    ID = 0x0110
    ANSWERED_ID = 0x0120
    PRIORITY = 0x0700
    DATA_TYPE = 0x0800
    STATUS = 0x0900
    COMMENT = 0x0902
    SOP_INSTANCE = 0x1000


class Broken(Exception):
    """The association cannot go on. The message says what the peer did."""


class Command:
    def __init__(self, context_id: int, encoded: bytes) -> None:
        self.context_id, self.encoded = context_id, encoded
        self._fields, at = {}, 0
        while at + 8 <= len(encoded):
            element, length = struct.unpack_from("<2xHL", encoded, at)
            self._fields[element], at = encoded[at + 8 : at + 8 + length], at + 8 + length

    def number(self, field: Field) -> int:
        if len(self._fields.get(field, b"")) < 2:
            raise Broken(f"it sent a command without element (0000,{field:04X})")
        return int.from_bytes(self._fields[field][:2], "little")

    def uid(self, field: Field) -> bytes:
        return self._fields.get(field, b"").rstrip(b"\0 ")

    @property
    def has_data(self) -> bool:
        return self.number(Field.DATA_TYPE) != NO_DATA


class Reader:
    """Reads the messages that start in one PDU, taking the rest of them straight from the socket."""

    def __init__(self, wire: Wire, first: P_DATA) -> None:
        self._wire = wire
        self._values = deque((each, memoryview(value)) for each, value in first.presentation_data_value_list)

    def commands(self) -> Iterator[Command]:
        """Read a command's `data`, if it has any, before taking the next."""
        while self._values:
            context_id, encoded = self._values[0][0], b""
            for part in self._parts(COMMAND_BIT):
                encoded += part
                if len(encoded) > MAX_COMMAND_BYTES:
                    raise Broken(f"it sent a command of over {MAX_COMMAND_BYTES:,} bytes")
            yield Command(context_id, encoded)

    def data(self) -> Iterator[memoryview]:
        return self._parts(0)

    def _parts(self, kind: int) -> Iterator[memoryview]:
        while True:
            while not self._values:
                self._read_pdu()
            _, value = self._values.popleft()
            if not value or value[0] & COMMAND_BIT != kind:
                raise Broken("it sent the parts of a message out of order")
            yield value[1:]
            if value[0] & LAST_BIT:
                return

    def _read_pdu(self) -> None:
        kind, length = struct.unpack(">BxL", self._read(6))
        if kind != DATA_PDU:
            raise Broken("it broke off inside a message")
        rest = memoryview(self._read(length))
        while rest:
            length = int.from_bytes(rest[:4])
            if not 2 <= length <= len(rest) - 4:
                raise Broken("it sent a malformed PDU")
            self._values.append((rest[4], rest[5 : 4 + length]))
            rest = rest[4 + length :]

    def _read(self, count: int) -> bytearray:
        try:
            content = self._wire.recv(count)
        except OSError:
            raise Broken("it stalled or broke off inside a message") from None
        if len(content) < count:
            raise Broken("it broke off inside a message")
        return content


def message(
    context_id: int, fields: Mapping[Field, int | bytes], data: memoryview | None, max_pdu: int | None
) -> bytes:
    """The PDUs of one message, for a peer that takes that many bytes in each. Zero stands for any number."""
    body = b"".join(_element(*each) for each in sorted({**fields, Field.DATA_TYPE: 1 if data else NO_DATA}.items()))
    command = memoryview(_element(Field.LENGTH, struct.pack("<L", len(body))) + body)
    size, pieces = max(min(max_pdu or MAX_PDU_BYTES, MAX_PDU_BYTES) - 6, 2) & ~1, list[bytes | memoryview]()
    for kind, content in ((COMMAND_BIT, command), (0, data or b"")):
        for start in range(0, len(content), size):
            part, control = content[start : start + size], kind | LAST_BIT * (start + size >= len(content))
            pieces += struct.pack(">BxLLBB", DATA_PDU, len(part) + 6, len(part) + 2, context_id, control), part
    return b"".join(pieces)


def as_primitive(command: Command, data: bytes | None) -> P_DATA:
    """A whole message, for pynetdicom to serve."""
    primitive = P_DATA()
    values = primitive.presentation_data_value_list
    values.append((command.context_id, bytes([COMMAND_BIT | LAST_BIT]) + command.encoded))
    if data is not None:
        values.append((command.context_id, bytes([LAST_BIT]) + data))
    return primitive


def _element(field: Field, value: int | bytes) -> bytes:
    encoded = struct.pack("<H", value) if isinstance(value, int) else value
    padding = (b" " if field is Field.COMMENT else b"\0") * (len(encoded) % 2)
    return struct.pack("<2xHL", field, len(encoded) + len(padding)) + encoded + padding
