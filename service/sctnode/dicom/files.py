"""Finding DICOM files among others, and opening them."""

import os
import re
import struct
import traceback
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import BaseTag
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian, RTDoseStorage

from sctnode.compression import open_content
from sctnode.dicom.nesting import check_nesting
from sctnode.errors import Refused, SctnodeError
from sctnode.reasons import ReasonCode

MAX_FILES = 20_000
DEFERRED_BYTES = 4096
ROI_CONTOUR_SEQUENCE = 0x30060039
# Without a preamble, a file opens with an early element of the meta group or of group 0008, in either byte order.
BARE_OPENING = rb"\x02\x00[\x00-\x10]\x00|\x08\x00[\x00-\x16]\x00|\x00\x08\x00[\x00-\x16]"

MALFORMED = (ValueError, OverflowError, struct.error, zlib.error)
PARSERS = ("pydicom", "zipfile")

Paths = Path | str | Sequence[Path | str]


def list_files(paths: Paths, what: str) -> list[Path]:
    """The given files, and those below the given folders that are not hidden."""
    roots = [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
    with reading(f"The {what} folder"):
        if not all(root.exists() for root in roots):
            raise Refused(
                f"A file or folder given for the {what} does not exist. Check the path.", ReasonCode.WRONG_PATH
            )
        files = list(islice((file for root in roots for file in files_below(root)), MAX_FILES + 1))
        if len(files) > MAX_FILES:
            raise Refused(
                f"The {what} folder holds more than {MAX_FILES} files. Give the folder of one series.",
                ReasonCode.WRONG_PATH,
            )
        return sorted({file for file in files if file.is_file()})


def open_dataset(path: Path, what: str | None = None, *, contours: bool = False) -> Dataset | None:
    """Parse a file, leaving its pixels on disk until they are used. Return None if it is not DICOM.

    A structure set is read only as far as its contours, unless those are asked for.
    """
    what = what or f"The file {path.name}"
    with reading(what), open_content(path) as file:
        dataset = _parse(file, what, contours, DEFERRED_BYTES)
    if dataset is not None:  # the node may compress the file before its pixels are read
        dataset.filename, dataset.fileobj_type, dataset.timestamp = str(path), open_content, None
    if dataset is None and path.suffix.lower() == ".dcm":
        raise Refused(f"{what} is empty or is not DICOM. Export it again, or remove it.", ReasonCode.FILE_DAMAGED)
    return dataset


def dataset_in(content: bytes, what: str) -> Dataset | None:
    """`open_dataset` for a file that is in memory."""
    with reading(what):
        return _parse(BytesIO(content), what, contours=False, defer_size=None)


def _parse(file: BinaryIO, what: str, contours: bool, defer_size: int | None) -> Dataset | None:
    opening = file.read(132)
    if opening[128:] != b"DICM" and not re.match(BARE_OPENING, opening):
        return None
    check_nesting(file, 132 if opening[128:] == b"DICM" else 0, what, None if contours else ROI_CONTOUR_SEQUENCE)
    file.seek(0)
    dataset = read_partial(file, stop_when=None if contours else _at_contours, defer_size=defer_size, force=True)
    if not contours and dataset.get("SOPClassUID") == RTDoseStorage:
        # Oncentra's dose points are contours, and the dose's plan and pixels come after them.
        file.seek(0)
        return _parse(file, what, True, defer_size)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit_syntax = ExplicitVRLittleEndian if little else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else explicit_syntax
    if not isinstance(dataset.file_meta.TransferSyntaxUID, UID):
        raise ValueError("TransferSyntaxUID is not one UID")
    return dataset


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn a failure to parse a file into a refusal. Any other exception is a bug of ours, and passes through.

    Code in the block reports a malformed value as a ValueError, as the accessors in `attributes` do. The parser's
    own message is left out of the refusal, since it can quote the patient's data.
    """
    try:
        yield
    except (SctnodeError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise SctnodeError(f"{what} cannot be read: {error.strerror}.") from None
        if not isinstance(error, MALFORMED) and not _raised_by_a_parser(error):
            raise
        raise Refused(
            f"{what} is damaged and cannot be read ({type(error).__name__}). Export it again.", ReasonCode.FILE_DAMAGED
        ) from None


def _raised_by_a_parser(error: Exception) -> bool:
    """pydicom parses an element when it is first used, and then raises any of a dozen built-in types for damage."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.partition(".")[0] in PARSERS for module in modules)


def files_below(root: Path) -> Iterator[Path]:
    """The files at any depth that are not hidden, or `root` itself if it is no folder."""
    if not root.is_dir():
        yield root
        return
    for folder, folders, names in os.walk(root, onerror=_raise):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _raise(error: OSError) -> None:
    raise error


def _at_contours(tag: BaseTag, vr: str | None, length: int) -> bool:
    # A structure set's contours take seconds to parse, and its references come before them.
    return int(tag) == ROI_CONTOUR_SEQUENCE
