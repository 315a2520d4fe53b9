"""Carrying volumes from one grid to another."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sctmodels.arrays.lines import LineMap
from sctmodels.arrays.sampling import sample, sample_affine
from sctnode.imaging.volume import AIR_HU, Box, Floats, Grid, Matrix, Volume, in_single_precision

_ROUNDING_VOXELS = (1e-5, 1e-5, 1e-5, 1e-3)  # of a step, and of a position
_PLACES_IN_A_VOXEL = 128
_EXACT_DECIMALS = 9  # beyond them, a matrix holds only the noise of its own arithmetic


def index_to_index(grid: Grid, other: Grid) -> Matrix:
    """Exact where the grids share their voxels, or a position's last digit would decide which voxels a box takes."""
    matrix = np.linalg.inv(other.index_to_patient) @ grid.index_to_patient
    return (
        np.rint(matrix)
        if np.allclose(matrix, np.rint(matrix), rtol=0, atol=_ROUNDING_VOXELS)
        else matrix.round(_EXACT_DECIMALS)
    )


def without_file_rounding(scan: Volume, reference: Volume) -> tuple[Volume, Volume]:
    """Both, on grids that lie alike against each other whichever format of file they came from.

    The calibration and the deformation are iterative, and magnify a spacing's eighth digit to tens of HU at an edge.
    The scan moves by less than a hundredth of a voxel.
    """
    own, other = scan.grid.index_to_patient.copy(), reference.grid.index_to_patient.copy()
    start = np.linalg.solve(other, own[:, 3])
    own[:3, :3], other[:3, :3] = in_single_precision(own[:3, :3]), in_single_precision(other[:3, :3])
    own[:, 3] = other @ (np.rint(start * _PLACES_IN_A_VOXEL) / _PLACES_IN_A_VOXEL)
    return Volume(scan.hu, Grid(scan.grid.shape, own)), Volume(reference.hu, Grid(reference.grid.shape, other))


def values_on(grid: Grid, values: Tensor, source: Grid, outside: float) -> Tensor:
    """Trilinear values of a volume on `source`, at the voxels of `grid`."""
    return sample_affine(values, grid.shape, index_to_index(grid, source), outside)


@dataclass(frozen=True)
class AlongAxes:
    """`values_on` between two grids with the same axes, much more quickly. Beyond the source: its edge's value."""

    lines: tuple[LineMap, ...]

    @classmethod
    def between(cls, source: Grid, grid: Grid) -> "AlongAxes":
        matrix, lines = index_to_index(grid, source), []
        for axis, old, new in zip((2, 1, 0), source.shape, grid.shape, strict=True):
            at = (np.arange(new) * matrix[axis, axis] + matrix[axis, 3]).clip(0, old - 1)
            lines.append(LineMap((1 - np.abs(at[:, None] - np.arange(old))).clip(0).astype(np.float32)))
        return cls(tuple(lines))

    def __call__(self, values: Tensor, slices: slice) -> Tensor:
        along_z, along_y, along_x = self.lines
        return along_y.along(along_x.along(along_z.along(values, 0, slices), 2), 1)


def values_at(points_mm: NDArray[np.float64], values: Tensor, source: Grid, outside: float | None = None) -> Floats:
    """Trilinear values of a volume on `source`, at (n, 3) points. Beyond it: `outside`, or else its edge's value."""
    return sample(values, values.new_tensor(source.indices_at(points_mm)), outside).numpy()


def resample(volume: Volume, grid: Grid) -> Volume:
    return Volume(values_on(grid, torch.from_numpy(volume.hu), volume.grid, AIR_HU).numpy(), grid)


def every(grid: Grid, spacing_mm: float) -> Box:
    """Picks every so many voxels, which lie about that far apart."""
    return tuple(slice(None, None, max(round(spacing_mm / step), 1)) for step in grid.spacing_mm)


def thinned(volume: Volume, spacing_mm: float) -> Volume:
    z, y, x = picked = every(volume.grid, spacing_mm)
    hu = volume.hu[picked].copy()
    return Volume(hu, Grid(hu.shape, volume.grid.index_to_patient @ np.diag([x.step, y.step, z.step, 1])))


def averaged_for(volume: Volume, spacing_mm: tuple[float, ...]) -> Floats:
    """A copy in which each voxel is mixed with its neighbours so far that sampling at `spacing_mm` wastes no dose."""
    kernels = []
    for own, target in zip(volume.grid.spacing_mm, spacing_mm, strict=True):
        # A box as wide as the target voxel, less the voxel's own width and the interpolation that follows.
        side = min(max(((target / own) ** 2 - 2) / 24, 0), 1 / 3)
        kernels.append(np.array([side, 1 - 2 * side, side] if side else [1], np.float32))
    along_z, along_y, along_x = kernels
    hu = np.ascontiguousarray(volume.hu)
    mixed = cv2.filter2D(hu.reshape(len(hu), -1), -1, along_z[:, None], borderType=cv2.BORDER_REPLICATE)
    result = np.asarray(mixed, np.float32).reshape(hu.shape)
    if len(along_y) + len(along_x) > 2:
        for image in result:
            cv2.sepFilter2D(image, -1, along_x, along_y, image, borderType=cv2.BORDER_REPLICATE)
    return result


def box_around(part: Grid, grid: Grid) -> Box:
    """The voxels of `grid` that `part` reaches; empty on some axis if they do not meet."""
    corners = np.array([[*corner, 1] for corner in itertools.product(*((-0.5, n - 0.5) for n in part.shape[::-1]))])
    indices = (index_to_index(part, grid) @ corners.T)[2::-1]
    starts, stops = np.floor(indices.min(1) + 0.5), np.ceil(indices.max(1) + 0.5)
    return tuple(
        slice(*np.clip(ends, 0, size).astype(int).tolist())
        for *ends, size in zip(starts, stops, grid.shape, strict=True)
    )


def resized(grid: Grid, shape: tuple[int, ...]) -> Grid:
    """A grid of another number of voxels over the same extent."""
    scale = np.divide(grid.shape, shape)[::-1]
    matrix = np.diag([*scale, 1.0])
    matrix[:3, 3] = (scale - 1) / 2
    return Grid(shape, grid.index_to_patient @ matrix)


def no_finer_than(grid: Grid, spacing_mm: tuple[float, ...]) -> Grid:
    sizes = zip(grid.shape, grid.spacing_mm, spacing_mm, strict=True)
    return resized(grid, tuple(max(round(size * min(step / finest, 1)), 2) for size, step, finest in sizes))


def coarsened(grid: Grid, spacing_mm: float) -> Grid:
    """The grid with whole voxels merged to about that size."""
    sizes = zip(grid.shape, grid.spacing_mm, strict=True)
    return resized(grid, tuple(max(round(size / max(round(spacing_mm / step), 1)), 1) for size, step in sizes))
