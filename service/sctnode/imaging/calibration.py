"""Putting a CBCT on the planning CT's grey scale, and measuring its blur.

The CBCT is taken to be `shading + gain * HU`, blurred. Scatter adds to the shading and lowers the gain, the more
the deeper in the body. Bone has a gain of its own, since the two scanners' spectra differ. Shading and gains are
averages over centimetres, and blur is two numbers: none of the planning CT's detail can pass through them.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sctmodels.filters import curvature, gaussian, gaussian_mm, gradient, resize
from sctmodels.sampling import positions, sample_sharp
from sctnode.errors import Refused
from sctnode.imaging.flow import Neighbourhoods, flow_step

FIT_SPACING_MM = 2.4
_BONE_HU = 100
_SHADING_MM = 10
_GAIN_MM = 13
_HIGHEST_HU = 2200  # metal says nothing about tissue


@dataclass(frozen=True)
class Calibration:
    """Fields on a coarse lattice over the volume."""

    shading: Tensor
    gain: Tensor
    bone_gain: Tensor
    blur_mm2: tuple[float, float] = (0.0, 0.0)  # variance beyond the planning CT's, along z and in plane
    contrast_loss: float = 0.0  # in log gain, for each 100 mm of mean path through the body

    def hu(self, cbct: Tensor) -> Tensor:
        fields = torch.stack([self.shading, 1 / self.gain, self.gain / self.bone_gain - 1])
        shading, per_unit, bone_excess = resize(fields, cbct.shape)
        hu = (cbct - shading) * per_unit
        return hu.addcmul_((hu - _BONE_HU).clamp_(min=0), bone_excess)


def _mean_path(body: Tensor, spacing_mm: list[float]) -> Tensor:
    """The path through the body, in units of 100 mm, averaged over all rays in its slice through each point."""
    y, x = (
        torch.arange(size, device=body.device) * step for size, step in zip(body.shape[1:], spacing_mm[1:], strict=True)
    )
    points = torch.cartesian_prod(y, x)
    area = spacing_mm[1] * spacing_mm[2]
    kernel = area / torch.pi / torch.cdist(points, points).clamp(min=0.28 * area**0.5)
    return (body.flatten(1) @ kernel).view_as(body) / 100


def _first_guess(cbct: Tensor, planning: Tensor, trust: Tensor, local: Neighbourhoods) -> Calibration:
    soft, air = (trust > 0) & (planning.abs() < 150), (trust > 0) & (planning < -900)
    if soft.sum() < 100:
        raise Refused("The CBCT does not overlap the patient in the planning CT. Check the REG and the planning CT.")
    water = cbct[soft].median() - planning[soft].median() / 2
    floor = cbct[air].median() if air.sum() > 100 else cbct.new_tensor(-1000)
    gain = ((water - floor) / 1000).clamp(min=0.05).expand(local.lattice)
    return Calibration(water.expand(local.lattice), gain, gain)


def _with_shading(
    fit: Calibration, cbct: Tensor, planned: Tensor, trust: Tensor, local: Neighbourhoods, limits_hu: tuple[float, ...]
) -> Calibration:
    """Fit in flat tissue, again and again, leaving out what differs by more than each limit in turn."""
    steepness = gradient(planned, local.spacing_mm).square().sum(0)
    flat = trust * ((planned > -900) & (planned < 200)) / (1 + steepness / 35**2).square()
    gain = local.spread(fit.gain)
    observed, shading = cbct - gain * planned, fit.shading
    for limit_hu in limits_hu:
        weight = flat * (1 - ((observed - local.spread(shading)) / (gain * limit_hu)).square()).clamp_(min=0).square()
        total, mass = local.pooled(weight * observed), local.pooled(weight)
        # From wide to narrow: where little tissue is near, the wider average stands.
        shading = total.sum() / (mass.sum() + 1e-9)
        for sigma_mm, doubt in ((40, 0.001), (20, 0.003), (_SHADING_MM, 0.01), (_SHADING_MM, 0.03)):
            shading = shading + local.blurred(total - mass * shading, sigma_mm) / (
                local.blurred(mass, sigma_mm) + doubt
            )
    return replace(fit, shading=shading)


def _with_gains(
    fit: Calibration, cbct: Tensor, planned: Tensor, trust: Tensor, local: Neighbourhoods, path: Tensor
) -> Calibration:
    """Compare the height of the edges that both scans show. Where there are none, depth predicts the gain."""
    bony = planned > _BONE_HU
    expected = gradient(planned, local.spacing_mm)
    found = gradient(cbct - local.spread(fit.shading), local.spacing_mm)
    planned_height, height = (slope.square().sum(0).sqrt_() + 1e-3 for slope in (expected, found))
    now = torch.where(bony, local.spread(fit.bone_gain), local.spread(fit.gain))
    log_gain = (height / planned_height).log_()
    # The weights favour neither scan, so an edge that has moved errs as often up as down.
    parallel = ((expected * found).sum(0) / (height * planned_height) * 4 - 2.8).clamp_(0, 1)
    weaker = (torch.minimum(planned_height, height / now) - 20).clamp_(min=0).square_()
    agreement = 1 / (1 + ((log_gain - now.log()) / 0.5).square()).square()
    weight = trust * (planned < _HIGHEST_HU - 400) * parallel * agreement * weaker / (weaker + 70**2)
    classes = torch.stack([weight * ~bony, weight * bony])
    mass, total = local.pooled(classes), local.pooled(classes * log_gain)

    # A line through log gain against depth, with an offset for bone. Both lean to zero where edges are few.
    is_bone = torch.tensor([0.0, 1.0], device=cbct.device).view(2, 1, 1, 1)
    terms = torch.stack(torch.broadcast_tensors(torch.ones_like(path), path - 1, is_bone)).flatten(1).double()
    leaning = torch.diag(terms.new_tensor([1e-6, 2e-5, 2e-5])) * path.numel()
    pull = terms @ total.flatten().double()
    pull[0] += leaning[0, 0] * fit.gain.log().mean()
    line = torch.linalg.solve((terms * mass.flatten()) @ terms.T + leaning, pull)
    gains = (line @ terms).float().view_as(mass)
    for sigma_mm, doubt in ((30, 0.01), (_GAIN_MM, 0.015)):
        gains = gains + local.blurred(total - mass * gains, sigma_mm) / (local.blurred(mass, sigma_mm) + doubt)
    gains = gains.exp()
    return replace(fit, gain=gains[0], bone_gain=gains[1], contrast_loss=-float(line[1]))


def _with_blur(
    fit: Calibration, hu: Tensor, planned: Tensor, bends: Tensor, trust: Tensor, local: Neighbourhoods
) -> Calibration:
    """A little more blur adds a multiple of the second derivative. The third term takes up any error in gain."""
    residual = hu - planned
    contrast = planned - gaussian_mm(planned, 5, local.spacing_mm)
    terms = torch.cat([bends, contrast[None]]).flatten(1)
    weight = trust * (planned < _HIGHEST_HU - 400) / (1 + (residual / 80).square()).square()
    weighted = terms * weight.flatten()
    normal = (weighted @ terms.T).double() + torch.eye(3, device=hu.device)
    along_z, in_plane, _ = torch.linalg.solve(normal, (weighted @ residual.flatten()).double()).tolist()
    along_z, in_plane = (
        min(max(old + new, -1.5), 8) for old, new in zip(fit.blur_mm2, (along_z, in_plane), strict=True)
    )
    return replace(fit, blur_mm2=(along_z, in_plane))


def calibrate(cbct: Tensor, planning: Tensor, seen: Tensor, spacing_mm: tuple[float, ...]) -> Calibration:
    """Fit on volumes of about FIT_SPACING_MM. `seen` is the share of each voxel that lies in the field of view."""
    local = Neighbourhoods(tuple(cbct.shape), spacing_mm)
    trust = (gaussian(seen, (0.6, 0.8, 0.8)) > 0.97).float()
    path = _mean_path(local.pooled((planning / 1000 + 1).clamp(0, 2)), local.lattice_mm)
    cbct, planning = gaussian(torch.stack([cbct, planning.clamp(-1000, _HIGHEST_HU)]), (0.5, 0.65, 0.65))
    fit = _with_shading(_first_guess(cbct, planning, trust, local), cbct, planning, trust, local, (700, 400))

    home, shift_mm = positions(local.shape, cbct.device), cbct.new_zeros(3, *local.lattice)
    step_mm = cbct.new_tensor(spacing_mm).view(3, 1, 1, 1)
    planned = planning
    for blur_mm, window_mm, limit_hu in ((4, 22, 350), (2, 16, 250), (0, 12, 170), (0, 10, 130), (0, 10, 130)):
        pair = gaussian_mm(torch.stack([fit.hu(cbct).clamp(-1000, _HIGHEST_HU), planned]), blur_mm, spacing_mm)
        shift_mm += flow_step(pair[0], pair[1], trust, local, window_mm)
        moved = sample_sharp(planning, home + local.spread(shift_mm / step_mm))
        z, y, x = curvature(moved) / (2 * step_mm**2)
        bends = torch.stack([z, y + x])
        planned = moved + fit.blur_mm2[0] * bends[0] + fit.blur_mm2[1] * bends[1]
        if blur_mm < 4:
            fit = _with_blur(fit, fit.hu(cbct), planned, bends, trust, local)
            planned = moved + fit.blur_mm2[0] * bends[0] + fit.blur_mm2[1] * bends[1]
        fit = _with_gains(fit, cbct, planned, trust, local, path)
        fit = _with_shading(fit, cbct, planned, trust, local, (limit_hu,))
    return fit
