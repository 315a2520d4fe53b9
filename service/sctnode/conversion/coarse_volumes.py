"""The working grid in voxels of about 3 mm, on which the checks and the reported changes are quick."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from scipy.ndimage import minimum_filter
from torch import Tensor

from sctmodels.arrays.slabs import shrunk
from sctmodels.arrays.threads import side_by_side
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.imaging.body import find_body
from sctnode.imaging.calibration.scans import SOFT_HU
from sctnode.imaging.deformable import Registration
from sctnode.imaging.resampling import coarsened, values_on
from sctnode.imaging.volume import Grid, Volume

COARSE_MM = 3
GAS_HU = -700
_CLEAR_OF_THE_SKIN = 0.1  # of the blurred outline


@dataclass(frozen=True)
class CoarseVolumes:
    grid: Grid
    planning: Tensor
    synthetic: Tensor
    answer: Tensor  # the model's own, before the residual correction
    cbct: Tensor  # calibrated, whatever the model was given
    in_view: Tensor  # the share of each voxel
    unusable: Tensor  # the share that was measured, but too dark or bright to use
    planned_body: Tensor
    body: Tensor
    bent: Tensor  # the planning CT's patient alone, deformed as at the seam
    unbent: Tensor  # where the planning CT is not its patient. A thick couch may be in the bodies above even so.
    near_supports: Tensor  # where the skin cannot be told from a solid couch top or base plate

    @classmethod
    def of(
        cls, cbct: CalibratedCbct, answer_hu: Tensor, synthetic_ct: Volume, registration: Registration
    ) -> "CoarseVolumes":
        inputs, grid = cbct.inputs, coarsened(cbct.inputs.grid, COARSE_MM)
        scans = (torch.from_numpy(scan.hu[inputs.box]) for scan in (inputs.planning, synthetic_ct))
        volumes = *scans, answer_hu, cbct.in_view, inputs.measured & ~cbct.usable, inputs.raw
        planning, synthetic, answer, in_view, unusable, raw = (shrunk(volume, grid.shape) for volume in volumes)
        bodies = side_by_side(
            [partial(find_body, hu, grid.spacing_mm) for hu in (planning, synthetic)], planning.device
        )
        planned, near_supports = inputs.planned_body().to_bend, inputs.planned_body().near_supports_on(grid)
        bent = registration.rough.carried(planned.hu, planned.grid, grid)
        unbent = values_on(grid, planned.outline, planned.grid, 0) < _CLEAR_OF_THE_SKIN
        others = answer, cbct.calibration.hu(raw), in_view, unusable
        at_the_seam = bent, unbent, near_supports
        return cls(grid, planning, synthetic, *(volume.cpu() for volume in (*others, *bodies, *at_the_seam)))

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
