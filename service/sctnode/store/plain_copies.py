"""Stored files as ordinary DICOM files, for those that cannot read a compressed one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sctnode.compression import content_of, is_compressed
from sctnode.errors import SctnodeError


@contextmanager
def plain_copies(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """The files, with a temporary copy in place of each compressed one. The copies lie beside the first file."""
    with ExitStack() as stack:
        plain, folder = list(paths), None
        for at, path in enumerate(paths):
            try:
                content = content_of(path) if is_compressed(path) else None
            except (OSError, ValueError):  # the caller finds the damage, as it would in any file
                continue
            if content:
                try:
                    folder = folder or stack.enter_context(TemporaryDirectory("", ".plain-", path.parent, True))
                    plain[at] = Path(folder, path.name)
                    plain[at].write_bytes(content)
                except OSError as error:
                    raise NoRoom(f"its files cannot be decompressed in data_dir ({error.strerror})") from None
        yield plain


class NoRoom(SctnodeError):
    """The copies cannot be written."""
