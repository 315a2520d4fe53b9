"""Carrying released energy through the patient along a fixed set of cones, with distances scaled by density.

The cones are fixed to the grid and not to a beam, so one pass serves all beams: each voxel feeds each cone by that
cone's angle to the beams that released energy there. Each face of the grid has its own cones, which advance together,
plane by plane. Between two legs, the directions in each voxel are kept as a few spherical harmonics.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from sctnode.dicom.completeness import Values
from sctnode.dose.kernels import Kernel
from sctnode.dose.legs import DEGREES, POLAR_EDGES, Leg

SIDE = 5  # cones along each side of a face, so 150 in all
SLOPES = (2 * np.arange(SIDE) + 1) / SIDE - 1  # in voxels aside for each plane
FACES = tuple(itertools.product(range(3), (1, -1)))  # the axis, and the way along it
POLAR_SAMPLES, AZIMUTHS = 3, 72  # by which a kernel's polar bin is shared among the cones
WIDEST_VARIANCE = 0.3  # in square voxels for each plane: about what three taps can give to any slope
THINNEST = 1e-3  # air's density
DENSITY_STEP = 1e-3  # relative. Densities are rounded to it, so that what a voxel absorbs is looked up.
FLOOR_GY = 1e-15  # keeps what decays out of the denormal numbers, which are slow


def _cone_shares(axes: Sequence[Values], spacing_mm: Sequence[float]) -> Values:
    """Each [face, cone]'s share of each polar angle, for the mean of beams along those unit vectors."""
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
    return (counts / counts.sum((0, 1, 2))).reshape(len(FACES), SIDE**2, -1)


def transported(
    released: Tensor, axes: Sequence[Sequence[Values]], kernel: Kernel, density: Tensor, spacing_mm: Sequence[float]
) -> Tensor:
    """The dose from `released` Gy, as [z, y, x, group of beams]. `axes` has each group's beams as (z, y, x)."""
    by_angle = np.array([_cone_shares(each, spacing_mm) for each in axes])
    steps_mm, solid_angles, harmonics = _cones(spacing_mm)
    dose = released.sum(-1) * (1 - sum(leg.shares.sum() for leg in kernel.legs))
    level = density.clamp(min=THINNEST).div_(THINNEST).log_().div_(DENSITY_STEP).round_().int()
    sources, deflected = released, np.zeros((0, *solid_angles.shape, len(kernel.legs[0].ranges_mm)))
    for leg in kernel.legs:
        shares = np.concatenate([by_angle @ leg.shares.T, deflected])
        wanted = harmonics if leg.onward.any() else harmonics[:1]
        ended = _flown(sources, shares, wanted, leg, kernel.dilution_per_mm, level, steps_mm, spacing_mm)
        dose.add_(ended[..., 0], alpha=1 - leg.onward[0])
        if leg.onward.any():
            del sources  # so that two are never in memory
            sources = torch.cat([released, ended], -1)
            deflected = (leg.onward.repeat(2 * DEGREES + 1)[:, None, None] * harmonics * solid_angles)[..., None]
    return dose.clamp_(min=0)


def _cones(spacing_mm: Sequence[float]) -> tuple[Values, Values, Values]:
    """Each [face, cone]'s step from plane to plane, its share of the sphere, and the harmonics in its direction."""
    slopes = np.array(list(itertools.product(SLOPES, SLOPES)))
    steps = np.array([np.insert(slopes, axis, way, 1) for axis, way in FACES]) * spacing_mm
    steps_mm = np.linalg.norm(steps, axis=-1)
    z, y, x = np.moveaxis(steps, -1, 0) / steps_mm
    solid_angles = steps_mm**-3 / (steps_mm**-3).sum()
    # Made orthonormal over these very cones, so that a deflection keeps all the energy.
    polynomials = np.array([np.ones_like(x), x, y, z, x * y, x * z, y * z, x**2 - y**2, z**2])
    products = np.einsum("afc,bfc,fc->ab", polynomials, polynomials, solid_angles)
    return steps_mm, solid_angles, np.tensordot(np.linalg.inv(np.linalg.cholesky(products)), polynomials, 1)


