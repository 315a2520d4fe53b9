"""Voxel grids in patient space.

Arrays are indexed [z, y, x] (slice, row, column), and so are shapes and spacings. Points and 4x4 matrices are
in DICOM patient coordinates, (x, y, z) in mm.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

AIR_HU = -1000.0
_ROUNDING_MM = 1e-6

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Matrix = NDArray[np.float64]
Box = tuple[slice, ...]


def in_single_precision(matrix: Matrix) -> Matrix:
    """The shortest decimals that have the same 32 bits, which is all that a NIfTI-1 file keeps of a geometry."""
    return matrix.astype(np.float32).astype(str).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular, unsheared grid. `index_to_patient` takes (column, row, slice, 1) to that voxel's centre."""

    shape: tuple[int, ...]
    index_to_patient: Matrix

    @classmethod
    def axial(cls, shape: tuple[int, ...], spacing_mm: tuple[float, ...]) -> "Grid":
        """A grid along the patient's axes, centred on the origin."""
        steps = np.array(spacing_mm[::-1])
        matrix = np.diag([*steps, 1.0])
        matrix[:3, 3] = -steps * (np.array(shape[::-1]) - 1) / 2
        return cls(tuple(shape), matrix)

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        """3 mm is exactly that, however a file has rounded it, or that would decide how half a voxel is rounded."""
        steps = np.linalg.norm(self.index_to_patient[:3, :3], axis=0)[::-1].tolist()
        return tuple(round(mm, 3) if abs(mm - round(mm, 3)) < _ROUNDING_MM else mm for mm in steps)

    def indices_at(self, points_mm: NDArray[np.float64]) -> NDArray[np.float64]:
        """The (z, y, x) indices of (n, 3) points, stacked in front."""
        to_index = np.linalg.inv(self.index_to_patient)[2::-1]
        return to_index[:, :3] @ points_mm.T + to_index[:, 3:]

    def moved(self, matrix: Matrix) -> "Grid":
        """The same voxels, in the frame that `matrix` leads to."""
        return Grid(self.shape, matrix @ self.index_to_patient)

    def cropped(self, box: Box) -> "Grid":
        """The part under `box`, whose slices have a start and a stop and may reach past the grid."""
        shift = np.eye(4)
        shift[:3, 3] = [side.start for side in box[::-1]]
        return Grid(tuple(side.stop - side.start for side in box), self.index_to_patient @ shift)


@dataclass(frozen=True, eq=False)
class Volume:
    hu: Floats
    grid: Grid

    def moved(self, matrix: Matrix) -> "Volume":
        return Volume(self.hu, self.grid.moved(matrix))
