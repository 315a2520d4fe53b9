"""A stomach or a rectum that holds gas on both days, but far more on one of them.

Its wall has moved farther than edges are matched. Gas that only one day shows says nothing about any wall.
"""

import math

import numpy as np
import torch
from scipy.ndimage import label
from torch import Tensor

from sctmodels.arrays.filters import gaussian, gaussian_mm, gradient, length_squared, ramp
from sctnode.imaging.body import filled
from sctnode.imaging.neighbourhoods import Equations, Neighbourhoods, Problem

_HOLLOW_HU, _GAS_HU = -600, -900  # lung lies between the two
_GAS_SHARE = 0.15  # of a hollow that is no lung, whose share is a few per cent
_LEAST_CC, _LEAST_CHANGE_CC, _MOST_CC = 3, 25, 700  # a sinus that fills changes by less
_NEAR_MM, _NEAR_LEVELS = 5, (0.02, 0.1)
_WALL_HU, _WALL_BLUR_VOXELS = (-200, -800), (0.6, 0.6, 0.6)
# Empirical, from the stomachs of tests/benchmarks/deformation.py and tests/unit/imaging/test_deformable.py.
_WEIGHT, _FAINT_PER_MM = 3, 0.04


def distended(today_hu: Tensor, planned_hu: Tensor, seen: Tensor, spacing_mm: tuple[float, ...]) -> Tensor | None:
    """1 in and around such pockets of gas, or None if there are none."""
    days = [(filled(hu > _HOLLOW_HU) & (hu < _HOLLOW_HU) & seen).cpu().numpy() for hu in (today_hu, planned_hu)]
    pockets, count = label(days[0] | days[1])
    gas = [hollow & (hu < _GAS_HU).cpu().numpy() for hollow, hu in zip(days, (today_hu, planned_hu), strict=True)]
    volumes_cc = (
        np.array([np.bincount(pockets[mask], minlength=count + 1) for mask in days + gas])
        * math.prod(spacing_mm)
        / 1000
    )
    less_cc, more_cc = np.sort(volumes_cc[:2], 0)
    chosen = (less_cc > _LEAST_CC) & (more_cc - less_cc > _LEAST_CHANGE_CC) & (more_cc < _MOST_CC)
    chosen &= volumes_cc[2:].sum(0) > _GAS_SHARE * (less_cc + more_cc)
    if not chosen.any():
        return None
    return ramp(gaussian_mm(torch.from_numpy(chosen[pockets]).to(today_hu), _NEAR_MM, spacing_mm), _NEAR_LEVELS)


def _pushed_wall(planned_slope: Tensor, misfit: Tensor, trust: Tensor) -> Problem:
    return planned_slope.unbind(), misfit, _WEIGHT * trust / (length_squared(planned_slope) + _FAINT_PER_MM**2)


def wall_equations(today_hu: Tensor, moved_hu: Tensor, trust: Tensor, local: Neighbourhoods) -> Equations:
    """They push the planned wall for as long as it has today's gas, or today's tissue, on both of its sides."""
    today, moved = (gaussian(ramp(hu, _WALL_HU), _WALL_BLUR_VOXELS) for hu in (today_hu, moved_hu))
    return local.least_squares(_pushed_wall, gradient(moved, local.spacing_mm), today - moved, trust)
