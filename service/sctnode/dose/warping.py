"""Reading a dose at the places to which the voxels of another grid have moved."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.sampling import sample
from sctnode.dose.anatomy import PointMap
from sctnode.imaging.volume import Floats, Grid

VOXELS_AT_ONCE = 500_000


@dataclass(frozen=True, eq=False)
class Warp:
    indices: Tensor  # (z, y, x) in the dose's grid, for each voxel of the other

    @classmethod
    def of(cls, grid: Grid, to_dose: PointMap, dose_grid: Grid) -> "Warp":
        from_index = grid.index_to_patient[:3]
        indices = np.empty((3, np.prod(grid.shape)), np.float32)
        for start in range(0, indices.shape[1], VOXELS_AT_ONCE):
            voxels = np.arange(start, min(start + VOXELS_AT_ONCE, indices.shape[1]))
            points_mm = np.column_stack(np.unravel_index(voxels, grid.shape)[::-1]) @ from_index[:, :3].T
            indices[:, voxels] = dose_grid.indices_at(to_dose(points_mm + from_index[:, 3]))
        return cls(torch.from_numpy(indices).view(3, *grid.shape))

    def __call__(self, gy: Floats, outside: float | None = None) -> Floats:
        """Beyond the dose's grid: `outside`, or else the value at its edge."""
        return sample(torch.from_numpy(gy), self.indices, outside).numpy()
