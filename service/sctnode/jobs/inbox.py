"""Writing received objects so that they survive a power cut."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from sctnode.dicom.folders import sync
from sctnode.jobs.files import RECEIVED


@dataclass
class Draft:
    """A file that is written, and on its way to the disk. It is removed again unless it is `kept`."""

    name: str
    path: Path
    sha256: str
    syncs: list[Future[None]]
    kept: bool = False

    def wait_until_durable(self) -> None:
        for each in self.syncs:
            each.result()


class Inbox:
    """For one association."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir, self._syncing = data_dir, ThreadPoolExecutor(2, "sync")
        self._durable_folder: Path | None = None

    @contextmanager
    def receiving(self, parts: Iterable[bytes | memoryview], day: date) -> Iterator[Draft]:
        """The caller can read the file while it is synced. A torn one does no harm, since no row names it yet."""
        # A UID is the sender's text, so it never becomes part of a path.
        name = f"{RECEIVED}/{day.isoformat()}/{uuid.uuid4().hex}.dcm"
        path, digest, draft = self._data_dir / name, hashlib.sha256(), None
        self._make(path.parent)
        try:
            with path.open("xb") as file, ExitStack() as stack:
                for part in parts:
                    file.write(part)
                    digest.update(part)
                file.flush()
                folder = os.open(path.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                syncs = [self._syncing.submit(os.fsync, each) for each in (file.fileno(), folder)]
                stack.callback(wait, syncs)
                draft = Draft(name, path, digest.hexdigest(), syncs)
                yield draft
        finally:
            if not (draft and draft.kept):
                path.unlink(missing_ok=True)

    def close(self) -> None:
        self._syncing.shutdown()

    def _make(self, folder: Path) -> None:
        if folder != self._durable_folder or not folder.is_dir():
            folder.mkdir(exist_ok=True)
            sync(folder.parent)
            self._durable_folder = folder
