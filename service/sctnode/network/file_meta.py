"""The start of a DICOM file, which an object gains when it is received and loses when it is sent."""

import struct
from dataclasses import dataclass

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID

PREAMBLE = bytes(128) + b"DICM"
VERSION = b"\x02\x00\x01\x00OB\x00\x00\x02\x00\x00\x00\x00\x01"
LENGTH_AT, VERSION_AT = len(PREAMBLE) + 8, len(PREAMBLE) + 12
SOP_CLASS, SOP_INSTANCE, TRANSFER_SYNTAX, IMPLEMENTATION = 0x02, 0x03, 0x10, 0x12


@dataclass(frozen=True)
class FileMeta:
    sop_class: bytes
    sop_instance: bytes
    transfer_syntax: bytes

    def encoded(self) -> bytes:
        uids = {SOP_CLASS: self.sop_class, SOP_INSTANCE: self.sop_instance, TRANSFER_SYNTAX: self.transfer_syntax}
        uids[IMPLEMENTATION] = PYNETDICOM_IMPLEMENTATION_UID.encode()
        body = VERSION + b"".join(_element(each, b"UI", uid + bytes(len(uid) % 2)) for each, uid in uids.items())
        return PREAMBLE + _element(0, b"UL", struct.pack("<L", len(body))) + body


def split_file(content: bytes) -> tuple[FileMeta, memoryview]:
    """For the files that this software writes. Raises ValueError for any other."""
    end = VERSION_AT + int.from_bytes(content[LENGTH_AT:VERSION_AT], "little")
    if not (content.startswith(PREAMBLE) and content.startswith(VERSION, VERSION_AT)):
        raise ValueError("not a DICOM file")
    values, at = {}, VERSION_AT + len(VERSION)
    while at + 8 <= min(end, len(content)):
        element, length = struct.unpack_from("<2xH2xH", content, at)
        values[element], at = content[at + 8 : at + 8 + length].rstrip(b"\0"), at + 8 + length
    if not {SOP_CLASS, SOP_INSTANCE, TRANSFER_SYNTAX} <= values.keys():
        raise ValueError("its meta information is incomplete")
    return FileMeta(values[SOP_CLASS], values[SOP_INSTANCE], values[TRANSFER_SYNTAX]), memoryview(content)[end:]


def _element(element: int, vr: bytes, value: bytes) -> bytes:
    return struct.pack("<HH2sH", 2, element, vr, len(value)) + value
