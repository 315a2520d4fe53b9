"""All that one conversion has seen and made, upright and in the planning CT's frame."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from scipy.ndimage import minimum_filter
from torch import Tensor

from sctmodels.arrays.filters import resize
from sctmodels.arrays.slabs import shrunk
from sctmodels.arrays.threads import side_by_side
from sctmodels.inference import Prediction
from sctnode.conversion.preparation import Prepared
from sctnode.imaging.body import find_body
from sctnode.imaging.resampling import coarsened
from sctnode.imaging.volume import Grid, Mask, Volume

COARSE_MM = 3
SOFT_HU = 150  # fat and muscle lie within so much of water
GAS_HU = -700


@dataclass(frozen=True)
class Coarse:
    """The box around the field of view, in voxels of about 3 mm, on which measuring is quick."""

    grid: Grid
    planning: Tensor
    synthetic: Tensor
    untrimmed: Tensor  # the model's own answer
    cbct: Tensor  # calibrated, whatever the model was given
    in_view: Tensor  # the share of each voxel
    unusable: Tensor  # the share that was measured, but too dark to use
    planned_body: Tensor
    body: Tensor

    @property
    def voxel_cc(self) -> float:
        return math.prod(self.grid.spacing_mm) / 1000

    @cached_property
    def inside(self) -> Tensor:
        return self.in_view > 0.98

    @cached_property
    def deep_soft_tissue(self) -> Tensor:
        """What was soft tissue at planning, a voxel clear of bone and air, and has become neither air nor gas."""
        soft = minimum_filter((self.planning.abs() < SOFT_HU).numpy(), 3)
        return torch.from_numpy(soft) & self.inside & (self.synthetic > GAS_HU)


@dataclass(frozen=True)
class Scene:
    cbct_sample: Volume  # a voxel every few millimetres
    planning: Volume
    synthetic: Volume
    prepared: Prepared
    today: Prediction  # before the trim

    @cached_property
    def coarse(self) -> Coarse:
        prepared, grid = self.prepared, coarsened(self.prepared.grid, COARSE_MM)
        scans = (torch.from_numpy(scan.hu[prepared.box]) for scan in (self.planning, self.synthetic))
        volumes = *scans, self.today.hu, prepared.in_view, prepared.unusable, prepared.raw
        planning, synthetic, untrimmed, in_view, unusable, raw = (shrunk(v, grid.shape) for v in volumes)
        finding_bodies = [partial(find_body, hu, grid.spacing_mm) for hu in (planning, synthetic)]
        bodies = side_by_side(finding_bodies, planning.device)
        others = untrimmed, prepared.calibration.hu(raw), in_view, unusable
        return Coarse(grid, planning, synthetic, *(volume.cpu() for volume in (*others, *bodies)))

    def in_box(self, values: Tensor) -> Tensor:
        """From the grid that the network worked on to the planning CT's voxels within `prepared.box`."""
        return resize(values, self.planning.hu[self.prepared.box].shape).cpu()

    @cached_property
    def field_of_view(self) -> Mask:
        """Where the synthetic CT is more today's than the planning CT's, on the whole grid."""
        mask = np.zeros(self.planning.grid.shape, np.bool_)
        mask[self.prepared.box] = (self.in_box(self.prepared.in_view) > 0.5).numpy()
        return mask
