"""Turning a volume's array to run along the patient's axes, and back. No voxel is interpolated."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from sctnode.imaging.volume import Grid, Volume


@dataclass(frozen=True)
class Reorientation:
    order: tuple[int, ...]
    flipped: tuple[int, ...]

    @classmethod
    def upright(cls, grid: Grid) -> "Reorientation":
        """The reorientation after which z, y and x point as nearly as they can to the head, the back and the left."""
        directions = grid.index_to_patient[2::-1, 2::-1] / grid.spacing_mm
        order = max(permutations(range(3)), key=lambda order: np.abs(directions[range(3), order]).sum())
        return cls(order, tuple(axis for axis in range(3) if directions[axis, order[axis]] < 0))

    def of(self, volume: Volume) -> Volume:
        hu = np.flip(volume.hu.transpose(self.order), self.flipped)
        matrix = volume.grid.index_to_patient[:, [*(2 - axis for axis in self.order[::-1]), 3]]
        for axis in self.flipped:
            matrix[:, 3] += matrix[:, 2 - axis] * (hu.shape[axis] - 1)
            matrix[:, 2 - axis] *= -1
        return Volume(np.ascontiguousarray(hu), Grid(hu.shape, matrix))

    def undone(self, array: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.ascontiguousarray(np.flip(array, self.flipped).transpose(np.argsort(self.order)))
