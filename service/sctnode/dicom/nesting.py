"""Limits on the build of a DICOM file, checked before pydicom reads it.

pydicom spends a kilobyte on an item of eight bytes, recurses once for each level, and inflates without bound. This walk
only counts. It follows pydicom in what it forgives, and leaves damage for pydicom to find.
"""

import zlib
from dataclasses import dataclass
from io import SEEK_END, BytesIO
from struct import Struct
from typing import BinaryIO

from pydicom.datadict import DicomDictionary
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from sctnode.errors import Refused
from sctnode.reasons import ReasonCode

MAX_DEPTH = 32
MAX_ITEMS = 250_000
MAX_ELEMENTS = 1_000_000
MAX_INFLATED_BYTES = 1000 * 10**6

UNDEFINED, END = 0xFFFFFFFF, 2**63
TRANSFER_SYNTAX, PIXEL_DATA = 0x00020010, 0x7FE00010
ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
SEQUENCES = frozenset(tag for tag, entry in DicomDictionary.items() if entry[0] == "SQ")
LONG_VRS = frozenset(vr.value.encode() for vr in EXPLICIT_VR_LENGTH_32)
LITTLE, BIG = ((Struct(f"{order}HHL"), Struct(f"{order}6xHL")) for order in "<>")


def check_nesting(file: BinaryIO, start: int, what: str, stop_at: int | None = None) -> None:
    """Raise Refused past a limit. `start` is where the elements begin, and `stop_at` a tag that ends the reading."""
    walk = _Walk(file, what, start, stop_at, file.seek(0, SEEK_END))
    syntax = walk.meta()
    walk.file.seek(walk.at)
    if syntax == DeflatedExplicitVRLittleEndian:
        inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), MAX_INFLATED_BYTES + 1)
        if len(inflated) > MAX_INFLATED_BYTES:
            raise Refused(f"{what} inflates to over {MAX_INFLATED_BYTES // 10**6} MB.", ReasonCode.OVER_A_LIMIT)
        walk.file, walk.at, walk.longest = BytesIO(inflated), 0, len(inflated)
    elif syntax == ExplicitVRBigEndian or (not syntax and file.read(2) == b"\x00\x08"):
        walk.formats = BIG
    walk.dataset(END, implicit=False, depth=0)


@dataclass
class _Walk:
    file: BinaryIO
    what: str
    at: int
    stop_at: int | None
    longest: int  # that a value can be
    formats: tuple[Struct, Struct] = LITTLE
    elements: int = 0
    items: int = 0

    def meta(self) -> str:
        """Pass over the file's meta information, and return its transfer syntax."""
        syntax = b""
        while self._peek(2) == b"\x02\x00" and (element := self._element(implicit=False)):
            if element[0] == TRANSFER_SYNTAX:
                syntax = self._peek(min(element[2], 64))
            self._value(*element, implicit=False, depth=0)
        return syntax.rstrip(b"\0 ").decode("latin-1")

    def dataset(self, end: int, *, implicit: bool, depth: int) -> None:
        vr = self._peek(6)[4:]
        implicit = implicit or not (vr.isalpha() and vr.isupper())
        while self.at < end and (element := self._element(implicit=implicit)):
            if element[0] == ITEM_END or (element[0] == self.stop_at and not depth):
                return
            self._value(*element, implicit=implicit, depth=depth)

    def _value(self, tag: int, vr: bytes | None, length: int, *, implicit: bool, depth: int) -> None:
        untyped = vr is None or vr == b"UN"
        if tag == PIXEL_DATA and not depth:
            self.longest = END  # nothing after the pixels is ever read
        if length != UNDEFINED:
            end, longest = self.at + length, self.longest
            if length > longest:  # pydicom would reserve that much memory
                raise ValueError("a value is longer than its file")
            if vr == b"SQ" or (untyped and tag in SEQUENCES):
                self.longest = END  # damage in here does no harm unless the sequence is used
                self._sequence(end, implicit=implicit, depth=depth + 1)
            self.at, self.longest = end, longest
        elif vr in (b"SQ", b"UN") or (untyped and (tag in SEQUENCES or tag not in DicomDictionary)):
            self._sequence(END, implicit=implicit, depth=depth + 1)
        else:  # the fragments of compressed pixels
            while (fragment := self._element(implicit=True)) and fragment[0] == ITEM:
                self.at += fragment[2]

    def _sequence(self, end: int, *, implicit: bool, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Refused(f"{self.what} has sequences nested over {MAX_DEPTH} deep.", ReasonCode.OVER_A_LIMIT)
        while self.at < end and (item := self._element(implicit=True)) and item[0] != SEQUENCE_END:
            self.items += 1
            if self.items > MAX_ITEMS:
                raise Refused(f"{self.what} has over {MAX_ITEMS:,} sequence items.", ReasonCode.OVER_A_LIMIT)
            self.dataset(end if item[2] == UNDEFINED else min(self.at + item[2], end), implicit=implicit, depth=depth)

    def _element(self, *, implicit: bool) -> tuple[int, bytes | None, int] | None:
        """The next tag, VR and length, or None at the end of the file."""
        self.file.seek(self.at)
        head = self.file.read(12)
        if len(head) < 8:
            return None
        self.elements += 1
        if self.elements > MAX_ELEMENTS:
            raise Refused(f"{self.what} has over {MAX_ELEMENTS:,} elements.", ReasonCode.OVER_A_LIMIT)
        group, number, length = self.formats[0].unpack_from(head)
        vr = None if implicit or not b"AA" <= head[4:6] <= b"ZZ" else head[4:6]
        self.at += 12 if vr in LONG_VRS else 8
        if vr is not None:
            length = self.formats[1].unpack(head.ljust(12))[vr in LONG_VRS]
        return group << 16 | number, vr, length

    def _peek(self, count: int) -> bytes:
        self.file.seek(self.at)
        return self.file.read(count)
