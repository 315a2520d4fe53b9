"""Structures drawn as polygons on parallel planes, to and from voxels."""

import re
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import affine_transform

from sctnode.imaging.volume import Box, Floats, Grid, Mask, Matrix

Points = NDArray[np.float64]  # [count, (x, y, z)] in mm

_LINES_A_ROW = 4
_PARALLEL_SLICES = 0.1  # how far a plane may stray from a grid's own, over the structure's width
_TIE_BREAK = 1e-4  # in voxels: of two centres that lie exactly on opposite borders, one is inside


@dataclass(frozen=True, eq=False)
class Slab:
    """The closed polygons of one plane. They hold from `below_mm` under it to `above_mm` over it."""

    polygons: tuple[Points, ...]
    below_mm: float
    above_mm: float


@dataclass(frozen=True, eq=False)
class Structure:
    """An ROI as polygons on planes.

    A point is inside if an odd number of its plane's polygons surround it, which makes holes and islands.
    """

    number: int
    name: str
    kind: str  # as DICOM's RTROIInterpretedType: PTV, ORGAN, EXTERNAL and so on, or empty
    colour: tuple[int, ...]  # red, green and blue, from 0 to 255
    normal: NDArray[np.float64]
    slabs: tuple[Slab, ...]  # ascending along the normal; none for a point or an empty structure

    @property
    def is_target(self) -> bool:
        """Whether it is a target volume.

        Many systems leave the type out, or call everything an organ; then the name tells.
        """
        named = re.match(r"(i?[gc]|[ip])tv", self.name, re.IGNORECASE) and self.kind not in ("AVOIDANCE", "CONTROL")
        return self.kind in ("PTV", "CTV", "GTV", "ITV") or bool(named)

    @property
    def is_body(self) -> bool:
        return self.kind == "EXTERNAL" or self.name.casefold() in ("body", "external", "patient", "outer contour")

    @property
    def volume_cc(self) -> float:
        """The volume of the whole structure, whatever a grid may hold of it."""
        if not self.slabs:
            return 0.0
        own = self._own_grid(1.0, 1.0)
        thicknesses = [slab.below_mm + slab.above_mm for slab in self.slabs]
        areas = [_area_shares(_indices(slab, own), own.shape[1:]).sum() for slab in self.slabs]
        return float(np.dot(thicknesses, areas)) / 1000

    def mask(self, grid: Grid) -> Mask:
        """The voxels whose centres lie inside."""
        return self._drawn(grid, fractional=False) > 0.5

    def coverage(self, grid: Grid) -> Floats:
        """The share of each voxel that lies inside."""
        return self._drawn(grid, fractional=True)

    def box_on(self, grid: Grid) -> Box:
        """The voxels of `grid` that it may touch, which can reach past the grid. Drawing on that crop is quickest."""
        if not self.slabs:
            return (slice(0, 0),) * 3
        indices = _to_indices(self._hull_points(), grid)[:, ::-1]
        starts, stops = np.floor(indices.min(0) + 0.5), np.floor(indices.max(0) + 1.5)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))

    def _hull_points(self) -> Points:
        points = [np.concatenate(slab.polygons) for slab in self.slabs]
        faces = points[0] - self.slabs[0].below_mm * self.normal, points[-1] + self.slabs[-1].above_mm * self.normal
        return np.concatenate([*points, *faces])

    def _drawn(self, grid: Grid, fractional: bool) -> Floats:
        result = np.zeros(grid.shape, np.float32)
        sides = zip(self.box_on(grid), grid.shape, strict=True)
        box = tuple(slice(max(side.start, 0), max(min(side.stop, size), 0)) for side, size in sides)
        if result[box].size:
            part = grid.cropped(box)
            planes = [_indices(slab, part) for slab in self.slabs]
            if max(np.ptp(np.concatenate(plane)[:, 2]) for plane in planes) < _PARALLEL_SLICES:
                self._draw_parallel(planes, part, fractional, result[box])
            else:
                result[box] = self._drawn_obliquely(part, fractional)
        return result.clip(0, 1, out=result)

    def _draw_parallel(self, planes: list[list[Points]], grid: Grid, fractional: bool, out: Floats) -> None:
        slices_a_mm = float(np.linalg.inv(grid.index_to_patient)[2, :3] @ self.normal)
        centres = np.arange(len(out)) + (0 if fractional else _TIE_BREAK * np.sign(slices_a_mm))
        for slab, polygons in zip(self.slabs, planes, strict=True):
            low, high = np.sort(polygons[0][:, 2].mean() + slices_a_mm * np.array([-slab.below_mm, slab.above_mm]))
            overlap = (high - centres).clip(-0.5, 0.5) - (low - centres).clip(-0.5, 0.5)
            weights = overlap if fractional else (low <= centres) & (centres < high)
            if len(touched := np.flatnonzero(weights > 1e-4)):
                image = (_area_shares if fractional else _centres_inside)(polygons, out.shape[1:])
                out[touched] += weights[touched, None, None] * image

    def _drawn_obliquely(self, grid: Grid, fractional: bool) -> Floats:
        """Draw on a grid that lies as the planes do, and interpolate; for shares, at eight points a voxel."""
        step_mm = min(grid.spacing_mm) / 2
        own = self._own_grid(step_mm, max(step_mm, 0.5))
        shares, matrix = self.coverage(own), np.linalg.inv(own.index_to_patient) @ grid.index_to_patient
        turn, shift = matrix[2::-1, 2::-1], matrix[2::-1, 3]
        offsets = [np.array(corner) / 2 - 0.25 for corner in np.ndindex(2, 2, 2)] if fractional else [np.zeros(3)]
        samples = (affine_transform(shares, turn, shift + turn @ at, grid.shape, order=1) for at in offsets)
        return np.asarray(sum(samples) / len(offsets), np.float32)

    def _own_grid(self, slice_mm: float, pixel_mm: float) -> Grid:
        row = np.cross(np.eye(3)[np.abs(self.normal).argmin()], self.normal)
        row /= np.linalg.norm(row)
        matrix = np.eye(4)
        matrix[:3, :3] = np.column_stack(
            [row * pixel_mm, np.cross(self.normal, row) * pixel_mm, self.normal * slice_mm]
        )
        anywhere = Grid((1, 1, 1), matrix)
        return anywhere.cropped(tuple(slice(side.start - 1, side.stop + 1) for side in self.box_on(anywhere)))


