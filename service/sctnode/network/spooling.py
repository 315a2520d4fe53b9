"""Holding a data set while it arrives, so that a large one is never whole in memory."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from sctnode.errors import Refused
from sctnode.network.pynetdicom_patches import MAX_PDU_BYTES, MAX_REQUEST_BYTES


class SpooledDataSet(BytesIO):
    """pynetdicom's buffer for one message. Past the size of any request but a C-STORE, the rest goes to a file.

    The file has no name, so nothing is left of it after a crash. pynetdicom's own spooling leaves the file of a broken
    transfer in the system's temporary folder, and has no limit.
    """

    def __init__(self, folder: Path, limit_mb: int) -> None:
        super().__init__()
        self._folder, self._limit_mb, self._size = folder, limit_mb, 0
        self._rest: IO[bytes] | None = None
        self._failure: Refused | OSError | None = None

    def write(self, fragment: bytes) -> int:  # type: ignore[override]
        """A failure waits for `parts`, since a sender reads the answer only once it has sent all."""
        self._size += len(fragment)
        if self._size > self._limit_mb * 10**6:
            self._failure = Refused(f"It is over the limit of {self._limit_mb} MB.")
        if self._size <= MAX_REQUEST_BYTES:
            super().write(fragment)
        elif self._failure is None:
            try:
                self._rest = self._rest or TemporaryFile(dir=self._folder)  # noqa: SIM115 (closed with this buffer)
                self._rest.write(fragment)
                self._rest.flush()
            except OSError as error:
                self._failure = error
        return len(fragment)

    def parts(self) -> Iterator[bytes]:
        """Yield all that was written, or raise what kept some of it from being held."""
        if self._failure:
            raise self._failure
        yield self.getvalue()
        if self._rest:
            self._rest.seek(0)
            yield from iter(partial(self._rest.read, MAX_PDU_BYTES), b"")

    def close(self) -> None:
        super().close()
        if self._rest:
            with suppress(OSError):  # a write that failed is tried again, and nothing reads it now
                self._rest.close()
