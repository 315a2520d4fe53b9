"""Reading a conversion's inputs, some of which may have been read before it began."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sctnode.dicom.exports import CtSeries, DicomFile, open_instance
from sctnode.dicom.files import reading
from sctnode.dicom.pixels import pixel_layout, stored_frames
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.structures import StructureSet, read_structures
from sctnode.imaging.volume import Volume

Read = TypeVar("Read")


class Reader:
    """What is read with `ahead` is kept, and handed over once to a call for the same, unchanged files."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def instance(self, path: Path, *, ahead: bool = False) -> DicomFile | None:
        return self._read(partial(open_instance, path), "instance", [path], ahead)

    def decode_ahead(self, path: Path) -> None:
        """`instance`, with the pixels of an uncompressed image."""
        self._read(partial(_decoded, path), "instance", [path], ahead=True)

    def planning_ct(self, series: CtSeries, *, ahead: bool = False) -> Volume:
        return self._read(partial(read_planning_ct, series), "volume", (each.path for each in series.slices), ahead)

    def structures(self, path: Path, frame_uid: str, *, ahead: bool = False) -> StructureSet:
        return self._read(partial(read_structures, path, frame_uid), ("structures", frame_uid), [path], ahead)

    def forget(self) -> None:
        self._kept.clear()

    def _read(self, read: Callable[[], Read], kind: Hashable, paths: Iterable[Path], ahead: bool) -> Read:
        if not (ahead or self._kept):
            return read()
        with reading("A file"):
            key = kind, frozenset(map(_version_of, paths))
        result = self._kept.pop(key) if key in self._kept else read()
        if ahead:
            self._kept[key] = result
        return result


def _decoded(path: Path) -> DicomFile | None:
    image = open_instance(path)
    if not (image and image.header.planes) or image.dataset.file_meta.TransferSyntaxUID.is_compressed:
        return image
    with reading("An image"):
        pixel_layout(image.dataset, "image")
        return replace(image, frames=stored_frames(image.dataset, len(image.header.planes)))


def _version_of(path: Path) -> Hashable:
    status = path.stat()
    return path, status.st_ino, status.st_size, status.st_ctime_ns
