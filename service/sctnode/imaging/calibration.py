"""Putting a CBCT on the planning CT's grey scale, and measuring its blur.

The CBCT is taken to be `shading + gain * HU`, blurred. Scatter adds to the shading and lowers the gain, the more
the deeper in the body. Bone has a gain of its own, since the two scanners' spectra differ, and truncation adds a
rim along the edge of the field of view. Each of these is an average over centimetres, and the blur is two numbers,
so no fine detail of the planning CT can pass through them. What is wide and faint can, so bright patches that have
faded are first taken out of it.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sctmodels.arrays.filters import curvature, gaussian, gaussian_mm, gradient, length_squared, resize
from sctmodels.arrays.sampling import positions, sample
from sctmodels.arrays.slabs import voxelwise
from sctnode.errors import NoOverlap
from sctnode.imaging.enhancement import find_enhancement
from sctnode.imaging.flow import Neighbourhoods, Problem, biweight, flow_step
from sctnode.imaging.trim import HIGHEST_HU, SOFTENING_VOXELS, Reference

FIT_SPACING_MM = 2.4
_BONE_HU = 100
_SURELY_MATTER_HU = 250  # above air
# From wide to narrow, each with the weight below which the wider average stands.
_Scales = tuple[tuple[float, float], ...]
_SHADING_MM = ((40, 0.001), (20, 0.003), (10, 0.01), (10, 0.03))
_GAIN_MM = ((30, 0.01), (13, 0.015))
_RIM_DEPTH_MM, _RIM_ALONG_MM = (4, 11), 20
# Each round: the images' blur and the window for matching them in mm, and the largest shading error in HU.
_ROUNDS = ((4, 22, 350), (1, 14, 220), (0, 10, 140))


@dataclass(frozen=True)
class Calibration:
    """Fields over the volume, each on a coarser grid than the images."""

    shading: Tensor
    gain: Tensor
    bone_gain: Tensor
    air: Tensor  # what the CBCT shows for the air around the patient
    blur_mm2: tuple[float, float] = (0.0, 0.0)  # variance beyond the planning CT's, along z and in plane
    contrast_loss: float = 0.0  # in log gain, for each 100 mm of mean path through the body
    enhanced_cc: float = 0.0  # the largest patch that may owe its brightness to the planning CT's contrast agent

    @property
    def skin_value(self) -> float:
        """About halfway between air and tissue, in the CBCT's own grey scale."""
        return float(self.shading[::4, ::4, ::4].median() + self.air.median()) / 2

    def hu(self, cbct: Tensor) -> Tensor:
        fields = torch.stack([1 / self.gain, self.gain / self.bone_gain - 1, self.air])
        return voxelwise(_to_hu, cbct.shape, cbct, self.shading, fields)

    def usable(self, shape: torch.Size) -> Tensor:
        """False where a dark rim leaves tissue as dark as air, so that the scan has in effect seen nothing."""
        air, gain = resize(torch.stack([self.air, self.gain]), self.shading.shape)
        tissue_hu = (self.shading - air) / gain
        return voxelwise(lambda hu: hu > 1.6 * _SURELY_MATTER_HU, shape, tissue_hu, dtype=torch.bool)


def _to_hu(cbct: Tensor, shading: Tensor, fields: Tensor) -> Tensor:
    per_unit, bone_excess, air = fields
    hu = (cbct - shading).mul_(per_unit)
    hu.addcmul_((hu - _BONE_HU).clamp_(min=0), bone_excess)
    # The shading is that of tissue. What is hardly brighter than the air nearby must not be lifted by it.
    ceiling = (cbct - air).mul_(per_unit).clamp_(min=0).square_().div_(_SURELY_MATTER_HU**2 / 1000).sub_(1000)
    return torch.minimum(hu, ceiling)


