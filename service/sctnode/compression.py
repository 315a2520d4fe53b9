"""Stored files may be compressed in place, as one Zstandard frame. Readers get the original bytes either way."""

from io import SEEK_END, BytesIO
from pathlib import Path
from typing import BinaryIO

import zstandard

LARGEST_BYTES = 500 * 10**6  # a larger file is never compressed, so a frame that claims more is not ours
_LONGEST_HEADER = 18


def compressed(content: bytes) -> bytes:
    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


def is_compressed(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        return file.read(4) == zstandard.FRAME_HEADER


def open_content(path: Path | str, mode: str = "rb") -> BinaryIO:
    """Open a file to read its original bytes. Raises ValueError if it is compressed and damaged.

    pydicom passes the `mode`.
    """
    file = Path(path).open("rb")  # noqa: SIM115
    opening = file.peek(_LONGEST_HEADER)
    if not opening.startswith(zstandard.FRAME_HEADER):
        return file
    with file:
        try:
            if not 0 < zstandard.frame_content_size(opening) <= LARGEST_BYTES:
                raise ValueError("the compressed file states no usable size")
            return BytesIO(zstandard.decompress(file.read()))
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from None


def content_of(path: Path) -> bytes:
    with open_content(path) as file:
        return file.read()


def content_size(path: Path) -> int:
    with open_content(path) as file:
        return file.seek(0, SEEK_END)