def _flown(
    sources: Tensor,
    shares: Values,
    harmonics: Values,
    leg: Leg,
    dilution_per_mm: float,
    level: Tensor,
    steps_mm: Values,
    spacing_mm: Sequence[float],
) -> Tensor:
    """The Gy whose leg ends in each voxel, times each harmonic. `shares` are [source, face, cone, range]."""
    ended = sources @ sources.new_tensor(np.einsum("sfcr,hfc->sh", shares, harmonics))
    densities = THINNEST * (DENSITY_STEP * torch.arange(int(level.max()) + 1, device=level.device)).exp()
    for face, (axis, way) in enumerate(FACES):
        step_mm, ranges = steps_mm[face, :, None], len(leg.ranges_mm)
        opacity = sources.new_tensor((step_mm / leg.ranges_mm).ravel())
        taps = _taps(leg.ranges_mm.max() / spacing_mm[axis])
        onward = np.einsum("ai,bj->abij", taps, taps).reshape(-1, 9) * np.exp(-dilution_per_mm * step_mm)
        stencil = sources.new_tensor(onward.repeat(ranges, 0)).view(-1, 1, 3, 3)
        feeding = sources.new_tensor(shares[:, face].reshape(len(shares), -1))
        scoring = sources.new_tensor(harmonics[:, face].repeat(ranges, 1)) / opacity
        planes = list(zip(sources.unbind(axis), level.unbind(axis), ended.unbind(axis), strict=True))
        _sweep(planes[::way], densities, feeding, opacity, stencil, scoring)
    return ended


def _taps(range_planes: float) -> Values:
    """How each slope's flow is shared among three voxels of the next plane.

    Each is widened by what the cone's own width comes to over its range. A flow along an axis would otherwise stay a
    line, and overdose small fields at depth. Plain interpolation would widen a slanting one too much, and underdose
    them in lung, so a tap can be negative.
    """
    slopes = SLOPES[:, None]
    wanted = min(2 * range_planes * (2 / SIDE) ** 2 / 12, WIDEST_VARIANCE)
    more = (wanted - abs(slopes) * (1 - abs(slopes))).clip(max=1 - abs(slopes))
    return (1 - abs(slopes + np.array([-1, 0, 1]))).clip(0) + more * [0.5, -1, 0.5]


def _sweep(
    planes: Sequence[tuple[Tensor, Tensor, Tensor]],
    densities: Tensor,
    feeding: Tensor,
    opacity: Tensor,
    stencil: Tensor,
    scoring: Tensor,
) -> None:
    """Add to each plane's dose what flows into its voxels, less what flows out.

    A cone's flow is kept as the dose that it would give. In a voxel it relaxes towards what is released there.
    """
    shape, cones = planes[0][1].shape, len(opacity)
    flow = opacity.new_zeros(shape.numel(), cones)
    absorbed, excess = torch.empty_like(flow), torch.empty_like(flow)
    absorbed_at = torch.outer(densities, -opacity).expm1_()
    for released, level, dose in planes:
        torch.index_select(absorbed_at, 0, level.flatten(), out=absorbed)
        torch.addmm(flow, released.flatten(0, 1) + FLOOR_GY, feeding, alpha=-1, out=excess).mul_(absorbed)
        scored = (scoring @ excess.T).div_(densities[level.flatten()])  # five times as quick as its transpose
        dose.sub_(scored.T.view(dose.shape))
        leaving = flow.add_(excess).view(1, *shape, cones).permute(0, 3, 1, 2)
        flow = conv2d(leaving, stencil, padding=1, groups=cones).permute(0, 2, 3, 1).reshape(-1, cones)
