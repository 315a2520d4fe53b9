"""Local averages and local least squares, for fitting smooth fields to a volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, resize
from sctmodels.arrays.slabs import averages

Problem = tuple[Sequence[Tensor], Tensor, Tensor]  # the terms to fit, their target, and each voxel's weight
Equations = tuple[Tensor, Tensor]  # the matrix and the right-hand side, for each node of the lattice


@dataclass(frozen=True)
class Neighbourhoods:
    """Local averages of a volume. They are kept on a coarse lattice, where they cost next to nothing."""

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    cell_mm: float = 8  # about the spacing of the lattice

    @property
    def lattice(self) -> list[int]:
        sizes = zip(self.shape, self.spacing_mm, strict=True)
        return [min(max(round(size * step / self.cell_mm), 2), size) for size, step in sizes]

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

    def least_squares(self, problem: Callable[..., Problem], *volumes: Tensor) -> Equations:
        """The pooled normal equations of `problem(*volumes)`."""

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
