"""Filling an output folder durably, with all of its files or none."""

import os
import shutil
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sctnode.errors import Refused, SctnodeError
from sctnode.reasons import ReasonCode

PARALLEL_SYNCS = 8  # a file system commits concurrent syncs together


def require_vacant(folder: Path) -> None:
    try:
        occupied = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    except OSError as error:
        raise _unwritable(error) from None
    if occupied:
        raise Refused(
            "The output folder is not empty, and nothing is ever overwritten. Give a new or empty folder.",
            ReasonCode.WRONG_PATH,
        )


def publish(folder: Path, contents: Iterable[tuple[str, bytes]]) -> tuple[Path, ...]:
    """Write the named files. A new folder appears in one step; one that exists is filled once all are on disk."""
    require_vacant(folder)
    existed = folder.exists()  # then it may be a mount point or a shell's working directory, and must stay
    staging = (folder if existed else folder.parent) / f".partial-{uuid.uuid4().hex}"
    try:
        created = [parent for parent in folder.parents if not parent.exists()]
        staging.mkdir(parents=True)
        names = _write(staging, contents)
        if existed:
            _move_files(staging, folder, names)
        else:
            staging.rename(folder)
        for changed in (folder, *(new.parent for new in (folder, *created) if not existed)):
            sync(changed)
    except OSError as error:
        raise _unwritable(error) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return tuple(folder / name for name in names)


def _write(folder: Path, contents: Iterable[tuple[str, bytes]]) -> list[str]:
    def write(path: Path, content: bytes) -> None:
        path.write_bytes(content)
        sync(path)

    with ThreadPoolExecutor(PARALLEL_SYNCS) as pool:
        writes = {name: pool.submit(write, folder / name, content) for name, content in contents}
    for pending in writes.values():
        pending.result()
    return list(writes)


def _move_files(source: Path, target: Path, names: list[str]) -> None:
    try:
        for name in names:
            (source / name).rename(target / name)
    except BaseException:
        for name in names:
            if not (source / name).exists():
                (target / name).unlink()
        raise


def sync(path: Path) -> None:
    """Make a file, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unwritable(error: OSError) -> SctnodeError:
    return SctnodeError(f"The output folder cannot be written: {error.strerror}. Free some space or give another.")
