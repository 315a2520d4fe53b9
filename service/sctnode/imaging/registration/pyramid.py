"""Both scans on a common footing: cubic voxels, equal blur, air at 0 and soft tissue near 1."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from sctmodels.arrays.lines import LineMap
from sctmodels.arrays.sampling import sample
from sctnode.errors import Refused
from sctnode.imaging.field_of_view import find_field_of_view
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.resampling import box_around
from sctnode.imaging.volume import AIR_HU, Box, Floats, Grid, Mask, Matrix, Volume

# Empirical values. tests/benchmarks/registration.py measures the accuracy that they give.
# Densities are relative to soft tissue.
DENSEST = 3.0  # Dense bone. Metal is cut to this, or one filling would outweigh the skull.
BLUR_VOXELS = 0.75  # The least Gaussian width at which sampling and interpolation do not shift an edge.
MATTER_DENSITY, MARGIN_MM = 0.3, 16.0  # Each scan is cropped to what is denser, with this margin.
REACH_MM = 30.0  # How far around the aligned CBCT the planning CT is kept.
FINEST_VOXEL_SHARE, LEAST_BLUR_SHARE = 0.6, 0.65  # Of the coarser scan's spacing.
LEAST_COARSENING = 1.5  # From one level's voxel to the next one's.
LEAST_SEEN_SHARE = 0.05  # Of a blurred voxel. With less, its density fades to air.
SAMPLES_ON_AN_AXIS = 40  # For the grey values of air and tissue.
AIR_PERCENTILE, BONE_PERCENTILE = 5, 95
TISSUE_FLOOR_SHARES = (0.3, 0.5)  # Of the way up from air, in successive estimates of tissue.
KERNEL_SIGMAS = 4


@dataclass(frozen=True, eq=False)
class Level:
    """One scan at one scale. `seen` is the share of each blurred voxel that the scanner measured."""

    density: Floats
    seen: Floats
    grid: Grid

    @property
    def voxel_mm(self) -> float:
        return self.grid.spacing_mm[0]


@dataclass(frozen=True, eq=False)
class LevelPair:
    cbct: Level
    planning: Level


def level_pair(cbct: Volume, planning: Volume, voxel_mm: float) -> LevelPair:
    """Both scans with voxels of `voxel_mm`, or larger ones if the scans hold no such detail."""
    cbct, planning = (Reorientation.upright(scan.grid).of(scan) for scan in (cbct, planning))
    coarsest_mm = np.maximum(cbct.grid.spacing_mm, planning.grid.spacing_mm)
    voxel_mm = max(voxel_mm, FINEST_VOXEL_SHARE * float(np.median(coarsest_mm)))
    blur_mm = np.maximum(BLUR_VOXELS * voxel_mm, LEAST_BLUR_SHARE * coarsest_mm)
    today = _binned_density(cbct, *_air_and_tissue(cbct.hu), voxel_mm, truncated=True)
    planned = _binned_density(planning, AIR_HU, _air_and_tissue(planning.hu, AIR_HU)[1], voxel_mm)
    return LevelPair(_smoothed(today, voxel_mm, blur_mm), _smoothed(planned, voxel_mm, blur_mm))


def coarsened(pair: LevelPair, voxel_mm: float) -> LevelPair:
    voxel_mm = max(voxel_mm, LEAST_COARSENING * pair.cbct.voxel_mm)
    blur_mm = np.full(3, BLUR_VOXELS * np.sqrt(voxel_mm**2 - pair.cbct.voxel_mm**2))
    return LevelPair(_smoothed(pair.cbct, voxel_mm, blur_mm), _smoothed(pair.planning, voxel_mm, blur_mm))


def within_reach(planning: Volume, cbct: Grid, cbct_to_planning: Matrix) -> Volume | None:
    """The part of the planning CT around the aligned CBCT, or None if they do not meet."""
    margins = (int(REACH_MM / step_mm) + 1 for step_mm in cbct.spacing_mm)
    reach = cbct.cropped(tuple(slice(-margin, size + margin) for margin, size in zip(margins, cbct.shape, strict=True)))
    box = box_around(reach.moved(cbct_to_planning), planning.grid)
    return Volume(planning.hu[box], planning.grid.cropped(box)) if planning.hu[box].size else None


def transformed(matrix: Matrix, points: NDArray[np.number]) -> Matrix:
    """`matrix` applied to points whose last axis is (x, y, z)."""
    return np.asarray(points, np.float64) @ matrix[:3, :3].T + matrix[:3, 3]


def values_at(array: Floats, indices: NDArray[np.floating], outside: float | None = None) -> Floats:
    """Linear interpolation at (column, row, slice) indices, given as [a, b, c, 3]."""
    at = torch.from_numpy(indices).float().movedim(-1, 0).flip(0)
    return sample(torch.from_numpy(array), at, outside).numpy()


def _air_and_tissue(hu: Floats, floor: float = -np.inf) -> tuple[float, float]:
    """The values of air and of the commonest matter, on whatever scale the scanner uses."""
    values = hu[tuple(slice(None, None, max(1, size // SAMPLES_ON_AN_AXIS)) for size in hu.shape)].clip(floor)
    air = float(np.percentile(values, AIR_PERCENTILE))
    # Coming down from bone passes over foam, and over scatter's haze, which can fill more voxels than the patient.
    tissue = float(np.percentile(values[values >= min(values.mean(), values.max())], BONE_PERCENTILE))
    for share in TISSUE_FLOOR_SHARES:
        tissue = float(np.median(values[values >= air + share * (tissue - air)]))
    return air, tissue


def _binned_density(volume: Volume, air: float, tissue: float, voxel_mm: float, *, truncated: bool = False) -> Level:
    """Average whole pixels within each slice and crop to the matter: the only pass over the full scan."""
    span = max(tissue - air, 1e-6)
    slices, rows, columns = volume.grid.shape
    down, across = (max(1, int(voxel_mm / step + 0.25)) for step in volume.grid.spacing_mm[1:])
    down, across = min(down, rows), min(across, columns)
    density = np.empty((slices, rows // down, columns // across), np.float32)
    for image, binned in zip(volume.hu, density, strict=True):
        whole = image[: rows - rows % down, : columns - columns % across].clip(air, air + DENSEST * span)
        binned[:] = (cv2.resize(whole, binned.shape[::-1], interpolation=cv2.INTER_AREA) - air) / span
    binned_to_index = np.diag([across, down, 1.0, 1.0])
    binned_to_index[:2, 3] = (across - 1) / 2, (down - 1) / 2
    grid = Grid(density.shape, volume.grid.index_to_patient @ binned_to_index)
    box = _box_of_matter(density > MATTER_DENSITY, grid)
    if not truncated:
        return Level(density[box], np.ones((1, 1, 1), np.float32), grid.cropped(box))
    # One pixel of each bin, since a mean would blur the padding's edge.
    middles = volume.hu[:, down // 2 :: down, across // 2 :: across][:, : grid.shape[1], : grid.shape[2]]
    return Level(density[box], _field_of_view(Volume(middles, grid))[box].astype(np.float32), grid.cropped(box))


def _field_of_view(cbct: Volume) -> Mask:
    """The measured voxels, so that a cut edge is not taken for the skin. None of a scan with blank slices.

    The planning CT is not aligned yet, so it cannot tell clipped air from a cut.
    """
    try:
        return find_field_of_view(cbct, lambda: np.zeros(cbct.grid.shape[1:], np.bool_))
    except Refused:
        return np.zeros(cbct.grid.shape, np.bool_)


def _box_of_matter(matter: Mask, grid: Grid) -> Box:
    sides = []
    for axis, step_mm in enumerate(grid.spacing_mm):
        filled = np.asarray(matter.any(tuple({0, 1, 2} - {axis})))
        margin = int(MARGIN_MM / step_mm)
        start, stop = int(filled.argmax()), len(filled) - int(filled[::-1].argmax())
        sides.append(slice(max(0, start - margin), min(len(filled), stop + margin)))
    return tuple(sides)


def _smoothed(level: Level, voxel_mm: float, blur_mm: Matrix) -> Level:
    """Blur and resample in one step, from measured voxels only."""
    weighted, seen = level.density * level.seen, level.seen
    new_to_old = np.eye(4)
    for axis in (2, 1, 0):
        size, step_mm = level.grid.shape[axis], level.grid.spacing_mm[axis]
        kernel, first = _gaussian_rows(size, voxel_mm / step_mm, blur_mm[axis] / step_mm)
        weighted, seen = _along(axis, kernel, weighted), _along(axis, kernel, seen)
        new_to_old[2 - axis, [2 - axis, 3]] = voxel_mm / step_mm, first
    return Level(
        weighted / np.maximum(seen, LEAST_SEEN_SHARE), seen, Grid(seen.shape, level.grid.index_to_patient @ new_to_old)
    )


def _gaussian_rows(size: int, stride: float, blur: float) -> tuple[Floats, float]:
    """The weight of each old voxel in each new one, and where the first new one lies; all in old voxels."""
    count = int((size - 1) / stride + 1e-3) + 1
    centres = (size - 1) / 2 + stride * (np.arange(count) - (count - 1) / 2)
    sigma = np.sqrt(blur**2 - 1 / 12)  # A voxel's own width already blurs.
    reach = int(KERNEL_SIGMAS * sigma) + 1
    distance = (np.arange(-reach, size + reach) - centres[:, None]) / sigma
    weights = np.exp(-(distance**2) / 2) * (np.abs(distance) < KERNEL_SIGMAS)
    weights /= weights.sum(1, keepdims=True)
    return weights[:, reach:-reach].astype(np.float32), float(centres[0])


def _along(axis: int, kernel: Floats, array: Floats) -> Floats:
    if array.shape[axis] == 1:  # Constant along this axis, and stored so.
        kernel = kernel.sum(1, keepdims=True)
    return LineMap(kernel).along(torch.from_numpy(array), axis).numpy()
