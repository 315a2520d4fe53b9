"""A smooth displacement between two images of one patient, so that calibration compares like tissue with like."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, gradient, length_squared, resize
from sctmodels.arrays.slabs import averages

_LATTICE_MM = 8

Problem = tuple[Sequence[Tensor], Tensor, Tensor]  # the terms to fit, their target, and each voxel's weight


@dataclass(frozen=True)
class Neighbourhoods:
    """Local averages of a volume. They are kept on a coarse lattice, where they cost next to nothing."""

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]

    @property
    def lattice(self) -> list[int]:
        sizes = zip(self.shape, self.spacing_mm, strict=True)
        return [min(max(round(size * step / _LATTICE_MM), 2), size) for size, step in sizes]

    @property
    def lattice_mm(self) -> list[float]:
        return [size * step / few for size, step, few in zip(self.shape, self.spacing_mm, self.lattice, strict=True)]

    def pooled(self, volume: Tensor) -> Tensor:
        return resize(volume, self.lattice)

    def blurred(self, pooled: Tensor, sigma_mm: float) -> Tensor:
        return gaussian_mm(pooled, sigma_mm, self.lattice_mm)

    def spread(self, pooled: Tensor) -> Tensor:
        return resize(pooled, self.shape)

    def averages(self, function: Callable[..., Tensor], *volumes: Tensor) -> Tensor:
        """`pooled(function(*volumes))`, where those on the lattice are spread first."""
        return averages(function, self.shape, *volumes, to=self.lattice)

    def least_squares(self, problem: Callable[..., Problem], *volumes: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled normal equations of `problem(*volumes)`: the matrix, and the right-hand side."""

        def products(*slabs: Tensor) -> Tensor:
            terms, target, weight = problem(*slabs)
            factors = [*terms, target]
            pairs = [(row, column) for row in range(len(terms)) for column in range(row, len(factors))]
            weighted, result = [term * weight for term in terms], target.new_empty(len(pairs), *target.shape)
            for out, (row, column) in zip(result, pairs, strict=True):
                torch.mul(weighted[row], factors[column], out=out)
            return result

        sums = self.averages(products, *volumes)
        count = math.isqrt(2 * len(sums) + 2) - 1  # n terms give n (n + 3) / 2 sums
        rows, columns = torch.triu_indices(count, count + 1)
        both = sums.new_empty(count + 1, count + 1, *self.lattice)
        both[rows, columns] = both[columns, rows] = sums
        return both[:count, :count], both[:count, count]


def biweight(misfit: Tensor) -> Tensor:
    """Tukey's weight, which falls from 1 to 0 at a misfit of 1. It overwrites its argument."""
    return misfit.square_().clamp_(max=1).sub_(1).square_()


def _brightness_constancy(slope: Tensor, fixed: Tensor, moved: Tensor, trust: Tensor) -> Problem:
    residual = fixed - moved
    # Every edge counts alike, however strong, and what no small shift can explain counts little.
    steepness = length_squared(slope).addcmul_(residual, residual, value=0.25).add_(30**2)
    return slope.unbind(), residual, trust / steepness


def flow_step(fixed: Tensor, moved: Tensor, trust: Tensor, local: Neighbourhoods, window_mm: float) -> Tensor:
    """How much farther, in mm on the lattice, to look in `moved` for what `fixed` shows (Lucas and Kanade)."""
    slope = gradient(torch.lerp(fixed, moved, 0.5), local.spacing_mm)
    normal, pull = local.least_squares(_brightness_constancy, slope, fixed, moved, trust)
    normal = local.blurred(normal, window_mm).permute(2, 3, 4, 0, 1) + 0.006 * torch.eye(3, device=fixed.device)
    pull = local.blurred(pull, window_mm).permute(1, 2, 3, 0)
    return local.blurred(torch.linalg.solve(normal, pull).permute(3, 0, 1, 2), window_mm / 2)
