"""Carrying released energy through the patient along a fixed set of cones, with distances scaled by density.

The cones are fixed to the grid and not to a beam, so one pass serves all beams: each voxel feeds each cone by that
cone's angle to the beams that released energy there. Each face of the grid has its own cones, which advance together,
plane by plane.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from sctnode.dicom.completeness import Values
from sctnode.dose.kernels import POLAR_EDGES, Kernel

SIDE = 5  # cones along each side of a face, so 150 in all
SLOPES = (2 * np.arange(SIDE) + 1) / SIDE - 1  # in voxels aside for each plane
FACES = tuple(itertools.product(range(3), (1, -1)))  # the axis, and the way along it
POLAR_SAMPLES, AZIMUTHS = 3, 72  # by which a kernel's polar bin is shared among the cones
WIDEST_VARIANCE = 0.3  # in square voxels for each plane: about what three taps can give to any slope
THINNEST = 1e-3  # air's density
FLOOR_GY = 1e-15  # keeps what decays out of the denormal numbers, which are slow


def cone_shares(kernel: Kernel, axes: Sequence[Values], spacing_mm: Sequence[float]) -> Values:
    """The share of each [face, cone, range], for the mean of beams along those unit vectors of the grid's (z, y, x)."""
    within = (np.arange(POLAR_SAMPLES) + 0.5) / POLAR_SAMPLES
    polar = (POLAR_EDGES[:-1, None] + np.diff(POLAR_EDGES)[:, None] * within)[..., None, None]
    azimuth = 2 * np.pi / AZIMUTHS * (np.arange(AZIMUTHS) + within[:, None])[..., None]
    counts = np.zeros((len(FACES), SIDE, SIDE, len(polar)))
    for axis in axes:
        _, first, second = np.linalg.svd(axis[None])[2]
        rays = (
            np.cos(polar) * axis + np.sin(polar) * (np.cos(azimuth) * first + np.sin(azimuth) * second)
        ) / spacing_mm
        main = np.abs(rays).argmax(-1)
        lead = np.take_along_axis(rays, main[..., None], -1)
        aside = np.take_along_axis(rays, np.array([[1, 2], [0, 2], [0, 1]])[main], -1) / np.abs(lead)
        cell = ((aside + 1) * SIDE / 2).astype(int).clip(0, SIDE - 1)
        face, polar_bin = 2 * main + (lead[..., 0] < 0), np.arange(len(polar))[:, None, None]
        np.add.at(counts, (face, cell[..., 0], cell[..., 1], polar_bin), 1)
    return (counts / counts.sum((0, 1, 2))).reshape(len(FACES), SIDE**2, -1) @ kernel.shares.T


def transported(
    released: Tensor, shares: Values, kernel: Kernel, density: Tensor, spacing_mm: Sequence[float]
) -> Tensor:
    """The dose from `released` Gy, as [z, y, x, group of beams]. `shares` has `cone_shares` of each group."""
    dose, density = released.sum(-1), density.clamp(min=THINNEST)
    for face, (axis, way) in enumerate(FACES):
        across_mm = np.delete(spacing_mm, axis)
        step_mm = np.sqrt(spacing_mm[axis] ** 2 + np.add.outer(*(np.outer(across_mm, SLOPES) ** 2))).reshape(-1, 1)
        opacity = released.new_tensor((step_mm / kernel.ranges_mm).ravel())
        taps = _taps(kernel.ranges_mm.max() / spacing_mm[axis])
        onward = np.einsum("ai,bj->abij", taps, taps).reshape(-1, 9) * np.exp(-kernel.dilution_per_mm * step_mm)
        stencil = released.new_tensor(onward.repeat(len(kernel.ranges_mm), 0)).view(-1, 1, 3, 3)
        feeding = released.new_tensor(shares[:, face].reshape(len(shares), -1))
        planes = list(zip(released.unbind(axis), density.unbind(axis), dose.unbind(axis), strict=True))
        _sweep(planes[::way], feeding, opacity, stencil)
    return dose.clamp_(min=0)


def _taps(range_planes: float) -> Values:
    """How each slope's flow is shared among three voxels of the next plane.

    Sharing widens a cone. A flow along an axis would stay a line and overdose small fields at depth, so it is widened
    to what the cone's own width comes to over its range.
    """
    slopes = SLOPES[:, None]
    wanted = min(2 * range_planes * (2 / SIDE) ** 2 / 12, WIDEST_VARIANCE)
    more = (wanted - abs(slopes) * (1 - abs(slopes))).clip(0, 1 - abs(slopes))
    return (1 - abs(slopes + np.array([-1, 0, 1]))).clip(0) + more * [0.5, -1, 0.5]


def _sweep(planes: Sequence[tuple[Tensor, Tensor, Tensor]], feeding: Tensor, opacity: Tensor, stencil: Tensor) -> None:
    """Add to each plane's dose what flows into its voxels, less what flows out.

    A cone's flow is kept as the dose that it would give. In a voxel it relaxes towards what is released there.
    """
    shape, cones = planes[0][1].shape, len(opacity)
    flow = opacity.new_zeros(shape.numel(), cones)
    absorbed, excess = torch.empty_like(flow), torch.empty_like(flow)
    for released, density, dose in planes:
        torch.outer(density.flatten(), -opacity, out=absorbed).expm1_()
        torch.addmm(flow, released.flatten(0, 1) + FLOOR_GY, feeding, alpha=-1, out=excess).mul_(absorbed)
        dose.addcdiv_((excess @ opacity.reciprocal()).view(shape), density, value=-1)
        leaving = flow.add_(excess).view(1, *shape, cones).permute(0, 3, 1, 2)
        flow = conv2d(leaving, stencil, padding=1, groups=cones).permute(0, 2, 3, 1).reshape(-1, cones)
