"""Structures drawn as polygons on parallel planes, to and from voxels."""

import re
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import affine_transform

from sctnode.imaging.volume import Box, Floats, Grid, Mask, Matrix

Points = NDArray[np.float64]  # [count, (x, y, z)] in mm

_LINES_A_ROW = 4
_CHORDS_A_PLANE = 256  # and up to twice as many, but no closer than a quarter of a millimetre
_PARALLEL_SLICES = 0.1  # how far a plane may stray from a grid's own, over the structure's width
_TIE_BREAK = 1e-4  # in voxels: of two centres that lie exactly on opposite borders, one is inside
_HALF_A_ROW = np.array([[1, 0, 0, 0], [0, 1, 0, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]])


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
        return float(self._chords[2].sum()) / 1000 if self.slabs else 0.0

    @property
    def centre_mm(self) -> Points:
        """The centre of a structure that has a volume."""
        starts, ends, volumes = self._chords
        return volumes @ (starts + ends) / (2 * volumes.sum())

    @property
    def thickness_mm(self) -> float:
        """Twice the area of its planes over the length of their contours: a rod's radius, or a wall's thickness."""
        points, following = _edges([polygon for slab in self.slabs for polygon in slab.polygons])
        slab_mm = np.mean([slab.below_mm + slab.above_mm for slab in self.slabs])
        return float(2000 * self.volume_cc / slab_mm / np.linalg.norm(following - points, axis=1).sum())

    def points_inside(self, count: int) -> Points:
        """Points on the planes of a structure that has a volume, each of which stands for the same share of it."""
        return _spread(*self._chords, count)

    def points_on_contours(self, count: int) -> Points:
        """Points that are evenly spread along its contours."""
        starts, ends = _edges([polygon for slab in self.slabs for polygon in slab.polygons])
        return _spread(starts, ends, np.linalg.norm(ends - starts, axis=1), count)

    def plane_shares(self, pixel_mm: float) -> tuple[Floats, Grid]:
        """The share of each pixel inside, for each slab. The grid has those rows and columns, and slices of 1 mm."""
        own = self.own_grid(1.0, pixel_mm)
        _, rows, columns = own.shape
        return _area_shares(self._stacked(own), (len(self.slabs) * rows, columns)).reshape(-1, rows, columns), own

    def _stacked(self, own: Grid) -> list[Points]:
        """The polygons as indices of one tall image, in which each slab has the grid's rows to itself."""
        to_index = np.linalg.inv(own.index_to_patient)
        turn, shift, down = to_index[:3, :3].T, to_index[:3, 3], np.array([0, own.shape[1], 0])
        return [points @ turn + (shift + at * down) for at, slab in enumerate(self.slabs) for points in slab.polygons]

    @cached_property
    def _chords(self) -> tuple[Points, Points, NDArray[np.float64]]:
        """The starts and ends of evenly spread lines through each plane, and the volume in mm³ that each stands for."""
        pitch_mm = 2 ** max(np.floor(np.log2(self.own_grid(1.0, 1.0).shape[1] / _CHORDS_A_PLANE)), -2)
        own = self.own_grid(1.0, pitch_mm)
        own = Grid(own.shape, own.index_to_patient @ _HALF_A_ROW)  # off the whole millimetres, where corners often lie
        line, x, _ = _crossings(self._stacked(own), len(self.slabs) * own.shape[1], 1)
        slab, row = np.divmod(line[::2], own.shape[1])
        heights = own.indices_at(np.array([each.polygons[0].mean(0) for each in self.slabs]))[0, slab]
        starts, ends = (_moved(np.c_[at, row, heights], own.index_to_patient) for at in (x[::2], x[1::2]))
        thicknesses_mm = np.array([each.below_mm + each.above_mm for each in self.slabs])[slab]
        return starts, ends, (x[1::2] - x[::2]) * pitch_mm**2 * thicknesses_mm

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
        indices = grid.indices_at(self._hull_points()).T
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
                for at in touched:
                    out[at] += np.float32(weights[at]) * image

    def _drawn_obliquely(self, grid: Grid, fractional: bool) -> Floats:
        """Draw on a grid that lies as the planes do, and interpolate; for shares, at eight points a voxel."""
        step_mm = min(grid.spacing_mm) / 2
        own = self.own_grid(step_mm, max(step_mm, 0.5))
        shares, matrix = self.coverage(own), np.linalg.inv(own.index_to_patient) @ grid.index_to_patient
        turn, shift = matrix[2::-1, 2::-1], matrix[2::-1, 3]
        offsets = [np.array(corner) / 2 - 0.25 for corner in np.ndindex(2, 2, 2)] if fractional else [np.zeros(3)]
        samples = (affine_transform(shares, turn, shift + turn @ at, grid.shape, order=1) for at in offsets)
        return np.asarray(sum(samples) / len(offsets), np.float32)

    def own_grid(self, slice_mm: float, pixel_mm: float) -> Grid:
        """A grid that lies as its planes do, and holds it with a voxel to spare."""
        axes, ends_mm = self._own_extent
        steps_mm, matrix = np.array([pixel_mm, pixel_mm, slice_mm]), np.eye(4)
        matrix[:3, :3] = axes * steps_mm
        low, high = np.floor(ends_mm / steps_mm + 0.5).astype(int)[:, ::-1].tolist()
        return Grid((1, 1, 1), matrix).cropped(tuple(slice(a - 1, b + 2) for a, b in zip(low, high, strict=True)))

    @cached_property
    def _own_extent(self) -> tuple[Matrix, Points]:
        """Its planes' two directions and their normal as columns, and its least and greatest coordinates along them."""
        row = np.cross(np.eye(3)[np.abs(self.normal).argmin()], self.normal)
        row /= np.linalg.norm(row)
        axes = np.column_stack([row, np.cross(self.normal, row), self.normal])
        along_mm = axes.T @ self._hull_points().T
        return axes, np.array([along_mm.min(1), along_mm.max(1)])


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


