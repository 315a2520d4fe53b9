"""The last, small correction of an image that is already close to HU: smooth offsets for air, tissue and bone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.filters import gaussian, resize
from sctnode.imaging.flow import Neighbourhoods

HIGHEST_HU = 2200  # metal says nothing about tissue
SOFTENING_VOXELS = (0.5, 0.65, 0.65)  # makes a comparison blind to noise and to small misalignment
_WINDOWS_MM = ((22, 0.002), (8, 0.004))  # each with the weight below which the wider one's offsets stand
_TOLERANCES = (1.6, 1.0)  # for each pass


def _shares(hu: Tensor) -> Tensor:
    air = (hu / -1000).clamp_(0, 1)
    return torch.stack([air, 1 - air, (hu - 100).clamp_(0, HIGHEST_HU) / 1000])


@dataclass(frozen=True)
class Reference:
    """The planning CT on a coarse grid, softened and bent onto today's anatomy."""

    hu: Tensor
    trust: Tensor  # 1 in the field of view
    local: Neighbourhoods

    def _offsets(self, hu: Tensor) -> Tensor:
        """By how much each class is too bright, on the lattice. Anatomy that has changed is left out."""
        local, residual, shares = self.local, hu - self.hu, _shares((hu + self.hu) / 2)
        misfit = (120 + 200 * shares[0] + 500 * shares[2]).reciprocal_()
        offsets, unit = hu.new_zeros(3, *local.lattice), torch.eye(3, device=hu.device)
        for tolerance in _TOLERANCES:
            left = (residual - (local.spread(offsets) * shares).sum(0)) * misfit / tolerance
            weighted = shares * (self.trust * (1 - left.square()).clamp_(min=0).square())
            normal, pull = local.pooled(weighted[:, None] * shares), local.pooled(weighted * residual)
            offsets = torch.zeros_like(offsets)
            for window_mm, doubt in _WINDOWS_MM:
                near = local.blurred(normal, window_mm).permute(2, 3, 4, 0, 1) + doubt * unit
                unexplained = local.blurred(pull - (normal * offsets).sum(1), window_mm).permute(1, 2, 3, 0)
                offsets = offsets + torch.linalg.solve(near, unexplained).permute(3, 0, 1, 2)
        return offsets

    def trimmed(self, hu: Tensor) -> Tensor:
        """An image over the same extent, on any grid, brought to this one's grey scale."""
        coarse = gaussian(resize(hu, self.hu.shape).clamp(-1000, HIGHEST_HU), SOFTENING_VOXELS)
        return hu - (resize(self._offsets(coarse), hu.shape) * _shares(hu)).sum(0)
