"""What a physicist looks through before approving a series, kept so that any one slice is quick to read."""

import json
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from sctnode.errors import SctnodeError
from sctnode.imaging.contours import Slab, Structure
from sctnode.imaging.volume import Box, Grid

LAYERS = "cbct", "synthetic", "planning", "disagreement", "field_of_view"
MAPS = "change", "correction"
SHIFTS = "shift_z", "shift_y", "shift_x"
_INDEX, _POINTS, _SHIFT = "review.json", "points.npy", "shift.npz"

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
            "index_to_patient": self.grid.index_to_patient.tolist(),
            "cbct_levels": [self.cbct_air, self.cbct_water],
            "structures": list(map(_entry, self.structures)),
            "todays": [_entry(each.structure) | {"doubtful": each.doubtful} for each in self.todays],
            "has_shift": self.shift is not None,
        }
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor() as writers:
                list(writers.map(lambda layer: self._save_layer(layer, folder), LAYERS))
            np.save(folder / _POINTS, np.concatenate([np.empty((0, 3)), *polygons], dtype=np.float32))
            if self.maps:
                index["maps_box"] = [[int(side.start), int(side.stop)] for side in self.maps.box]
                for name in MAPS:
                    np.save(folder / f"{name}.npy", getattr(self.maps, name))
            if self.shift is not None:
                np.savez_compressed(folder / _SHIFT, shift=self.shift)
            (folder / _INDEX).write_text(json.dumps(index))
        except OSError as error:
            raise SctnodeError(f"The review images cannot be written: {error.strerror}. Free some space.") from None

    def _save_layer(self, layer: str, folder: Path) -> None:
        with (folder / f"{layer}.npy").open("wb") as file:
            for image in map(np.ascontiguousarray, getattr(self, layer)):
                if not file.tell():
                    header = np.lib.format.header_data_from_array_1_0(image) | {"shape": self.grid.shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(image.data)


def open_review(folder: Path) -> Review[NDArray]:
    """The volumes are mapped into memory, not read."""
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        layers = {layer: np.load(folder / f"{layer}.npy", mmap_mode="r") for layer in LAYERS}
        points, maps, shift = np.load(folder / _POINTS).astype(float), None, None
        if index.get("has_shift"):
            with np.load(folder / _SHIFT) as archive:
                shift = archive["shift"]
        if "maps_box" in index:
            box = tuple(slice(*ends) for ends in index["maps_box"])
            maps = CalibrationMaps(box, *(np.load(folder / f"{name}.npy") for name in MAPS))
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error):
        raise SctnodeError("The review images of this job are missing or damaged. Compute it again.") from None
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
        grid, **layers, cbct_air=air, cbct_water=water, structures=structures, maps=maps, todays=todays, shift=shift
    )


def _entry(structure: Structure) -> dict[str, object]:
    return {
        "identity": [structure.number, structure.name, structure.kind],
        "colour": structure.colour,
        "normal": structure.normal.tolist(),
        "slabs": [{"sizes": list(map(len, s.polygons)), "reach_mm": [s.below_mm, s.above_mm]} for s in structure.slabs],
    }