def _indices(slab: Slab, grid: Grid) -> list[Points]:
    return [grid.indices_at(polygon)[::-1].T for polygon in slab.polygons]


def _spread(starts: Points, ends: Points, weights: NDArray[np.float64], count: int) -> Points:
    """Points on lines, each of which gets its share by weight. Steps of the golden ratio never bunch."""
    chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count * weights.sum())
    along = np.arange(count)[:, None] * (5**0.5 - 1) / 2 % 1
    return starts[chosen] + along * (ends[chosen] - starts[chosen])


def _edges(polygons: list[Points]) -> tuple[Points, Points]:
    """Every point, and the next one of its polygon."""
    points, sizes = np.concatenate(polygons), np.array([len(polygon) for polygon in polygons])
    following = np.arange(1, len(points) + 1)
    following[sizes.cumsum() - 1] -= sizes
    return points, points[following]


def _crossings(polygons: list[Points], rows: int, lines_a_row: int) -> tuple[NDArray[np.intp], Points, Points]:
    """Where edges cross evenly spread lines along the rows: the row, the column, and 1 on entering or -1 on leaving."""
    starts, ends = _edges(polygons)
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
    return np.bincount(at, steps, rows * (columns + 1)).reshape(rows, -1)[:, :-1].cumsum(1, np.float32)


def _centres_inside(polygons: list[Points], shape: tuple[int, ...]) -> Floats:
    (rows, columns), (row, x, _) = shape, _crossings(polygons, shape[0], 1)
    starts = row * columns + np.ceil(x - _TIE_BREAK).clip(0, columns).astype(np.intp)
    lengths = np.diff(starts, prepend=0, append=rows * columns)  # of the runs outside and inside, in turn
    return np.repeat(np.arange(len(lengths), dtype=np.float32) % 2, lengths).reshape(shape)


def _area_shares(polygons: list[Points], shape: tuple[int, ...]) -> Floats:
    row, x, sign = _crossings(polygons, shape[0], _LINES_A_ROW)
    column, past = np.divmod(x + 0.5, 1)
    steps = np.r_[sign * (1 - past), sign * past] / _LINES_A_ROW
    return _summed_along_rows(np.r_[row, row], np.r_[column, column + 1], steps, shape)
