"""All that one conversion has seen and made, upright and in the planning CT's frame."""

import math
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
    untrimmed: Tensor  # the model's own answer
    cbct: Tensor  # calibrated, whatever the model was given
    in_view: Tensor  # the share of each voxel
    illegible: Tensor  # the share that was measured, but too dark to use
    planned_body: Tensor
    body: Tensor

    @property
    def voxel_cc(self) -> float:
        return math.prod(self.grid.spacing_mm) / 1000

    @property
    def inside(self) -> Tensor:
        return self.in_view > 0.98


@dataclass(frozen=True)
class Scene:
    cbct: Volume
    planning: Volume
    synthetic: Volume
    prepared: Prepared
    today: Prediction  # before the trim

    @cached_property
    def coarse(self) -> Coarse:
        prepared, grid = self.prepared, coarsened(self.prepared.grid, COARSE_MM)
        scans = (torch.from_numpy(scan.hu[prepared.box]) for scan in (self.planning, self.synthetic))
        volumes = *scans, prepared.raw, prepared.in_view, prepared.illegible.float()
        planning, synthetic, raw, in_view, illegible = (resize(volume, grid.shape) for volume in volumes)
        bodies = (find_body(hu, grid.spacing_mm) for hu in (planning, synthetic))
        cbct = prepared.calibration.hu(raw).cpu()
        untrimmed = resize(self.today.hu, grid.shape).cpu()
        return Coarse(grid, planning, synthetic, untrimmed, cbct, in_view.cpu(), illegible.cpu(), *bodies)

    def in_box(self, values: Tensor) -> Tensor:
        """From the grid that the network worked on to the planning CT's voxels within `prepared.box`."""
        return resize(values, self.planning.hu[self.prepared.box].shape).cpu()

    @cached_property
    def field_of_view(self) -> Mask:
        """Where the synthetic CT is more today's than the planning CT's, on the whole grid."""
        mask = np.zeros(self.planning.grid.shape, np.bool_)
        mask[self.prepared.box] = (self.in_box(self.prepared.in_view) > 0.5).numpy()
        return mask