@dataclass(frozen=True)
class _Scan:
    """The CBCT, with what stays the same while it is fitted."""

    values: Tensor
    trust: Tensor  # 1 in the field of view
    rims: Tensor  # profiles that rise towards its edge
    path: Tensor  # on the lattice
    local: Neighbourhoods


def _mean_path(density: Tensor, spacing_mm: list[float]) -> Tensor:
    """The path through the body, in units of 100 mm, averaged over all rays in its slice through each point."""
    y, x = (torch.arange(density.shape[axis], device=density.device) * spacing_mm[axis] for axis in (1, 2))
    points, area = torch.cartesian_prod(y, x), spacing_mm[1] * spacing_mm[2]
    kernel = area / torch.pi / torch.cdist(points, points).clamp(min=0.28 * area**0.5)
    return (density.flatten(1) @ kernel).view_as(density) / 100


def _first_guess(scan: _Scan, planning: Tensor) -> Calibration:
    values, trust, planning = (volume[::2, ::2, ::2] for volume in (scan.values, scan.trust > 0, planning))
    soft, air = trust & (planning.abs() < 150), trust & (planning < -900)
    if soft.sum() < 20:
        raise NoOverlap
    water = values[soft].median()
    floor = values[air].median() if air.sum() > 20 else values.new_tensor(-1000)
    gain = ((water - floor) / 1000).clamp(min=0.05).expand(scan.local.lattice)
    return Calibration(water.expand(scan.local.shape), gain, gain, floor.expand(scan.local.lattice))


def _local_mean(total: Tensor, mass: Tensor, start: Tensor, local: Neighbourhoods, scales: _Scales) -> Tensor:
    """From the pooled weighted values, and the pooled weights."""
    mean = start
    for sigma_mm, doubt in scales:
        mean = mean + local.blurred(total - mass * mean, sigma_mm) / (local.blurred(mass, sigma_mm) + doubt)
    return mean


def _with_air(fit: Calibration, scan: _Scan, planning: Tensor) -> Calibration:
    above_hu = (scan.values - fit.air.mean()) / fit.gain.mean()
    weight = biweight(above_hu / 400).mul_(scan.trust).mul_(planning < -950)
    total, mass = scan.local.pooled(weight * scan.values), scan.local.pooled(weight)
    return replace(fit, air=_local_mean(total, mass, fit.air, scan.local, _SHADING_MM))


def _with_shading(fit: Calibration, scan: _Scan, planned: Tensor, slope: Tensor, limit_hu: float) -> Calibration:
    """Fit in flat tissue, leaving out what differs by more than the limit: that is anatomy which has changed."""
    local, gain = scan.local, scan.local.spread(fit.gain)
    observed = torch.addcmul(scan.values, gain, planned, value=-1)

    def weigh(misfit: Tensor, gain: Tensor, planned: Tensor, slope: Tensor, trust: Tensor, rim: Tensor) -> Tensor:
        flat = trust * ((planned > -900) & (planned < 200)) / (1 + length_squared(slope) / 35**2).square()
        return biweight(misfit / (gain * limit_hu * (1 + 8 * rim))).mul_(flat)

    def away_from_the_rim(observed: Tensor, weight: Tensor, rim: Tensor) -> Tensor:
        inner = weight * (1 - 2 * rim).clamp_(min=0.02)
        return torch.stack([inner * observed, inner])

    def in_the_rim(rims: Tensor, observed: Tensor, shading: Tensor, weight: Tensor) -> Problem:
        return rims.unbind(), observed - shading, weight

    weight = voxelwise(weigh, local.shape, observed - fit.shading, gain, planned, slope, scan.trust, scan.rims[-1])
    total, mass = local.averages(away_from_the_rim, observed, weight, scan.rims[-1])
    shading = local.spread(_local_mean(total, mass, total.sum() / (mass.sum() + 1e-9), local, _SHADING_MM))

    normal, pull = local.least_squares(in_the_rim, scan.rims, observed, shading, weight)
    normal = local.blurred(normal, _RIM_ALONG_MM).permute(2, 3, 4, 0, 1)
    pull = local.blurred(pull, _RIM_ALONG_MM).permute(1, 2, 3, 0)
    heights = torch.linalg.solve(normal + 1e-4 * torch.eye(2, device=pull.device), pull).permute(3, 0, 1, 2)
    for height, rim in zip(heights, scan.rims, strict=True):
        shading.addcmul_(local.spread(height), rim)
    return replace(fit, shading=shading)


