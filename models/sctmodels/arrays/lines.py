"""Matrices that act on every line of a volume, as filters and resizing do."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_BAND_ROWS = (8, 8, 24)  # the fewest, along z, y and x
_FEW_VOXELS = 50_000


@dataclass(frozen=True, eq=False)
class LineMap:
    """Each row of the matrix gives one voxel of a new line. No row is all zeros."""

    matrix: NDArray[np.float32]

    @cached_property
    def _reach(self) -> tuple[list[int], list[int]]:
        """For each row, the start and the stop of the columns where it is not zero."""
        used = self.matrix != 0
        return used.argmax(1).tolist(), (used.shape[1] - used[:, ::-1].argmax(1)).tolist()

    def along(self, volume: Tensor, axis: int, wanted: slice = slice(None)) -> Tensor:
        """Along z, y or x (0, 1, 2), which are the last three axes. The new lines hold only the `wanted` voxels."""
        dim, matrix = volume.ndim - 3 + axis, self.matrix[wanted]
        lines = volume.reshape(math.prod(volume.shape[:dim]), volume.shape[dim], -1)
        result = volume.new_empty(len(lines), len(matrix), lines.shape[2])
        if not volume.is_cuda:
            self._by_bands(lines.numpy(), axis, wanted, result.numpy())
        elif axis == 2:
            torch.mm(lines[..., 0], volume.new_tensor(matrix).T, out=result[..., 0])
        else:
            torch.bmm(volume.new_tensor(matrix).expand(len(lines), -1, -1), lines, out=result)
        return result.view(*volume.shape[:dim], len(matrix), *volume.shape[dim + 1 :])

    def _by_bands(self, lines: NDArray[np.float32], axis: int, wanted: slice, result: NDArray[np.float32]) -> None:
        """Skipping the zeros keeps the time in proportion to the voxels. numpy is quicker at this than torch."""
        matrix, (starts, stops) = self.matrix[wanted], (ends[wanted] for ends in self._reach)
        middle, small = len(matrix) // 2, max(lines.size, result.size) < _FEW_VOXELS
        step = len(matrix) if small else max(_BAND_ROWS[axis], stops[middle] - starts[middle])
        with np.errstate(all="ignore"):
            for first in range(0, len(matrix), step):
                rows = slice(first, first + step)
                columns = slice(min(starts[rows]), max(stops[rows]))
                if axis == 2:
                    np.matmul(lines[:, columns, 0], matrix[rows, columns].T.copy(), out=result[:, rows, 0])
                else:
                    np.matmul(matrix[rows, columns], lines[:, columns], out=result[:, rows])
