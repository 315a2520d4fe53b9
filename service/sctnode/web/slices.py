"""A conversion's review data, cut into the slices and outlines that the browser draws.

Planes are numbered by the axis that they cut: 0 axial, 1 coronal, 2 sagittal. A slice keeps the other two in order.
"""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from sctnode.imaging.contours import Structure, borders
from sctnode.imaging.review import LAYERS, MAPS, SHIFTS, Review, open_review
from sctnode.imaging.volume import Grid
from sctnode.web.cbct_window import CbctWindow, cbct_window

REVIEWS_KEPT_OPEN = 4
MARGIN_MM = 12


@dataclass(frozen=True)
class StructureView:
    name: str
    colour: tuple[int, ...]
    is_target: bool
    deformed: bool  # it has today's contours too
    doubtful: bool


@dataclass(frozen=True)
class Layout:
    """Triples are [z, y, x], which point to the patient's head, back and left, however the patient lay."""

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    index_to_patient: list[list[float]]  # takes (x, y, z, 1) to DICOM patient coordinates
    start: tuple[int, ...]  # the voxel to look at first
    low: tuple[int, ...]  # the corners of what is worth showing
    high: tuple[int, ...]
    planning_low: tuple[int, ...]  # the corners of the planning CT; beyond them is only the CBCT
    planning_high: tuple[int, ...]
    layers: tuple[str, ...]
    cbct_air: float  # the CBCT keeps its own grey scale
    cbct_water: float
    cbct_window: CbctWindow
    structures: tuple[StructureView, ...]


@dataclass(frozen=True)
class Outline:
    structure: int  # its place in the layout's list
    points: list[float]  # x, y, x, y... of a closed line; (0, 0) is the outer corner of the slice's first pixel
    today: bool


class OpenReview:
    def __init__(self, folder: Path) -> None:
        self._review = open_review(folder)
        todays = {each.structure.number: each.structure for each in self._review.todays}
        planned = [each for each in self._review.structures if each.slabs]
        numbers = {each.number for each in planned}
        listed = planned + [each for number, each in todays.items() if number not in numbers]
        self._structures = [(place, False, each) for place, each in enumerate(planned)]
        self._structures += [(at, True, todays[each.number]) for at, each in enumerate(listed) if each.number in todays]
        self._drawing = threading.Lock()
        self._drawn: list[_StructureMask] = []
        self.layout = _layout(self._review, listed)

    def pixels(self, plane: int, index: int) -> bytes:
        """The layout's layers one after another, as little-endian int16."""
        review, at = self._review, (slice(None),) * plane + (index,)
        images = [getattr(review, layer)[at] for layer in LAYERS]
        if review.maps:  # outside the field of view, the synthetic CT has nothing of the calibration
            seen = review.field_of_view[at]
            images += [review.maps.slice_of(name, review.grid.shape, plane, index) * seen for name in MAPS]
        return np.stack(images + review.shift_on_slice(plane, index), dtype="<i2").tobytes()

    def outlines(self, plane: int, index: int) -> list[Outline]:
        with self._drawing:
            self._drawn = self._drawn or [_StructureMask(each, self._review.grid) for *_, each in self._structures]
        drawn = zip(self._structures, self._drawn, strict=True)
        return [Outline(place, line, today) for (place, today, _), mask in drawn for line in mask.lines(plane, index)]


class _StructureMask:
    """A structure's voxels, a bit each. Drawing costs nearly as much for one slice as for all."""

    def __init__(self, structure: Structure, grid: Grid) -> None:
        sides = zip(structure.box_on(grid), grid.shape, strict=True)
        self._box = tuple(slice(max(side.start, 0), min(side.stop, size)) for side, size in sides)
        is_empty = any(side.stop <= side.start for side in self._box)
        self._bits = None if is_empty else np.packbits(structure.mask(grid.cropped(self._box)), axis=2)

    def lines(self, plane: int, index: int) -> list[list[float]]:
        if self._bits is None or not self._box[plane].start <= index < self._box[plane].stop:
            return []
        at = index - self._box[plane].start
        bits = self._bits
        image = bits[:, :, at // 8] & (0x80 >> at % 8) if plane == 2 else np.unpackbits(bits.take(at, plane), axis=1)
        top, left = (side.start + 0.5 for axis, side in enumerate(self._box) if axis != plane)
        return [np.add(line, (left, top)).ravel().tolist() for line in borders(image > 0)]


class OpenReviews:
    def __init__(self) -> None:
        self.get = lru_cache(REVIEWS_KEPT_OPEN)(OpenReview)


def _layout(review: Review, structures: list[Structure]) -> Layout:
    grid, seen = review.grid, np.asarray(review.field_of_view)
    shape, margin = np.array(grid.shape), np.ceil(MARGIN_MM / np.array(grid.spacing_mm))
    tissue = review.cbct > (review.cbct_air + review.cbct_water) / 2
    on_planning_ct = review.planning_box
    tissue[on_planning_ct] = (review.synthetic[on_planning_ct] > -300) | (review.planning[on_planning_ct] > -300)
    tissue = (seen & tissue)[:, ::2, ::2]
    low, high = np.zeros(3), shape.astype(float)
    if tissue.any():
        spans = [np.flatnonzero(tissue.any(others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
        low, high = np.transpose(spans) * (1, 2, 2)
    start = (low + high) / 2
    for target in (each for each in structures if each.is_target):
        centre = np.array([(side.start + side.stop) / 2 for side in target.box_on(grid)])
        if (low <= centre).all() and (centre <= high).all():
            start = centre
            break
    doubts = {each.structure.number: each.doubtful for each in review.todays}
    return Layout(
        shape=grid.shape,
        spacing_mm=grid.spacing_mm,
        index_to_patient=grid.index_to_patient.tolist(),
        start=tuple(start.clip(0, shape - 1).astype(int).tolist()),
        low=tuple((low - margin).clip(0).astype(int).tolist()),
        high=tuple((high + 1 + margin).clip(0, shape).astype(int).tolist()),
        planning_low=tuple(int(side.start) for side in review.planning_box),
        planning_high=tuple(int(side.stop) for side in review.planning_box),
        layers=LAYERS + (MAPS if review.maps else ()) + (() if review.shift is None else SHIFTS),
        cbct_air=review.cbct_air,
        cbct_water=review.cbct_water,
        cbct_window=cbct_window(review),
        structures=tuple(
            StructureView(each.name, each.colour, each.is_target, each.number in doubts, doubts.get(each.number, False))
            for each in structures
        ),
    )
