"""The 3D gamma index.

Around each reference point, the evaluated dose is read on spheres a tenth of the distance criterion apart. These
thousands of offsets form a tree, and a branch is skipped where the local gradient shows that it cannot do better.
The result is that of trying them all. Distances are in units of the distance criterion, doses of the dose criterion.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter
from torch import Tensor

from sctmodels.arrays.sampling import sample
from sctnode.dose.distribution import Dose
from sctnode.dose.records import Criterion
from sctnode.imaging.volume import Floats, Mask

STEPS = 10  # spheres within the distance criterion
CELL_SIZES = (0.8, 0.4, 0.2)
POINTS_AT_ONCE = 4096
ROUNDING = 2e-6  # in gamma squared: a dose shifted by exactly the distance criterion passes
MAP_LIMIT = 2.0
EDGE_MM = 1e-3


@dataclass(frozen=True, eq=False)
class _Level:
    """Groups of offsets. Those under group `i` of the level above run from `first[i]` for `count[i]`."""

    first: Tensor
    count: Tensor
    probe: Tensor  # [group, (x, y, z)]: one offset of each
    spread: Tensor  # how far from the probe the others lie
    nearest: Tensor  # the length of the shortest


def pass_rate(reference: Dose, evaluated: Dose, where: Mask, criterion: Criterion, full_dose: float) -> float:
    """The percentage of the reference voxels in `where` with a gamma of at most 1. Global gamma is of `full_dose`."""
    squares = _least_squares(reference, evaluated, where, criterion, full_dose, 1, 1 + ROUNDING)
    return float(100 * np.sum(squares <= 1 + ROUNDING) / max(np.sum(~np.isnan(squares)), 1))


def gamma_values(reference: Dose, evaluated: Dose, where: Mask, criterion: Criterion, full_dose: float) -> Floats:
    """Gamma itself, up to MAP_LIMIT, which takes longer."""
    return np.sqrt(_least_squares(reference, evaluated, where, criterion, full_dose, MAP_LIMIT, 0)).clip(0, MAP_LIMIT)


def offsets(limit: float) -> NDArray[np.float64]:
    """Rings of latitude on each sphere, with points at most a step apart. The six axes are among them."""
    rings = []
    for sphere in range(1, round(limit * STEPS) + 1):
        for polar in np.linspace(0, np.pi, 2 * int(np.ceil(np.pi * sphere / 2)) + 1):
            around = max(4 * int(np.ceil(np.pi * sphere * np.sin(polar) / 2 - 1e-9)), 1)
            azimuth = np.arange(around) * 2 * np.pi / around
            ring = np.full(around, np.cos(polar)), np.sin(polar) * np.sin(azimuth), np.sin(polar) * np.cos(azimuth)
            rings.append(np.column_stack(ring) * sphere / STEPS)
    return np.concatenate(rings)


def _least_squares(
    reference: Dose, evaluated: Dose, where: Mask, criterion: Criterion, full_dose: float, limit: float, enough: float
) -> Floats:
    """Gamma squared. The search at a point ends once that is down to `enough`.

    The evaluated dose is never extrapolated. Points over MAP_LIMIT distance criteria outside its grid get NaN.
    """
    to_index = np.linalg.inv(evaluated.grid.index_to_patient)
    matrix = to_index @ reference.grid.index_to_patient
    centres = torch.tensor(np.argwhere(where) @ matrix[2::-1, 2::-1].T + matrix[2::-1, 3], dtype=torch.float32)
    wanted = torch.from_numpy(reference.values[where])
    tolerance = criterion.dose_percent / 100 * (wanted if criterion.local else torch.full_like(wanted, full_dose))
    steepest = torch.from_numpy(_steepest_near(evaluated, limit * criterion.distance_mm))
    sizes = torch.tensor(evaluated.grid.shape)
    slope = (
        steepest[tuple(centres.round().long().clamp(min=0).minimum(sizes - 1).T)] * criterion.distance_mm / tolerance
    )
    values = torch.from_numpy(evaluated.values)
    index_steps = torch.tensor(to_index[2::-1, :3].T * criterion.distance_mm, dtype=torch.float32)

    def misfit(point: Tensor, at: Tensor) -> Tensor:
        return (sample(values, at.T[:, None, None]).flatten() - wanted[point]).abs_() / tolerance[point]

    def outside_mm(at: Tensor) -> Tensor:
        return ((at - at.clamp(min=0).minimum(sizes - 1)) * torch.tensor(evaluated.grid.spacing_mm)).norm(dim=1)

    if not len(wanted):
        return wanted.numpy()
    in_place = misfit(torch.arange(len(wanted)), centres) ** 2
    best = torch.where(outside_mm(centres) < EDGE_MM, in_place, torch.inf)
    best[outside_mm(centres) > MAP_LIMIT * criterion.distance_mm] = torch.nan
    ceiling = limit**2 + ROUNDING
    undecided = ((best > enough) & (in_place / (1 + slope**2) <= ceiling)).nonzero().flatten()
    for point in undecided.split(POINTS_AT_ONCE):
        group = torch.zeros_like(point)
        for level in _tree(limit):
            if not len(point):
                break
            point, group = _descend(level, point, group)
            probe = level.probe[group]
            at = centres[point] + probe @ index_steps
            gap = misfit(point, at)
            found = torch.where(outside_mm(at) < EDGE_MM, gap**2 + (probe**2).sum(1), torch.inf)
            best.scatter_reduce_(0, point, found, "amin")
            floor = level.nearest[group] ** 2 + (gap - slope[point] * level.spread[group]).clamp_(min=0) ** 2
            so_far = best[point]
            hopeful = (so_far > enough) & (floor < so_far.clamp(max=ceiling))
            point, group = point[hopeful], group[hopeful]
    return best.numpy()


def _descend(level: _Level, point: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
    counts = level.count[group]
    parent = torch.repeat_interleave(counts)
    return point[parent], torch.arange(len(parent)) + (level.first[group] - counts.cumsum(0) + counts)[parent]


def _steepest_near(dose: Dose, reach_mm: float) -> Floats:
    """For each voxel, a bound on the gradient per mm within `reach_mm` of any point in it."""
    spans = [2 * int(np.ceil(0.5 + reach_mm / step)) for step in dose.grid.spacing_mm]
    squares = np.zeros_like(dose.values)
    for axis, step in enumerate(dose.grid.spacing_mm):
        rises = np.abs(np.diff(dose.values, axis=axis, prepend=dose.values.take([0], axis)))
        sizes = [span + (other != axis) for other, span in enumerate(spans)]
        # A rise is stored at the later of its two voxels, and an even window reaches further back than forward.
        origins = [-(other == axis) for other in range(3)]
        squares += (maximum_filter(rises, sizes, mode="nearest", origin=origins) / step) ** 2
    return np.sqrt(squares)


@cache
def _tree(limit: float) -> tuple[_Level, ...]:
    points = offsets(limit)
    cells = [np.floor((points + CELL_SIZES[0] / 2) / size) for size in CELL_SIZES]
    order = np.lexsort(np.hstack(cells).T[::-1])
    changes = [np.diff(cell[order], axis=0, prepend=np.inf).any(1) for cell in cells]
    starts = [np.zeros(1, int), *map(np.flatnonzero, changes), np.arange(len(points))]
    return tuple(_levels(points[order], starts))


def _levels(points: NDArray[np.float64], starts: list[NDArray[np.intp]]) -> Iterator[_Level]:
    for above, own in pairwise(starts):
        sizes = np.diff(own, append=len(points))
        group = np.repeat(np.arange(len(own)), sizes)
        middles = np.add.reduceat(points, own) / sizes[:, None]
        probe = points[np.lexsort((np.linalg.norm(points - middles[group], axis=1), group))[own]]
        spread = np.maximum.reduceat(np.linalg.norm(points - probe[group], axis=1), own)
        nearest = np.minimum.reduceat(np.linalg.norm(points, axis=1), own)
        first = np.searchsorted(own, above)
        lengths = (torch.tensor(each, dtype=torch.float32) for each in (probe, spread, nearest))
        yield _Level(torch.tensor(first), torch.tensor(np.diff(first, append=len(own))), *lengths)
