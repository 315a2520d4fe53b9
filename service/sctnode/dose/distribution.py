"""A dose on a grid."""

from dataclasses import dataclass

import numpy as np
import torch

from sctnode.imaging.resampling import values_on
from sctnode.imaging.volume import Floats, Grid


@dataclass(frozen=True, eq=False)
class Dose:
    values: Floats  # in Gy, unless its file says that they are relative
    grid: Grid

    def on(self, grid: Grid) -> Floats:
        """Trilinear values at the voxels of another grid, and NaN where this one does not reach."""
        return values_on(grid, torch.from_numpy(self.values), self.grid, np.nan).numpy()
