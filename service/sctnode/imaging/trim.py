"""The last, small correction of an image that is already close to HU: smooth offsets for air, tissue and bone."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.slabs import shrunk, voxelwise
from sctnode.imaging.flow import Neighbourhoods, Problem, biweight

HIGHEST_HU = 2200  # metal says nothing about tissue
SOFTENING_VOXELS = (0.5, 0.65, 0.65)  # makes a comparison blind to noise and to small misalignment
_LUNG_HU = -920  # at its darkest
_WINDOWS_MM = ((22, 0.002), (8, 0.004))  # each with the weight below which the wider one's offsets stand
_TOLERANCES = (1.6, 1.0)  # for each pass


def _air_and_bone(hu: Tensor) -> tuple[Tensor, Tensor]:
    return (hu / -1000).clamp_(0, 1), (hu - 100).clamp_(0, HIGHEST_HU).div_(1000)


def _offset_at(offsets: Tensor, air: Tensor, bone: Tensor) -> Tensor:
    """Each voxel's offset, from those of the three classes."""
    of_air, of_tissue, of_bone = offsets
    return torch.lerp(of_tissue, of_air, air).addcmul_(of_bone, bone)


def _by_class(tolerance: float, hu: Tensor, planned: Tensor, trust: Tensor, offsets: Tensor) -> Problem:
    residual, (air, bone) = hu - planned, _air_and_bone((hu + planned) / 2)
    left = (residual - _offset_at(offsets, air, bone)).div_((120 + 200 * air + 500 * bone).mul_(tolerance))
    return (air, 1 - air, bone), residual, biweight(left).mul_(trust)


def _trimmed(hu: Tensor, offsets: Tensor) -> Tensor:
    return hu - _offset_at(offsets, *_air_and_bone(hu))


def _trimmed_but_for_air(hu: Tensor, offsets: Tensor) -> Tensor:
    trimmed, plain_air = _trimmed(hu, offsets), ((_LUNG_HU - hu) / 50).clamp_(0, 1)
    return trimmed.addcmul_((trimmed - hu).clamp_(min=0), plain_air, value=-1)


@dataclass(frozen=True)
class Reference:
    """The planning CT on a coarse grid, softened and bent onto today's anatomy."""

    hu: Tensor
    trust: Tensor  # 1 in the field of view
    local: Neighbourhoods

    def _offsets(self, hu: Tensor) -> Tensor:
        """By how much each class is too bright, on the lattice. Anatomy that has changed is left out."""
        hu = gaussian(shrunk(hu, self.hu.shape).clamp(-1000, HIGHEST_HU), SOFTENING_VOXELS)
        local = self.local
        offsets, unit = hu.new_zeros(3, *local.lattice), torch.eye(3, device=hu.device)
        for tolerance in _TOLERANCES:
            normal, pull = local.least_squares(partial(_by_class, tolerance), hu, self.hu, self.trust, offsets)
            offsets = torch.zeros_like(offsets)
            for window_mm, doubt in _WINDOWS_MM:
                near = local.blurred(normal, window_mm).permute(2, 3, 4, 0, 1) + doubt * unit
                unexplained = local.blurred(pull - (normal * offsets).sum(1), window_mm).permute(1, 2, 3, 0)
                offsets = offsets + torch.linalg.solve(near, unexplained).permute(3, 0, 1, 2)
        return offsets

    def trimmed(self, hu: Tensor) -> Tensor:
        """An image over the same extent, on any grid, brought to this one's grey scale."""
        return voxelwise(_trimmed, hu.shape, hu, self._offsets(hu))

    def trimmed_but_for_air(self, hu: Tensor) -> Tensor:
        """The offset for air is measured mostly at edges, and must not lift what a model has made plain air."""
        return voxelwise(_trimmed_but_for_air, hu.shape, hu, self._offsets(hu))
