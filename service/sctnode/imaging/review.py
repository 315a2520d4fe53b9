"""What a physicist looks through before approving a series, kept so that any one slice is quick to read."""

import json
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from sctnode.errors import SctnodeError
from sctnode.imaging.compressed_volume import LazyVolume, compress_slice, decompress_slice
from sctnode.imaging.contours import Slab, Structure
from sctnode.imaging.volume import Box, Grid

LAYERS = "cbct", "synthetic", "planning", "disagreement", "field_of_view"
MAPS = "change", "correction"
SHIFTS = "shift_z", "shift_y", "shift_x"
_INDEX, _IMAGES, _POINTS, _SHIFT, _PENDING = "review.json", "images.zst", "points.npy", "shift.npz", ".pending"
_LONGEST_PENDING_S = 60  # after that, its writer is taken to have died

Layer = TypeVar("Layer", bound=Iterable[NDArray])  # a volume, or its slices one by one


@dataclass(frozen=True, eq=False)
class CalibrationMaps:
    """What the calibration found and did, in HU, on coarse voxels that together fill `box` of the review's grid."""

    box: Box
    change: NDArray  # today less the deformed planning CT where a change was found, and zero elsewhere
    correction: NDArray  # added to the CBCT, beyond one scale and offset for the whole scan

    def slice_of(self, name: str, shape: tuple[int, ...], axis: int, index: int) -> NDArray[np.int16]:
        """Interpolate one of the MAPS on a slice of the review's grid, which has that shape. It is zero off the box."""
        return _slice_of(getattr(self, name), self.box, shape, axis, index)


def _slice_of(coarse: NDArray, box: Box, shape: tuple[int, ...], axis: int, index: int) -> NDArray[np.int16]:
    weights = list(map(_interpolation, shape, box, coarse.shape))
    plane = np.tensordot(weights.pop(axis)[index], coarse, (0, axis))
    return np.rint(weights[0] @ plane @ weights[1].T).astype(np.int16)


def _interpolation(size: int, side: slice, coarse_size: int) -> NDArray[np.float32]:
    """The weight of each coarse voxel, for each of the `size` fine ones along an axis."""
    at = ((np.arange(size) - side.start + 0.5) * coarse_size / (side.stop - side.start) - 0.5)[:, None]
    weights = (1 - np.abs(at.clip(0, coarse_size - 1) - np.arange(coarse_size))).clip(0)
    return (weights * (at > -0.5) * (at < coarse_size - 0.5)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TodaysOutline:
    structure: Structure  # with the planned one's number
    doubtful: bool


@dataclass(frozen=True, eq=False)
class Review(Generic[Layer]):
    """Volumes on one upright grid: z runs to the head, y to the back and x to the patient's left.

    The field of view is a mask, and the other layers hold 16-bit integers.
    """

    grid: Grid
    cbct: Layer  # aligned, in its own grey scale
    synthetic: Layer
    planning: Layer
    disagreement: Layer  # of the model's planes, in HU
    field_of_view: Layer
    cbct_air: float
    cbct_water: float
    structures: tuple[Structure, ...]  # as planned
    # A review of method 1 has none of the following.
    maps: CalibrationMaps | None = None
    todays: tuple[TodaysOutline, ...] = ()  # of the structures that follow the anatomy
    # The SHIFTS of today's tissue since planning, in tenths of a mm, on coarse voxels that fill the grid.
    shift: NDArray[np.int16] | None = None
    on_planning_ct: Box | None = None  # None: all of the grid

    @property
    def planning_box(self) -> Box:
        """What the planning CT covers. Beyond it lies only the CBCT, and both CTs are air."""
        return self.on_planning_ct or tuple(slice(0, size) for size in self.grid.shape)

    def shift_on_slice(self, axis: int, index: int) -> list[NDArray[np.int16]]:
        whole = tuple(slice(0, size) for size in self.grid.shape)
        return (
            [] if self.shift is None else [_slice_of(each, whole, self.grid.shape, axis, index) for each in self.shift]
        )

    def save(self, folder: Path) -> None:
        """The index comes last, so a folder that has one is whole, unless the power has failed."""
        drawn = *self.structures, *(each.structure for each in self.todays)
        polygons = [polygon for each in drawn for slab in each.slabs for polygon in slab.polygons]
        index: dict[str, object] = {
            "shape": [int(size) for size in self.grid.shape],
            "planning_box": _ends(self.planning_box),
            "index_to_patient": self.grid.index_to_patient.tolist(),
            "cbct_levels": [self.cbct_air, self.cbct_water],
            "structures": list(map(_entry, self.structures)),
            "todays": [_entry(each.structure) | {"doubtful": each.doubtful} for each in self.todays],
            "has_shift": self.shift is not None,
        }
        with _writing():
            folder.mkdir(parents=True, exist_ok=True)
            index["frames"] = self._save_images(folder / _IMAGES)
            np.save(folder / _POINTS, np.concatenate([np.empty((0, 3)), *polygons], dtype=np.float32))
            if self.maps:
                index["maps_box"] = _ends(self.maps.box)
                for name in MAPS:
                    np.save(folder / f"{name}.npy", getattr(self.maps, name))
            if self.shift is not None:
                np.savez_compressed(folder / _SHIFT, shift=self.shift)
            (folder / _INDEX).write_text(json.dumps(index))

    def _save_images(self, path: Path) -> list[int]:
        """Write a frame for each layer of each slice, and return where each starts and the last one ends."""
        offsets = [0]
        with path.open("wb") as file:
            for slices in zip(*(getattr(self, layer) for layer in LAYERS), strict=True):
                images = {layer: image.astype(np.int16) for layer, image in zip(LAYERS, slices, strict=True)}
                images["planning"] -= images["synthetic"]  # they are the same in all but the patient
                for image in images.values():
                    offsets.append(offsets[-1] + file.write(compress_slice(image)))
        return offsets


def announce_review(folder: Path) -> None:
    """Say that a review is about to be saved there, so that `open_review` waits for it."""
    with _writing():
        folder.mkdir(exist_ok=True)
        (folder / _PENDING).touch()


def end_announcement(folder: Path) -> None:
    (folder / _PENDING).unlink(missing_ok=True)


def _is_announced(folder: Path) -> bool:
    with suppress(OSError):
        return abs(time.time() - (folder / _PENDING).stat().st_mtime) < _LONGEST_PENDING_S
    return False


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SctnodeError(f"The review images cannot be written: {error.strerror}. Free some space.") from None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error):
        raise SctnodeError("The review images of this job are missing or damaged. Compute it again.") from None


