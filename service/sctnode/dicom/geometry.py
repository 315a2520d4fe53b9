"""From the planes of a series to a regular, right-handed grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sctnode.dicom.completeness import LASTING_STEPS, SAME_PLACE_MM, Values, equal_runs
from sctnode.dicom.headers import Plane
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid, Matrix
from sctnode.reasons import ReasonCode

MIN_SLICES = 3
MAX_SLICES = 2000
MAX_VOXELS = 300_000_000
MAX_WIDTH_MM = 1000.0
MAX_LENGTH_MM = 2500.0
MIN_SPACING_MM, MAX_SPACING_MM = 0.1, 10.5
MAX_TILT_DEGREES = 30.0
COSINE_TOLERANCE = 2e-3  # direction cosines may be rounded to three decimals
MAX_DRIFT_MM = 0.3  # how far a slice may lie beside the axis of its stack
MAX_UNEVENNESS_MM = 0.1


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel slices above one another, ascending along row direction x column direction."""

    axes: Matrix  # its columns are the row direction, the column direction and the normal
    corner_mm: Values  # the first pixel, along the first two axes
    heights_mm: Values  # along the normal, ascending
    order: NDArray[np.intp]  # the index among the planes of each slice

    @property
    def even(self) -> bool:
        return bool(np.abs(self.heights_mm - _straightened(self.heights_mm)).max() <= MAX_UNEVENNESS_MM)


def stack_planes(planes: Sequence[Plane], what: str) -> Stack:
    """Sort the planes, refusing any that do not form one unsheared axial stack."""
    if not MIN_SLICES <= len(planes) <= MAX_SLICES:
        raise Refused(
            f"The {what} has {len(planes)} slices, and {MIN_SLICES} to {MAX_SLICES} can be converted. "
            "Export one whole series.",
            ReasonCode.OVER_A_LIMIT,
        )
    axes = _axes(np.array([plane.orientation for plane in planes]), what)
    local = np.array([plane.position_mm for plane in planes]) @ axes
    order = np.argsort(local[:, 2])
    heights, corner = local[order, 2], local[:, :2].mean(axis=0)
    if np.diff(heights).min() <= SAME_PLACE_MM:
        raise Refused(
            f"The {what} has several slices at one position, as a 4D scan does. Export a single phase.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    if (drift := np.linalg.norm(local[:, :2] - corner, axis=1).max()) > MAX_DRIFT_MM:
        raise Refused(
            f"The {what} is sheared, as by gantry tilt: its slices lie up to {drift:.1f} mm beside their axis. "
            "Reconstruct it without tilt.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    return Stack(axes, corner, heights, order)


def regular_heights(stack: Stack) -> Values:
    """Even heights: the stack's own, or its finest lasting spacing carried on over its whole length."""
    heights = stack.heights_mm
    if stack.even:
        return _straightened(heights)
    steps = np.diff(heights)
    runs = equal_runs(steps)
    finest = min([run for run in runs if len(run) >= LASTING_STEPS] or runs, key=lambda run: steps[run].mean())
    anchor, step = heights[finest.start], np.median(steps[finest])
    first, last = (heights[[0, -1]] + [-MAX_UNEVENNESS_MM, MAX_UNEVENNESS_MM] - anchor) / step
    return anchor + step * np.arange(np.ceil(first), np.floor(last) + 1)


def grid_of(stack: Stack, size: tuple[int, int], pixel_mm: tuple[float, ...], what: str) -> Grid:
    """The grid of slices of `size` (rows, columns), refusing one that no scanner makes."""
    spacings = np.array([*pixel_mm, *np.diff(stack.heights_mm)])
    if not ((spacings >= MIN_SPACING_MM) & (spacings <= MAX_SPACING_MM)).all():
        raise Refused(
            f"The {what} has a pixel or slice spacing outside {MIN_SPACING_MM} to {MAX_SPACING_MM:.0f} mm. "
            "Check that the series is whole, and reconstruct it with a usual spacing.",
            ReasonCode.OVER_A_LIMIT,
        )
    width, length = (np.array(size) * pixel_mm).max(), np.ptp(stack.heights_mm)
    heights = regular_heights(stack)
    if width > MAX_WIDTH_MM or length > MAX_LENGTH_MM or len(heights) * size[0] * size[1] > MAX_VOXELS:
        raise Refused(
            f"The {what} is too large: {size[1]} x {size[0]} x {len(heights)} voxels, {width:.0f} mm wide and "
            f"{length:.0f} mm long. The limits are {MAX_VOXELS // 10**6} million voxels, {MAX_WIDTH_MM:.0f} mm and "
            f"{MAX_LENGTH_MM:.0f} mm. Reconstruct it more coarsely or over a shorter range.",
            ReasonCode.OVER_A_LIMIT,
        )
    matrix = np.eye(4)
    matrix[:3, :3] = stack.axes * [pixel_mm[1], pixel_mm[0], np.ptp(heights) / (len(heights) - 1)]
    matrix[:3, 3] = stack.axes @ [*stack.corner_mm, heights[0]]
    return Grid((len(heights), *size), matrix)


def nearest_rotation(matrix: Matrix) -> Matrix:
    """Take the rounding of decimal strings out of a 3x3 rotation."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _axes(orientations: Values, what: str) -> Matrix:
    if np.ptp(orientations, axis=0).max() > COSINE_TOLERANCE:
        raise Refused(
            f"The slices of the {what} differ in orientation. Export the axial slices alone.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    row, column = orientations.mean(axis=0).reshape(2, 3)
    axes = np.column_stack([row, column, np.cross(row, column)])
    if not np.allclose(axes.T @ axes, np.eye(3), rtol=0, atol=2 * COSINE_TOLERANCE):
        raise Refused(
            f"The orientation of the {what} is sheared or not of unit length. Export it again.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    if abs(axes[2, 2]) < np.cos(np.radians(MAX_TILT_DEGREES)):
        raise Refused(
            f"The slices of the {what} are not axial. Export the axial reconstruction.", ReasonCode.GEOMETRY_UNUSABLE
        )
    return nearest_rotation(axes)


def _straightened(heights: Values) -> Values:
    index = np.arange(len(heights))
    step, start = np.polyfit(index, heights, 1)
    return start + step * index