def _edge_ratios(expected: Tensor, found: Tensor, planned: Tensor, gains: Tensor, trust: Tensor, rim: Tensor) -> Tensor:
    """For soft tissue and for bone: each edge's weight, and that times the logarithm of its gain."""
    planned_height, height = (length_squared(slope).add_(1e-6).sqrt_() for slope in (expected, found))
    bony = (planned > _BONE_HU).float()
    now, log_gain = torch.lerp(gains[0], gains[1], bony), (height / planned_height).log_()
    # The weights favour neither scan, so an edge that has moved errs as often up as down.
    parallel = ((expected * found).sum(0) / (height * planned_height) * 4 - 2.8).clamp_(0, 1)
    weaker = (torch.minimum(planned_height, height / now) - 20).clamp_(min=0).square_()
    agreement = (1 + ((log_gain - now.log()) / 0.5).square()).pow_(-2)
    usable = trust * (planned < HIGHEST_HU - 400) * (1 - 3 * rim).clamp_(min=0)
    weight = usable * parallel * agreement * weaker / (weaker + 70**2)
    classes = torch.stack([weight * (1 - bony), weight * bony])
    return torch.stack([classes, classes * log_gain])


def _with_gains(fit: Calibration, scan: _Scan, planned: Tensor, expected: Tensor) -> Calibration:
    """Compare the height of the edges that both scans show. Where there are none, depth predicts the gain."""
    local, gains = scan.local, torch.stack([fit.gain, fit.bone_gain])
    found = gradient(scan.values - fit.shading, local.spacing_mm)
    mass, total = local.averages(_edge_ratios, expected, found, planned, gains, scan.trust, scan.rims[0])
    gains, slope = _gain_by_depth(mass, total, scan.path, fit.gain.log().mean())
    gains = _local_mean(total, mass, gains, local, _GAIN_MM)
    return replace(fit, gain=gains[0].exp(), bone_gain=gains[1].exp(), contrast_loss=-slope)


def _gain_by_depth(mass: Tensor, total: Tensor, path: Tensor, level: Tensor) -> tuple[Tensor, float]:
    """A line through log gain against depth, with an offset for bone, and its slope. Scatter never makes it rise."""
    is_bone = path.new_tensor([0, 1]).view(2, 1, 1, 1)
    terms = torch.stack(torch.broadcast_tensors(torch.ones_like(path), path - 1, is_bone)).flatten(1).double()
    leaning = terms.new_tensor([1e-6, 2e-5, 1e-4]) * path.numel()  # to `level`, no slope and no offset
    normal, pull = (terms * mass.flatten()) @ terms.T + leaning.diag(), terms @ total.flatten().double()
    pull[0] += leaning[0] * level
    if torch.linalg.solve(normal, pull)[1] > 0:
        normal[1, 1] *= 1e6
    line = torch.linalg.solve(normal, pull)
    return (line @ terms).float().view_as(mass), float(line[1])


