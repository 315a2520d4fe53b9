"""How well two registered images agree, place by place."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm, gradient, length_squared

_SOFTENING_MM, _WINDOW_MM = 1.5, 6
_FAINT_HU_PER_MM = 8  # about the slope of a CBCT's noise and streaks, after that softening
_CLEAR_HU_PER_MM, _NEARBY_MM = 3 * _FAINT_HU_PER_MM, 4
_LEAST_TRUST = 0.05


def _slopes(hu: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    return gradient(gaussian_mm(hu, _SOFTENING_MM, spacing_mm), spacing_mm)


def edges_nearby(hu: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """From 0, where the image is flat and gives a registration nothing to follow, to 1 among clear edges."""
    steepness = length_squared(_slopes(hu, spacing_mm))
    return gaussian_mm(steepness / (steepness + _CLEAR_HU_PER_MM**2), _NEARBY_MM, spacing_mm)


def local_match(today_hu: Tensor, moved_hu: Tensor, trust: Tensor, spacing_mm: Sequence[float]) -> Tensor:
    """From 1, where the edges within a centimetre lie on their twins, to 0, where they have nothing in common.

    Faint and strong edges count alike. Where there is none to disagree, it is near 1; with nothing to trust, NaN.
    """
    today, moved = _slopes(today_hu, spacing_mm), _slopes(moved_hu, spacing_mm)
    steepness = length_squared(today) + length_squared(moved)
    weight = trust / (steepness + 2 * _CLEAR_HU_PER_MM**2)
    sums = torch.stack([weight * length_squared(today - moved), weight * (steepness + 2 * _FAINT_HU_PER_MM**2), trust])
    apart, whole, trusted = gaussian_mm(sums, _WINDOW_MM, spacing_mm)
    return (1 - apart / whole).clamp_(0, 1).masked_fill_(trusted < _LEAST_TRUST, torch.nan)
