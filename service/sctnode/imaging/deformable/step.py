"""One step of the registration: Gauss-Newton on a robust misfit of two images and the tissue's elastic energy."""

import math
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from sctmodels.arrays.filters import gradient, length_squared
from sctnode.imaging.deformable.elasticity import Elasticity
from sctnode.imaging.deformable.folding import unfolded
from sctnode.imaging.neighbourhoods import Equations, Neighbourhoods, Problem

_NOISE = 0.1  # of a faint edge's squared slope: slopes that differ by less are alike


@dataclass(frozen=True)
class Matching:
    """How much each voxel counts. Every edge counts alike, however strong, as long as both images show it."""

    faint: float  # the slope per mm at which an edge counts half
    reach_mm: float  # a misfit that takes so long a shift to explain counts half
    strictness: float  # against an edge that only one image shows, as that of new gas. It narrows the reach.

    def _problem(self, todays_slope: Tensor, planned_slope: Tensor, misfit: Tensor, trust: Tensor) -> Problem:
        slope = torch.lerp(todays_slope, planned_slope, 0.5)
        steepness, unlike = length_squared(slope), length_squared(todays_slope - planned_slope)
        doubt = unlike.div_(steepness + _NOISE * self.faint**2).mul_(self.strictness).add_(1).square_()
        steepness.addcmul_(misfit, misfit, value=self.reach_mm**-2).add_(self.faint**2)
        return slope.unbind(), misfit, trust / doubt.mul_(steepness)

    def equations(self, today: Tensor, moved: Tensor, trust: Tensor, local: Neighbourhoods) -> Equations:
        """For bringing `moved` closer to `today`."""
        slopes = (gradient(image, local.spacing_mm) for image in (today, moved))
        return local.least_squares(self._problem, *slopes, today - moved, trust)


def improved(shift_mm: Tensor, local: Neighbourhoods, tissue: Elasticity, *equations: Equations) -> Tensor:
    """The next shift on the lattice. The equations are of images that `shift_mm` has carried."""
    normal, pull = (reduce(torch.add, parts) for parts in zip(*equations, strict=True))
    return unfolded(tissue.balanced(shift_mm, normal, pull, math.prod(local.lattice_mm) ** (1 / 3)), local.lattice_mm)
