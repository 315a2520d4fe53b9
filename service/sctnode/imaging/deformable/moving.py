"""A planning volume, as today's voxels of some size show it through a shift."""

import math

from torch import Tensor

from sctmodels.arrays.filters import gaussian, resize
from sctmodels.arrays.sampling import positions, sample
from sctnode.imaging.resampling import index_to_index, no_finer_than
from sctnode.imaging.volume import Grid


class Moving:
    """It is as blurred as `grid`'s voxels are, but kept on finer ones, so that reading between them blurs no more."""

    def __init__(self, values: Tensor, own: Grid, grid: Grid, voxel_mm: float) -> None:
        source = no_finer_than(own, (voxel_mm / 2,) * 3)
        # The variance of a box is a twelfth of its squared width. Reading between voxels adds two more twelfths.
        sigmas = [
            math.sqrt(max((new / old) ** 2 - 3, 0) / 12)
            for new, old in zip(grid.spacing_mm, source.spacing_mm, strict=True)
        ]
        self._values = gaussian(resize(values, source.shape), sigmas)
        self._home = positions(grid.shape, values.device, index_to_index(grid, source))
        self._step_mm = values.new_tensor(source.spacing_mm).view(3, 1, 1, 1)

    def __call__(self, shift_mm: Tensor) -> Tensor:
        return sample(self._values, resize(shift_mm / self._step_mm, self._home.shape[1:]).add_(self._home))