def _with_blur(fit: Calibration, scan: _Scan, planned: Tensor, bends: Tensor) -> Calibration:
    """A little more blur adds a multiple of the second derivative. The third term takes up any error in gain."""
    residual = fit.hu(scan.values) - planned
    contrast = planned - gaussian_mm(planned, 5, scan.local.spacing_mm)
    terms = torch.cat([bends, contrast[None]]).flatten(1)
    weight = scan.trust * (planned < HIGHEST_HU - 400) / (1 + (residual / 80).square()).square()
    weighted = terms * weight.flatten()
    normal = (weighted @ terms.T).double() + torch.eye(3, device=planned.device)
    more = torch.linalg.solve(normal, (weighted @ residual.flatten()).double()).tolist()
    along_z, in_plane = (min(max(old + new, -1.0), 6.0) for old, new in zip(fit.blur_mm2, more[:2], strict=True))
    return replace(fit, blur_mm2=(along_z, in_plane))


def calibrate(
    cbct: Tensor, planning: Tensor, seen: Tensor, spacing_mm: tuple[float, ...]
) -> tuple[Calibration, Reference, Reference]:
    """Fit on volumes of about FIT_SPACING_MM. `seen` is the share of each voxel that lies in the field of view.

    The two references are for trimming: one is as blurred as the CBCT, the other as sharp as the planning CT.
    """
    local = Neighbourhoods(tuple(cbct.shape), spacing_mm)
    weighted, share, planning = gaussian(
        torch.stack([cbct * (seen > 0.99), (seen > 0.99).float(), planning.clamp(-1000, HIGHEST_HU)]),
        SOFTENING_VOXELS,
    )
    widest = seen.amax(0, keepdim=True)  # the narrowing ends have no rim
    rims = torch.stack([1 - gaussian_mm(widest, depth_mm, spacing_mm) for depth_mm in _RIM_DEPTH_MM])
    path = _mean_path(local.pooled((planning / 1000 + 1).clamp(0, 2)), local.lattice_mm)
    rims = rims.clamp(max=0.5).expand(-1, *local.shape)
    scan = _Scan(weighted / (share + 1e-6), (share > 0.9).float(), rims, path, local)
    fit = _with_air(_first_guess(scan, planning), scan, planning)
    slope = gradient(planning, spacing_mm)
    for limit_hu in (700, 400):
        fit = _with_shading(fit, scan, planning, slope, limit_hu)

    home, shift_mm = positions(local.shape, cbct.device), cbct.new_zeros(3, *local.lattice)
    step_mm, planned = cbct.new_tensor(spacing_mm).view(3, 1, 1, 1), planning
    for number, (blur_mm, window_mm, limit_hu) in enumerate(_ROUNDS):
        today = fit.hu(scan.values).clamp_(-1000, HIGHEST_HU)
        pair = gaussian_mm(torch.stack([torch.lerp(planned, today, scan.trust), planned]), blur_mm, spacing_mm)
        shift_mm += flow_step(pair[0], pair[1], scan.trust, local, window_mm)
        at = home + local.spread(shift_mm / step_mm)
        moved = sample(planning, at)
        if number == 1:  # once the two lie close, and before the shading is fitted closely
            in_contrast = (scan.values - fit.shading) / local.spread(fit.gain) + fit.shading / fit.gain.mean()
            enhancement = find_enhancement(moved, in_contrast, scan.trust, spacing_mm)
            fit = replace(fit, enhanced_cc=enhancement.doubtful_cc)
        if number:
            moved -= enhancement.excess_hu
        bent, fraction = curvature(moved) / 2, at - at.floor()
        moved -= (fraction * (1 - fraction) * bent).sum(0)  # the blur that this interpolation has added
        z, y, x = bent / step_mm**2
        bends = torch.stack([z, y + x])
        if number:
            fit = _with_blur(fit, scan, moved + fit.blur_mm2[0] * bends[0] + fit.blur_mm2[1] * bends[1], bends)
        planned = moved + fit.blur_mm2[0] * bends[0] + fit.blur_mm2[1] * bends[1]
        slope = gradient(planned, spacing_mm)
        fit = _with_shading(_with_gains(fit, scan, planned, slope), scan, planned, slope, limit_hu)
    return fit, Reference(planned, scan.trust, local), Reference(moved, scan.trust, local)
