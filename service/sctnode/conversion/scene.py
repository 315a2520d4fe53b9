"""All that one conversion has seen and made, upright and in the planning CT's frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sctmodels.filters import resize
from sctmodels.inference import Prediction
from sctnode.conversion.preparation import Prepared
from sctnode.imaging.body import find_body
from sctnode.imaging.resampling import coarsened
from sctnode.imaging.volume import Grid, Mask, Volume

COARSE_MM = 3


@dataclass(frozen=True)
class Coarse:
    """The box around the field of view, in voxels of about 3 mm, on which measuring is quick."""

    grid: Grid
    planning: Tensor
    synthetic: Tensor
    in_view: Tensor  # the share of each voxel
    planned_body: Tensor
    body: Tensor


@dataclass(frozen=True)
class Scene:
    cbct: Volume
    planning: Volume
    synthetic: Volume
    prepared: Prepared
    today: Prediction

    @cached_property
    def coarse(self) -> Coarse:
        grid, box = coarsened(self.prepared.grid, COARSE_MM), self.prepared.box
        planning, synthetic = (resize(torch.from_numpy(v.hu[box]), grid.shape) for v in (self.planning, self.synthetic))
        in_view = resize(self.prepared.in_view, grid.shape).cpu()
        bodies = (find_body(hu, grid.spacing_mm) for hu in (planning, synthetic))
        return Coarse(grid, planning, synthetic, in_view, *bodies)

    def in_box(self, values: Tensor) -> Tensor:
        """From the grid that the network worked on to the planning CT's voxels within `prepared.box`."""
        return resize(values, self.planning.hu[self.prepared.box].shape).cpu()

    @cached_property
    def field_of_view(self) -> Mask:
        """Where the synthetic CT is more today's than the planning CT's, on the whole grid."""
        mask = np.zeros(self.planning.grid.shape, np.bool_)
        mask[self.prepared.box] = (self.in_box(self.prepared.in_view) > 0.5).numpy()
        return mask
