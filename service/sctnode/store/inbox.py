"""Writing received objects so that they survive a power cut."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path

from sctnode.data_dir import RECEIVED
from sctnode.dicom.folders import sync

IN_MEMORY_BYTES = 2_200_000  # a slice of 1024 x 1024 pixels. Larger objects go to the disk as they come.

Part = bytes | memoryview


@dataclass
class Draft:
    """A file on its way to the disk. It is removed again unless it is `kept`."""

    name: str
    path: Path
    sha256: str
    content: bytes | None  # of a small one. A large one can be read from `path` at once.
    writing: Future[None] | None
    kept: bool = False

    def make_durable(self) -> None:
        if self.writing:
            self.writing.result()
        sync(self.path.parent)


class Inbox:
    """Writes the files of one association."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir, self._writer = data_dir, ThreadPoolExecutor(1, "inbox")
        self._durable_folder: Path | None = None

    @contextmanager
    def receiving(self, parts: Iterable[Part], day: date) -> Iterator[Draft]:
        """Write an object, which the caller can parse meanwhile.

        A torn file does no harm, since no row names it yet.
        """
        # A UID is the sender's text, so it never becomes part of a path.
        name = f"{RECEIVED}/{day.isoformat()}/{uuid.uuid4().hex}.dcm"
        path, rest, draft, writing = self._data_dir / name, iter(parts), None, None
        self._make(path.parent)
        try:
            start = _start_of(rest)
            if len(start) <= IN_MEMORY_BYTES:
                writing = self._writer.submit(_write, path, [start])
                draft = Draft(name, path, hashlib.sha256(start).hexdigest(), start, writing)
            else:
                digest = hashlib.sha256()
                _write(path, _shown_to(digest.update, chain([start], rest)))
                draft = Draft(name, path, digest.hexdigest(), None, None)
            yield draft
        finally:
            if not (draft and draft.kept):
                wait([writing] if writing else [])
                path.unlink(missing_ok=True)

    def close(self) -> None:
        self._writer.shutdown()

    def _make(self, folder: Path) -> None:
        if folder != self._durable_folder or not folder.is_dir():
            folder.mkdir(exist_ok=True)
            sync(folder.parent)
            self._durable_folder = folder


def _write(path: Path, parts: Iterable[Part]) -> None:
    """Write in as few system calls as possible, since after each the thread waits for the GIL."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        for part in parts:
            rest = memoryview(part)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _shown_to(look: Callable[[Part], None], parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        look(part)
        yield part


def _start_of(parts: Iterator[Part]) -> bytes:
    """Join the first parts, up to just past the limit of what is kept in memory."""
    taken, size = [], 0
    for part in parts:
        taken.append(part)
        if (size := size + len(part)) > IN_MEMORY_BYTES:
            break
    return b"".join(taken)
