"""How tissue resists a deformation, and the shift at which it balances the images' pull."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from sctmodels.arrays.lines import LineMap

_DAMPING = 0.002  # keeps a step short where the images say nothing
_ITERATIONS = 6  # the next step goes on where these stop
_TINY = 1e-20


def _differences(field: Tensor) -> Tensor:
    """To the next node along z, y and x, stacked in front. They are zero at the last node."""
    result = field.new_zeros(3, *field.shape)
    for dim, out in zip((-3, -2, -1), result, strict=True):
        count = field.shape[dim] - 1
        torch.sub(field.narrow(dim, 1, count), field.narrow(dim, 0, count), out=out.narrow(dim, 0, count))
    return result


def _gathered(differences: Tensor) -> Tensor:
    """The transpose of `_differences`: minus the divergence."""
    result = torch.zeros_like(differences[0])
    for dim, along in zip((-3, -2, -1), differences, strict=True):
        count = along.shape[dim] - 1
        result.narrow(dim, 1, count).add_(along.narrow(dim, 0, count))
        result.narrow(dim, 0, count).sub_(along.narrow(dim, 0, count))
    return result


@lru_cache(64)
def _cosines(size: int) -> tuple[LineMap, LineMap]:
    """The discrete cosine transform, and its inverse."""
    matrix = dct(np.eye(size, dtype=np.float32), norm="ortho", axis=0)
    return LineMap(matrix), LineMap(matrix.T.copy())


def _transformed(field: Tensor, inverse: bool) -> Tensor:
    for axis, size in enumerate(field.shape[1:]):
        field = _cosines(size)[inverse].along(field, axis)
    return field


@dataclass(frozen=True)
class Elasticity:
    """The weights of an energy on a lattice of nearly cubic cells, beside a misfit that costs 1 per mm² at an edge."""

    stretching_mm2: float  # on the shift's squared gradient
    bending_mm4: float  # on its squared Laplacian
    firmness: Tensor | float = 1.0  # each node's multiple of those two
    rigidity_mm2: Tensor | None = None  # each node's weight on strain, which leaves it free to turn

    def _resistance(self, cell_mm: float) -> Callable[[Tensor], Tensor]:
        stretching = self.firmness * (self.stretching_mm2 / cell_mm**2)
        bending = self.firmness * (self.bending_mm4 / cell_mm**4)
        rigidity = None if self.rigidity_mm2 is None else self.rigidity_mm2 / cell_mm**2
        along = stretching if rigidity is None else stretching + rigidity

        def force(shift_mm: Tensor) -> Tensor:
            slopes = _differences(shift_mm)
            stress = _differences(_gathered(slopes).mul_(bending))
            if rigidity is not None:
                stress.addcmul_(slopes.transpose(0, 1), rigidity)
            return _gathered(stress.add_(slopes.mul_(along)))

        return force

    def balanced(self, shift_mm: Tensor, normal: Tensor, pull: Tensor, cell_mm: float) -> Tensor:
        """The shift after a Gauss-Newton step on the misfit, whose normal equations are given for each node.

        It is found by conjugate gradients. Their preconditioner is the exact solution for even tissue, in cosines.
        """
        resistance = self._resistance(cell_mm)
        z, y, x = (
            (2 - 2 * torch.cos(torch.arange(size, device=pull.device) * (math.pi / size))) / cell_mm**2
            for size in pull.shape[1:]
        )
        waves = z[:, None, None] + y[:, None] + x
        usual = normal.diagonal().mean() + _DAMPING
        compliance = 1 / (usual + waves * (self.stretching_mm2 + waves * self.bending_mm4))
        shift_mm, left = shift_mm.clone(), pull - resistance(shift_mm)
        direction, last = torch.zeros_like(left), left.new_ones(())
        for _ in range(_ITERATIONS):
            eased = _transformed(_transformed(left, False).mul_(compliance), True)
            size = torch.dot(left.flatten(), eased.flatten())
            direction, last = eased.addcmul_(direction, size / last), size + _TINY
            force = resistance(direction).add_(direction, alpha=_DAMPING)
            for column, component in zip(normal, direction, strict=True):
                force.addcmul_(column, component)
            length = size / (torch.dot(direction.flatten(), force.flatten()) + _TINY)
            shift_mm.addcmul_(direction, length)
            left.addcmul_(force, -length)
        return shift_mm
