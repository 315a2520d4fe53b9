"""Dose-volume histograms."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sctnode.dose.distribution import Dose
from sctnode.dose.records import DoseFigures
from sctnode.imaging.contours import Structure
from sctnode.imaging.resampling import resized
from sctnode.imaging.volume import Floats, Grid

BINS = 10_000
LEAST_VOXEL_SHARE = 1e-3  # a voxel that a structure covers less is not counted
MOST_SAMPLES = 1_500_000
SPLITS = (7, 5, 3)  # odd, so that the voxels' own centres, where the peaks are, stay among the samples


@dataclass(frozen=True, eq=False)
class Histogram:
    figures: DoseFigures
    doses: NDArray[np.float64]
    volume_percent: NDArray[np.float64]  # that gets at least each of `doses`


@dataclass(frozen=True, eq=False)
class HistogramPair:
    """A structure's DVH in two doses, taken at the same points in the part of it that both grids hold."""

    structure: Structure
    volume_cc: float  # of that part
    reference: Histogram
    evaluated: Histogram


def histograms(structures: Iterable[Structure], reference: Dose, evaluated: Dose) -> list[HistogramPair]:
    """The DVHs of the structures that have some volume where both doses are known."""
    return [pair for structure in structures if (pair := _pair(structure, reference, evaluated))]


def _pair(structure: Structure, reference: Dose, evaluated: Dose) -> HistogramPair | None:
    grid = _fine_grid(structure, reference.grid)
    if grid is None:
        return None
    shares, first, second = structure.coverage(grid), reference.on(grid), evaluated.on(grid)
    counted = (shares > LEAST_VOXEL_SHARE) & np.isfinite(first + second)
    if not counted.any():
        return None
    shares = shares[counted]
    volume_cc = float(shares.sum(dtype=float) * np.prod(grid.spacing_mm)) / 1000
    return HistogramPair(structure, volume_cc, _histogram(first[counted], shares), _histogram(second[counted], shares))


def _fine_grid(structure: Structure, grid: Grid) -> Grid | None:
    sides = zip(structure.box_on(grid), grid.shape, strict=True)
    part = grid.cropped(tuple(slice(max(side.start, 0), min(side.stop, size)) for side, size in sides))
    if min(part.shape) <= 0:
        return None
    split = next((split for split in SPLITS if np.prod(part.shape) * split**3 <= MOST_SAMPLES), 1)
    return resized(part, tuple(size * split for size in part.shape))


def _histogram(doses: Floats, shares: Floats) -> Histogram:
    weights, edges = np.histogram(doses.astype(float), BINS, (0, max(float(doses.max()), 1e-9)), weights=shares)
    at_least = np.append(weights[::-1].cumsum(dtype=float)[::-1], 0)
    at_least *= 100 / at_least[0]
    d95 = float(np.interp(-95, -at_least, edges))
    # A sample that lies mostly outside must not set the maximum.
    dmax = float(doses[shares >= shares.max() / 2].max())
    return Histogram(DoseFigures(d95, float(np.average(doses, weights=shares.astype(float))), dmax), edges, at_least)