def _layers(folder: Path, index: dict[str, Any]) -> dict[str, Any]:
    if "frames" not in index:  # as release 0.1.0 stored them
        return {layer: np.load(folder / f"{layer}.npy", mmap_mode="r") for layer in LAYERS}
    shape, offsets = tuple(index["shape"]), index["frames"]
    if (folder / _IMAGES).stat().st_size != offsets[-1]:
        raise EOFError

    def read(layer: str, at: int) -> NDArray[np.int16]:
        frame = at * len(LAYERS) + LAYERS.index(layer)
        with _reading(), (folder / _IMAGES).open("rb") as file:
            file.seek(offsets[frame])
            image = decompress_slice(file.read(offsets[frame + 1] - offsets[frame]), shape[1:])
        return image + layers["synthetic"][at] if layer == "planning" else image

    layers = {
        each: LazyVolume(shape, bool if each == "field_of_view" else np.int16, partial(read, each)) for each in LAYERS
    }
    return layers


def open_review(folder: Path) -> Review[NDArray]:
    """The volumes are read when they are used: a single axial slice alone, and for anything else the whole layer."""
    while _is_announced(folder):
        time.sleep(0.05)
    with _reading():
        index = json.loads((folder / _INDEX).read_bytes())
        layers = _layers(folder, index)
        points, maps, shift = np.load(folder / _POINTS).astype(float), None, None
        if index.get("has_shift"):
            with np.load(folder / _SHIFT) as archive:
                shift = archive["shift"]
        if "maps_box" in index:
            maps = CalibrationMaps(_box(index["maps_box"]), *(np.load(folder / f"{name}.npy") for name in MAPS))
    entries = [*index["structures"], *index.get("todays", ())]
    sizes = [size for entry in entries for slab in entry["slabs"] for size in slab["sizes"]]
    polygons = iter(np.split(points, np.cumsum(sizes, dtype=int)))

    def structure(entry: dict[str, Any]) -> Structure:
        slabs = tuple(Slab(tuple(next(polygons) for _ in slab["sizes"]), *slab["reach_mm"]) for slab in entry["slabs"])
        number, name, kind = entry["identity"]
        return Structure(number, name, kind, tuple(entry["colour"]), np.array(entry["normal"]), slabs)

    air, water = index["cbct_levels"]
    grid = Grid(layers["planning"].shape, np.array(index["index_to_patient"]))
    structures = tuple(map(structure, index["structures"]))
    todays = tuple(TodaysOutline(structure(entry), entry["doubtful"]) for entry in index.get("todays", ()))
    return Review(
        grid,
        **layers,
        cbct_air=air,
        cbct_water=water,
        structures=structures,
        maps=maps,
        todays=todays,
        shift=shift,
        on_planning_ct=_box(index.get("planning_box", [])) or None,
    )


def _ends(box: Box) -> list[list[int]]:
    return [[int(side.start), int(side.stop)] for side in box]


def _box(ends: list[list[int]]) -> Box:
    return tuple(slice(*each) for each in ends)


def _entry(structure: Structure) -> dict[str, object]:
    return {
        "identity": [structure.number, structure.name, structure.kind],
        "colour": structure.colour,
        "normal": structure.normal.tolist(),
        "slabs": [{"sizes": list(map(len, s.polygons)), "reach_mm": [s.below_mm, s.above_mm]} for s in structure.slabs],
    }
