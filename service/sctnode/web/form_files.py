"""Writing the files of an upload's form straight into its folders, as they come."""

from pathlib import Path
from typing import BinaryIO

from python_multipart.multipart import MultipartParser, parse_options_header

from sctnode.dicom.files import MAX_FILES
from sctnode.errors import Refused
from sctnode.workers.upload_conversion import INPUTS, stored_name

_BOTH = "Send files in the two fields `cbct` and `planning`, and no other field."


class FormFiles:
    """A parser that writes a multipart form's files to disk. Its methods raise ValueError for a malformed form."""

    def __init__(self, folder: Path, boundary: bytes) -> None:
        self._folder, self._header = folder, bytearray()
        self._fields: list[str] = []
        self._file: BinaryIO | None = None
        self._ended = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_end": self._open,
                "on_part_data": self._append,
                "on_part_end": self.close,
                "on_end": self._end,
            },
        )

    def write(self, chunk: bytes) -> None:
        self._parser.write(chunk)

    def require_whole(self) -> None:
        """Raise unless the form came to its end.

        A series that has lost its last slices has no gap, so nothing later would notice.
        """
        if not self._ended:
            raise ValueError("the form is cut short")
        if set(self._fields) != set(INPUTS):
            raise Refused(_BOTH)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _open(self) -> None:
        header, self._header = bytes(self._header), bytearray()
        if not header.lower().startswith(b"content-disposition"):
            return
        options = parse_options_header(header)[1]
        field, name = (options.get(key, b"").decode("latin-1") for key in (b"name", b"filename"))
        if field not in INPUTS or not name:
            raise Refused(_BOTH)
        self._fields.append(field)
        if len(self._fields) > MAX_FILES:
            raise Refused(f"An upload has at most {MAX_FILES:,} files.")
        self.close()
        self._file = (self._folder / field / stored_name(len(self._fields), name)).open("xb")

    def _append(self, data: bytes, start: int, end: int) -> None:
        if self._file is None:
            raise ValueError("a part has no name")
        self._file.write(data[start:end])

    def _end(self) -> None:
        self._ended = True
