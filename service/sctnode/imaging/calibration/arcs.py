"""Rings, crescents and the rim of the field of view: sharp across the radius, and smooth along the gantry's turn."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, softshrink

from sctmodels.arrays.filters import gaussian, gradient, length_squared, resize
from sctnode.imaging.calibration.scans import SOFT_HU, Gantry
from sctnode.imaging.neighbourhoods import Neighbourhoods
from sctnode.imaging.volume import Grid

_ANGLES = 180
_SLAB_MM = 10
# An arc must be so long, and reach so far along z, that no change in the patient is likely to have its shape.
_ALONG_DEGREES, _ALONG_Z_MM = 13, 18
_INNERMOST_MM = (40, 70)  # nearer to the axis an arc is too short to tell; between these radii it fades in
# Empirical, from the simulated validation scans of tests/benchmarks/changes.py.
_LEAST_WEIGHT = 0.02
_NOISE_HU = 10
_WIDEST_CRESCENT_MM, _HIGHEST_CRESCENT_HU = 8, 600
_EDGE_HU_PER_MM = 15  # a slope that halves a voxel's weight
_CRESCENT_PASSES = 2  # each finds about half of what is left


def find_arcs(misfit_hu: Tensor, weight: Tensor, grid: Grid, gantry: Gantry) -> Tensor:
    """The part of the misfit that follows circles around the axis, over the same extent in thicker slices."""
    (slice_mm, pixel_mm, _), device = grid.spacing_mm, weight.device
    slabs = max(round(len(weight) * slice_mm / _SLAB_MM), 1)
    sums = resize(torch.stack([misfit_hu * weight, weight]), (slabs, *grid.shape[1:]))

    radii = math.ceil(gantry.radius_mm / pixel_mm) + 2
    radius_mm = (torch.arange(radii, device=device) + 0.5) * pixel_mm
    angle = ((torch.arange(_ANGLES, device=device) + 0.5) * (2 * math.pi / _ANGLES) - math.pi)[:, None]
    ways = zip(gantry.axis_mm, (angle.sin(), angle.cos()), grid.shape[1:], grid.spacing_mm[1:], strict=True)
    y, x = ((axis_mm + radius_mm * way) / (size * step) * 2 - 1 for axis_mm, way, size, step in ways)
    polar = grid_sample(sums, torch.stack([x, y], -1).expand(2, -1, -1, -1), align_corners=False)
    thrice = gaussian(polar.repeat(1, 1, 3, 1), (_ALONG_Z_MM / _SLAB_MM, _ALONG_DEGREES * _ANGLES / 360, 0))
    total, mass = thrice[:, :, _ANGLES : 2 * _ANGLES]
    outer = ((radius_mm - _INNERMOST_MM[0]) / (_INNERMOST_MM[1] - _INNERMOST_MM[0])).clamp(0, 1)
    arcs = softshrink(total / (mass + _LEAST_WEIGHT), _NOISE_HU) * outer

    y, x = gantry.from_axis_mm(grid, device)
    at = torch.stack([torch.hypot(y, x) / (radii * pixel_mm) * 2 - 1, torch.atan2(y, x) / math.pi], -1)
    return grid_sample(arcs[None], at[None], padding_mode="border", align_corners=False)[0]


def find_crescents(today_hu: Tensor, planned_hu: Tensor, seen: Tensor, grid: Grid, gantry: Gantry) -> Tensor:
    """Only the narrow arcs, measured in soft tissue. A wide change adds nothing to them, so none is left out."""
    local, misfit_hu = Neighbourhoods(grid.shape, grid.spacing_mm), today_hu - planned_hu
    soft = seen & (planned_hu.abs() < SOFT_HU) & (misfit_hu.abs() < _HIGHEST_CRESCENT_HU)
    weight = soft / (1 + length_squared(gradient(planned_hu, grid.spacing_mm)) / _EDGE_HU_PER_MM**2)
    found_hu = torch.zeros_like(misfit_hu)
    for _ in range(_CRESCENT_PASSES):
        left_hu = misfit_hu - found_hu
        total, mass = local.blurred(local.pooled(torch.stack([left_hu * weight, weight])), _WIDEST_CRESCENT_MM)
        found_hu += resize(
            find_arcs(left_hu.sub_(local.spread(total / (mass + 1e-3))), weight, grid, gantry), grid.shape
        )
    return found_hu