def borders(image: Mask) -> list[NDArray[np.float64]]:
    """The polygons that run halfway between true and false pixels, as (column, row) indices. Holes have their own."""
    # OpenCV traces the centres of pixels. On a lattice twice as fine, those include the middles of the pixels' sides.
    halves = np.pad(np.ascontiguousarray(image).repeat(2, 0).repeat(2, 1), (0, 1)).view(np.uint8)
    found, _ = cv2.findContours(cv2.dilate(halves, np.ones((2, 2), np.uint8)), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    middles = (outline[outline.sum(2) % 2 == 1] for outline in found)
    corners = (points[(2 * points != np.roll(points, 1, 0) + np.roll(points, -1, 0)).any(1)] for points in middles)
    return [points / 2 - 0.5 for points in corners if len(points) > 2]


def outlines(image: Mask, grid: Grid, index: int, least_mm2: float = 0) -> list[Points]:
    """The borders in one slice of a grid, in patient coordinates."""
    least_pixels = least_mm2 / (grid.spacing_mm[1] * grid.spacing_mm[2])
    kept = [points for points in borders(image) if cv2.contourArea(points.astype(np.float32)) > least_pixels]
    return [_moved(np.c_[points, np.full(len(points), index)], grid.index_to_patient) for points in kept]


def _moved(points: Points, matrix: Matrix) -> Points:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _to_indices(points: Points, grid: Grid) -> Points:
    return _moved(points, np.linalg.inv(grid.index_to_patient).astype(float))


def _indices(slab: Slab, grid: Grid) -> list[Points]:
    return [_to_indices(polygon, grid) for polygon in slab.polygons]


def _crossings(polygons: list[Points], rows: int, lines_a_row: int) -> tuple[NDArray[np.intp], Points, Points]:
    """Where edges cross evenly spread lines along the rows: the row, the column, and 1 on entering or -1 on leaving."""
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(polygon, -1, 0) for polygon in polygons])
    from_y, to_y = ((points[:, 1] + 0.5) * lines_a_row - 0.5 - _TIE_BREAK for points in (starts, ends))
    first, stop = (np.ceil(y).clip(0, rows * lines_a_row).astype(np.intp) for y in np.sort([from_y, to_y], 0))
    counts = stop - first
    edge = np.repeat(np.arange(len(counts)), counts)
    line = np.arange(len(edge)) - (counts.cumsum() - stop)[edge]
    x = starts[edge, 0] + (line - from_y[edge]) / (to_y - from_y)[edge] * (ends - starts)[edge, 0]
    order = np.lexsort((x, line))  # every line has an even number of crossings, so the signs alternate throughout
    return line[order] // lines_a_row, x[order], np.where(np.arange(len(x)) % 2, -1.0, 1.0)


def _summed_along_rows(row: NDArray[np.intp], column: Points, steps: Points, shape: tuple[int, ...]) -> Floats:
    rows, columns = shape
    at = row * (columns + 1) + column.clip(0, columns).astype(np.intp)
    return np.bincount(at, steps, rows * (columns + 1)).reshape(rows, -1)[:, :-1].cumsum(1).astype(np.float32)


def _centres_inside(polygons: list[Points], shape: tuple[int, ...]) -> Floats:
    row, x, sign = _crossings(polygons, shape[0], 1)
    return _summed_along_rows(row, np.ceil(x - _TIE_BREAK), sign, shape)


def _area_shares(polygons: list[Points], shape: tuple[int, ...]) -> Floats:
    row, x, sign = _crossings(polygons, shape[0], _LINES_A_ROW)
    column, past = np.divmod(x + 0.5, 1)
    steps = np.r_[sign * (1 - past), sign * past] / _LINES_A_ROW
    return _summed_along_rows(np.r_[row, row], np.r_[column, column + 1], steps, shape)
