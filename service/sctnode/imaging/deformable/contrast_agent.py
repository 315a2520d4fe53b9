"""Contrast agent that only the planning CT has. Its bright edge would drown the faint ones beside it."""

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, ramp
from sctnode.imaging.deformable.patient import Patient
from sctnode.imaging.resampling import values_on

# Empirical, from the pairs of tests/benchmarks/deformation.py.
_UNENHANCED_HU, _BRIGHT_HU = 50, 130
_NOISE_MM, _NEAR_MM = 2, 4
_CHANGED_SHARES, _BRIGHT_SHARES = (0.1, 0.3), (0.02, 0.1)  # after that blur


def without_contrast_agent(planned: Patient, today: Patient, changed: Tensor) -> Tensor:
    """The planned HU, no higher than muscle's around what has `changed`, unless today has bone or contrast there."""
    spacing_mm = today.grid.spacing_mm
    bright = (gaussian_mm(today.hu, _NOISE_MM, spacing_mm) > _BRIGHT_HU).float()
    near_change, near_bright = gaussian_mm(torch.stack([changed, bright]), _NEAR_MM, spacing_mm)
    gone = ramp(near_change, _CHANGED_SHARES) * (1 - ramp(near_bright, _BRIGHT_SHARES))
    return torch.lerp(planned.hu, planned.hu.clamp(max=_UNENHANCED_HU), values_on(planned.grid, gone, today.grid, 0))
