"""A smooth displacement between two images of one patient, so that calibration compares like tissue with like."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.filters import gaussian_mm, gradient, length_squared, resize

_LATTICE_MM = 8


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

    def least_squares(self, terms: Sequence[Tensor], target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled normal equations for fitting `terms` to `target`: the matrix, and the right-hand side."""
        normal = target.new_empty(len(terms), len(terms), *self.lattice)
        pull = torch.empty_like(normal[0])
        for row, term in enumerate(terms):
            weighted = term * weight
            pull[row] = self.pooled(weighted * target)
            for column in range(row + 1):
                normal[row, column] = normal[column, row] = self.pooled(weighted * terms[column])
        return normal, pull


def biweight(misfit: Tensor) -> Tensor:
    """Tukey's weight, which falls from 1 to 0 at a misfit of 1. It overwrites its argument."""
    return misfit.square_().clamp_(max=1).sub_(1).square_()


def flow_step(fixed: Tensor, moved: Tensor, trust: Tensor, local: Neighbourhoods, window_mm: float) -> Tensor:
    """How much farther, in mm on the lattice, to look in `moved` for what `fixed` shows (Lucas and Kanade)."""
    slope, residual = gradient((fixed + moved) / 2, local.spacing_mm), fixed - moved
    # Every edge counts alike, however strong, and what no small shift can explain counts little.
    steepness = length_squared(slope).addcmul_(residual, residual, value=0.25).add_(30**2)
    normal, pull = local.least_squares(slope.unbind(), residual, trust / steepness)
    normal = local.blurred(normal, window_mm).permute(2, 3, 4, 0, 1) + 0.006 * torch.eye(3, device=fixed.device)
    pull = local.blurred(pull, window_mm).permute(1, 2, 3, 0)
    return local.blurred(torch.linalg.solve(normal, pull).permute(3, 0, 1, 2), window_mm / 2)
