"""The residual correction of an image that is already close to HU: smooth offsets for air, tissue and bone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.slabs import shrunk
from sctnode.imaging.calibration.scans import BONE_HU, HIGHEST_HU
from sctnode.imaging.neighbourhoods import Neighbourhoods, Problem, biweight
from sctnode.imaging.volume import AIR_HU

SOFTENING_VOXELS = (0.5, 0.65, 0.65)  # makes a comparison blind to noise and to small misalignment
# Empirical, from the simulated validation scans of tests/benchmarks/changes.py.
_WINDOWS = (22, 0.04), (8, 0.08)  # each in mm, with the weight below which the wider one's offsets stand
_TOLERANCE_HU = (120, 200, 500)  # the misfit that gets no weight: in tissue, more in air, more for 1000 HU of bone
_TOLERANCES = (1.6, 1.0)  # times that, in each pass


def _air_and_bone(hu: Tensor) -> tuple[Tensor, Tensor]:
    return (hu / AIR_HU).clamp_(0, 1), (hu - BONE_HU).clamp_(0, HIGHEST_HU).div_(1000)


def _offset_at(offsets: Tensor, air: Tensor, bone: Tensor) -> Tensor:
    """Each voxel's offset, from those of the three classes."""
    of_air, of_tissue, of_bone = offsets
    return torch.lerp(of_tissue, of_air, air).addcmul_(of_bone, bone)


def _by_class(tolerance: float, hu: Tensor, planned: Tensor, trust: Tensor, offsets: Tensor) -> Problem:
    residual, (air, bone) = hu - planned, _air_and_bone((hu + planned) / 2)
    in_tissue, in_air, in_bone = _TOLERANCE_HU
    left = (residual - _offset_at(offsets, air, bone)).div_((in_tissue + in_air * air + in_bone * bone).mul_(tolerance))
    return (air, 1 - air, bone), residual, biweight(left).mul_(trust)


def less_offsets(hu: Tensor, offsets: Tensor) -> Tensor:
    """Both are on one grid."""
    return hu - _offset_at(offsets, *_air_and_bone(hu))


@dataclass(frozen=True)
class Reference:
    """What an image should show, on a coarse grid and softened: mostly the deformed planning CT."""

    hu: Tensor
    trust: Tensor  # each voxel's weight in a fit
    local: Neighbourhoods

    def softened(self, hu: Tensor) -> Tensor:
        """An image over the same extent, as this one would show it."""
        return gaussian(shrunk(hu, self.hu.shape).clamp(AIR_HU, HIGHEST_HU), SOFTENING_VOXELS)

    def offsets(
        self, softened_hu: Tensor, expected: Tensor, windows: Sequence[tuple[float, float]] = _WINDOWS
    ) -> Tensor:
        """By how much each class is too bright, on the lattice. Far from all that is trusted, `expected` stands."""
        local, offsets, unit = self.local, expected, torch.eye(3, device=expected.device)
        for tolerance in _TOLERANCES:
            normal, pull = local.least_squares(partial(_by_class, tolerance), softened_hu, self.hu, self.trust, offsets)
            offsets = expected
            for window_mm, doubt in windows:
                near = local.blurred(normal, window_mm).permute(2, 3, 4, 0, 1) + doubt * unit
                unexplained = local.blurred(pull - (normal * offsets).sum(1), window_mm).permute(1, 2, 3, 0)
                offsets = offsets + torch.linalg.solve(near, unexplained).permute(3, 0, 1, 2)
        return offsets
