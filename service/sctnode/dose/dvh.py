"""Dose-volume histograms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from sctnode.config.goals import MAXIMUM, Metric
from sctnode.dose.course_records import Dvh, DvhFigures
from sctnode.dose.distribution import Dose
from sctnode.dose.records import DoseFigures
from sctnode.imaging.contours import Structure
from sctnode.imaging.resampling import AlongAxes, box_around, resized
from sctnode.imaging.volume import Box, Floats, Grid, Mask

BINS = 10_000
LEAST_VOXEL_SHARE = 1e-3  # a voxel that a structure covers less is not counted
MOST_SAMPLES = 1_500_000
MOST_COURSE_SAMPLES = 300_000  # a course has many structures, each with several doses
AXIS_STEPS = 100
SPLITS = (7, 5, 3)  # odd, so that the voxels' own centres, where the peaks are, stay among the samples


@dataclass(frozen=True, eq=False)
class Histogram:
    figures: DoseFigures
    doses: NDArray[np.float64]
    volume_percent: NDArray[np.float64]  # that gets at least each of `doses`
    volume_cc: float

    def value_of(self, metric: Metric) -> float:
        one_unit_percent = 100 / self.volume_cc if metric.volume_unit == "cc" else 1
        if metric.kind == "V":
            return float(np.interp(metric.amount, self.doses, self.volume_percent)) / one_unit_percent
        if metric == MAXIMUM and self.volume_cc <= MAXIMUM.amount:
            return self.figures.dmax
        if metric.kind == "D":
            return _dose_to(metric.amount * one_unit_percent, self.doses, self.volume_percent)
        return self.figures.dmean

    @property
    def in_gy(self) -> DvhFigures:
        return DvhFigures(self.figures.dmean, self.value_of(MAXIMUM), self.figures.d95)

    def on_axis(self, axis_gy: tuple[float, ...]) -> Dvh:
        return Dvh(self.in_gy, tuple(np.interp(axis_gy, self.doses, self.volume_percent).round(2).tolist()))


def dose_axis(highest_gy: float) -> tuple[float, ...]:
    return tuple(np.linspace(0, 1.01 * highest_gy, AXIS_STEPS + 1).round(4).tolist())


@dataclass(frozen=True, eq=False)
class Samples:
    """The points at which a structure's doses are read: the voxels of `grid` in `counted`."""

    grid: Grid
    counted: Mask
    shares: Floats  # of each voxel, inside the structure
    covered_percent: float  # of its volume, inside the dose grid
    dose_grid: Grid  # of which `grid` is a part, with each voxel split

    @classmethod
    def of(cls, structure: Structure, dose_grid: Grid, most: int = MOST_COURSE_SAMPLES) -> "Samples | None":
        """None if the structure lies outside the dose grid."""
        if (grid := _fine_grid(structure, dose_grid, most)) is None:
            return None
        shares = structure.coverage(grid)
        inside_cc = float(shares.sum(dtype=float) * np.prod(grid.spacing_mm)) / 1000
        covered_percent = min(100 * inside_cc / max(structure.volume_cc, 1e-9), 100)
        return cls(grid, shares > LEAST_VOXEL_SHARE, shares, covered_percent, dose_grid).where(np.True_)

    def where(self, wanted: Mask | np.bool_) -> "Samples | None":
        counted = self.counted & wanted
        return replace(self, counted=counted) if counted.any() else None

    def histogram(self, dose: Dose) -> Histogram:
        """The dose counts as zero beyond its grid."""
        if dose.grid is not self.dose_grid:
            return self.histogram_of(np.nan_to_num(dose.on(self.grid), copy=False))
        # A course reads each structure once for each fraction, and this way is several times as quick.
        box, interpolate = self._interpolation
        return self.histogram_of(interpolate(torch.from_numpy(dose.values[box].copy()), slice(None)).numpy())

    @cached_property
    def _interpolation(self) -> tuple[Box, AlongAxes]:
        sides = zip(box_around(self.grid, self.dose_grid), self.dose_grid.shape, strict=True)
        box = tuple(slice(max(side.start - 1, 0), min(side.stop + 1, size)) for side, size in sides)
        return box, AlongAxes.between(self.dose_grid.cropped(box), self.grid)

    @cached_property
    def _counted_shares(self) -> Floats:
        return self.shares[self.counted]

    def histogram_of(self, values: Floats) -> Histogram:
        doses, shares = values[self.counted].astype(float), self._counted_shares.astype(float)
        edges = np.linspace(0, max(doses.max(), 1e-9), BINS + 1)
        weights = np.bincount((doses / edges[1]).astype(np.intp).clip(0, BINS - 1), shares, BINS)
        at_least = np.append(weights[::-1].cumsum()[::-1], 0)
        volume_cc = float(at_least[0] * np.prod(self.grid.spacing_mm)) / 1000
        at_least = at_least / at_least[0] * 100
        # A sample that lies mostly outside must not set the maximum.
        dmax = float(doses[shares >= shares.max() / 2].max())
        figures = DoseFigures(_dose_to(95, edges, at_least), float(np.average(doses, weights=shares)), dmax)
        return Histogram(figures, edges, at_least, volume_cc)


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
    if (samples := Samples.of(structure, reference.grid, MOST_SAMPLES)) is None:
        return None
    first, second = reference.on(samples.grid), evaluated.on(samples.grid)
    if (known := samples.where(np.isfinite(first + second))) is None:
        return None
    before, after = known.histogram_of(first), known.histogram_of(second)
    return HistogramPair(structure, before.volume_cc, before, after)


def _fine_grid(structure: Structure, grid: Grid, most: int) -> Grid | None:
    sides = zip(structure.box_on(grid), grid.shape, strict=True)
    part = grid.cropped(tuple(slice(max(side.start, 0), min(side.stop, size)) for side, size in sides))
    if min(part.shape) <= 0:
        return None
    split = next((split for split in SPLITS if np.prod(part.shape) * split**3 <= most), 1)
    return resized(part, tuple(size * split for size in part.shape))


def _dose_to(percent: float, doses: NDArray[np.float64], volume_percent: NDArray[np.float64]) -> float:
    """The least dose in the hottest `percent` of the volume. A volume larger than the structure is all of it."""
    return float(np.interp(-min(percent, 100 - 1e-6), -volume_percent, doses))
