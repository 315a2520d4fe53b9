"""A CBCT's shading and gain, in a few dozen numbers: how much it has of each known fault, and some low polynomials.

So few numbers for a whole scan cannot describe a change in the patient. They also give the loss of contrast in a lung
or a cavity without relying on the planning CT's values there.

The CBCT counts from its floor, in thousands of its own units.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from sctmodels.arrays.filters import curvature, gradient, length_squared
from sctnode.errors import NoOverlap
from sctnode.imaging.body import filled
from sctnode.imaging.calibration.faults import FaultProjector
from sctnode.imaging.calibration.scans import BONE_HU, SOFT_HU, ScanPair
from sctnode.imaging.volume import AIR_HU, Grid

_FITTED_COLUMNS, _FITTED_SLICES = 1500, slice(None, None, 2)
_FEWEST_SOFT_VOXELS = 20
_CLIPPED, _WEIGHT_IF_CLIPPED = 0.012, 1 / 30  # so near the floor, the scan may hide a lower value
_SURELY_MATTER_HU = 250  # so far above the floor, a voxel may be tissue in a dark rim
_BONE_EXCESS_RANGE, _BLUR_RANGE_VOXELS2 = (-0.5, 1.0), (-0.3, 0.6)  # wider than any scanner's
_LEAST_GAIN = 0.12  # of the gain at the skin, as under a scatter-to-primary ratio of 7
_SURELY_GONE = 0.3  # tissue that shows less than this share of most tissue's value is left out of the first fit
_JOIN_RADIUS = 0.17  # of the field of view's: where the two halves of a half fan overlap

# Weights by the planning CT's HU. Air, fat, muscle and bone keep their density; lung and enhanced organs may not.
_RELIABILITY = ((-960, 0.2), (-920, 0.04), (-300, 0.04), (-150, 1), (65, 1), (90, 0.02), (280, 0.02), (380, 0.3))
# Empirical, from the simulated validation scans of tests/benchmarks/changes.py.
_EDGE_HU_PER_MM = 40  # a slope that halves a voxel's weight
_OUTLIER_MEDIANS = 3  # a misfit that quarters it
_SLACK_IN_BONE = 0.2  # the share of its excess over soft tissue that is added to that misfit
_FIRST_MISFIT, _LEAST_MISFIT, _REWEIGHTINGS = 0.04, 0.004, 5
_CAVITY_HU, _DARKER_THAN_AIR, _WEIGHT_IF_TOO_DARK = -500, 0.03, 2.0  # noise makes a cavity so much darker
_BAND_MM, _SPREAD_OF_BANDS = 35, 0.3
_INDEPENDENT_SAMPLES = 75  # misfits are alike over centimetres
_SPREAD_OF_FAULTS, _SPREAD_OF_SHADING, _SPREAD_OF_GAIN, _SPREAD_OF_BONE_AND_BLUR = 0.5, 0.05, 0.02, 0.3


@dataclass(frozen=True)
class GreyScale:
    """The CBCT is `shading + gain * attenuation`, where bone attenuates more than in the planning CT."""

    shading: Tensor
    gain: Tensor
    bone_excess: float
    blur_voxels2: tuple[float, float]  # along z and in plane, beyond the planning CT's; misalignment adds to it

    @property
    def floor_hu(self) -> Tensor:
        """What a voxel at the floor stands for."""
        return AIR_HU - 1000 * self.shading / self.gain

    def without_bone_excess(self, hu: Tensor) -> Tensor:
        return hu - (hu - BONE_HU).clamp_(min=0).mul_(self.bone_excess / (1 + self.bone_excess))

    def blurred(self, planned_hu: Tensor) -> Tensor:
        return planned_hu + torch.tensordot(planned_hu.new_tensor(self.blur_voxels2), _blur_terms(planned_hu), 1)


def not_lifted(hu: Tensor, above_the_floor_hu: Tensor) -> Tensor:
    """The scanner's floor hides how dark a voxel was, so the shading of the tissue beside it must not lift it."""
    above_hu = above_the_floor_hu.clamp(min=0)
    steepening = (-AIR_HU - _SURELY_MATTER_HU) / _SURELY_MATTER_HU**2
    return torch.minimum(hu, above_hu.addcmul_(above_hu, above_hu, value=steepening).add_(AIR_HU))


def reliability(planned_hu: Tensor) -> Tensor:
    """How likely tissue is to have the same value today."""
    weight = torch.full_like(planned_hu, _RELIABILITY[0][1])
    for (start_hu, start), (end_hu, end) in pairwise(_RELIABILITY):
        if end != start:
            weight += (planned_hu - start_hu).clamp_(0, end_hu - start_hu).mul_((end - start) / (end_hu - start_hu))
    return weight


def _blur_terms(image: Tensor) -> Tensor:
    """What a blur with a variance of one voxel adds: along z, and in plane."""
    z, y, x = curvature(image) / 2
    return torch.stack([z, y + x])


class GreyScaleFit:
    """For one scan. `cbct` and `seen` are on the coarse grid."""

    def __init__(self, scans: ScanPair, grid: Grid, cbct: Tensor, seen: Tensor) -> None:
        self._cbct, self._seen, self._spacing_mm = cbct, seen, grid.spacing_mm
        self._projector = FaultProjector(scans, grid)
        used = seen.any(0).flatten().nonzero()[:, 0]
        spread = torch.linspace(0, len(used) - 1, min(_FITTED_COLUMNS, len(used)), device=used.device)
        self._columns = used[spread.long()]
        self._sampled_polynomials = self._polynomials(_FITTED_SLICES, self._columns)
        self._whole_polynomials = self._polynomials(slice(None), slice(None))

    def _sampled(self, volume: Tensor) -> Tensor:
        return volume.flatten(-2)[..., _FITTED_SLICES, self._columns]

    def _polynomials(self, slices: slice, columns: Tensor | slice) -> tuple[Tensor, ...]:
        """For the shading and for the gain: a sagging filter, the cone, a half fan's join."""
        projector = self._projector
        z = torch.linspace(-1, 1, len(self._cbct), device=self._cbct.device)[slices, None]
        y, x = projector.y[columns] / projector.radius, projector.x[columns] / projector.radius
        r2 = (y * y + x * x).clamp(max=1)
        gain = [y, x, z, z * z, r2]
        shading = [torch.ones_like(z), *gain, y * x, y * y - x * x, z * y, z * x, z * r2, r2**2, r2**6]
        shading += [torch.exp(-r2 / _JOIN_RADIUS**2), *(side * r2**power for side in (y, x) for power in (1, 3))]
        return torch.stack(torch.broadcast_tensors(*shading, *gain)).tensor_split([len(shading)])

    def _bands(self, last: GreyScale | None) -> Tensor:
        """The last fit's shading and loss of gain, in bands along z: scatter also comes from beyond the scan's ends."""
        if last is None:
            return self._cbct.new_zeros(2, 0, *self._cbct.shape)
        count = max(round(len(self._cbct) * self._spacing_mm[0] / _BAND_MM), 1) + 1
        z = torch.linspace(0, count - 1, len(self._cbct), device=self._cbct.device)
        hats = (1 - (z - torch.arange(count, device=z.device)[:, None]).abs()).clamp(min=0)
        faults = torch.stack(
            [last.shading - last.shading[self._seen].quantile(0.05), last.gain - skin_gain(last.gain, self._seen)]
        )
        return faults[:, None] * hats[..., None, None]

    def __call__(self, today_hu: Tensor, planned_hu: Tensor, last: GreyScale | None, views: int) -> GreyScale:
        """`today_hu` is the best estimate so far, and `planned_hu` the planning CT as well aligned as it is by now."""
        sampled, soft = self._sampled, self._seen & (planned_hu.abs() < SOFT_HU)
        if sampled(soft).sum() < _FEWEST_SOFT_VOXELS:
            raise NoOverlap
        today, planned = today_hu / 1000 + 1, sampled(planned_hu) / 1000 + 1
        faults = self._projector.project(today, views)
        shadings, gains = self._projector.reconstruct(faults.in_slices(_FITTED_SLICES), self._columns)
        shading_terms, gain_terms = self._sampled_polynomials
        bone_and_blur = torch.cat([(planned_hu - BONE_HU).clamp(min=0)[None], _blur_terms(planned_hu)]) / 1000
        bone_and_blur = sampled(bone_and_blur * (last.gain if last else self._cbct[soft].median()))
        bands_seen = sampled(bands := self._bands(last))
        none = torch.zeros_like
        # The terms that each group adds to air, what it adds to that for the planned tissue, and its usual amount.
        groups = (
            (shadings, gains * planned, _SPREAD_OF_FAULTS),
            (shading_terms, none(shading_terms), _SPREAD_OF_SHADING),
            (none(gain_terms), gain_terms * planned, _SPREAD_OF_GAIN),
            (bands_seen[0], bands_seen[1] * planned, _SPREAD_OF_BANDS),
            (none(bone_and_blur), bone_and_blur, _SPREAD_OF_BONE_AND_BLUR),
        )
        counts = [len(terms) for terms, _, _ in groups]
        in_air, beyond_air = torch.cat([group[0] for group in groups]), torch.cat([group[1] for group in groups])
        spreads = torch.cat([planned.new_full((len(terms),), spread) for terms, _, spread in groups])
        spreads[0] = spreads[len(gains)] = math.inf  # the scanner's own scale and offset
        steepness = length_squared(gradient(planned_hu, self._spacing_mm)) / _EDGE_HU_PER_MM**2
        weight = sampled(self._seen * reliability(planned_hu) / (1 + steepness))
        cbct = sampled(self._cbct)
        cavity = sampled(self._seen & filled(planned_hu > _CAVITY_HU) & (planned_hu < _CAVITY_HU))
        samples = in_air + beyond_air, cbct, weight, _SLACK_IN_BONE * bone_and_blur[0]
        amounts = _robust_fit(samples, (in_air[:, cavity], cbct[cavity]), spreads)
        of_faults, of_shading, of_gain, of_bands, (bone_excess, *blur) = amounts.split(counts)

        (_, shading), (_, gain) = self._projector.reconstruct(faults.mixed(of_faults), slice(None))
        shading_terms, gain_terms = self._whole_polynomials
        band_shading, band_gain = (torch.tensordot(of_bands, terms, 1) for terms in bands)
        shading = (shading + torch.tensordot(of_shading, shading_terms, 1)).view_as(today) + band_shading
        gain = (gain + torch.tensordot(of_gain, gain_terms, 1)).view_as(today) + band_gain
        floored = gain.clamp(min=_LEAST_GAIN * max(skin_gain(gain, self._seen), _LEAST_GAIN))
        along_z, in_plane = torch.stack(blur).clamp(*_BLUR_RANGE_VOXELS2).tolist()
        bone = float(bone_excess.clamp(*_BONE_EXCESS_RANGE))
        return GreyScale(shading + (gain - floored) * today, floored, bone, (along_z, in_plane))


def skin_gain(gain: Tensor, seen: Tensor) -> float:
    """Nearly the scan's highest."""
    return float(gain[::2, ::2, ::2][seen[::2, ::2, ::2]].quantile(0.95))


def _robust_fit(samples: tuple[Tensor, ...], cavities: tuple[Tensor, Tensor], spreads: Tensor) -> Tensor:
    """How much of each term the CBCT holds. The worse the fit, the more each amount leans to zero.

    `samples` has the terms, the CBCT, each voxel's weight, and the further misfit that it may have without being an
    outlier. `cavities` has the terms for plain air, and the CBCT, in the patient's lungs and hollows. Whatever has
    changed there, nothing is darker than air. That bounds the gain where contrasts in soft tissue mislead.
    """
    used = samples[2].flatten().nonzero()[:, 0]
    terms, cbct, weight, slack = (each.flatten(-2).index_select(-1, used).double() for each in samples)
    of_air, in_cavity = (each.double() for each in cavities)
    too_dark = torch.zeros_like(in_cavity)
    tissue, misfit = weight > weight.max() / 3, _FIRST_MISFIT
    trusted = weight * ~(tissue & (cbct < _SURELY_GONE * cbct[tissue].quantile(0.75)))
    for _ in range(_REWEIGHTINGS):
        weighted, bound = terms * (trusted / trusted.sum()), of_air * (too_dark / trusted.sum())
        leaning = (misfit / spreads.double()) ** 2 / _INDEPENDENT_SAMPLES + 1e-12
        normal = weighted @ terms.T + bound @ of_air.T + leaning.diag()
        amounts = torch.linalg.solve(normal, weighted @ cbct + bound @ (in_cavity + _DARKER_THAN_AIR))
        too_dark = torch.maximum(too_dark / 2, _WEIGHT_IF_TOO_DARK * (amounts @ of_air > in_cavity + _DARKER_THAN_AIR))
        expected = amounts @ terms
        misfit = max(float((cbct - expected)[tissue].abs().median()), _LEAST_MISFIT)
        trusted = weight / (1 + ((cbct - expected) / (_OUTLIER_MEDIANS * misfit + slack)).square()).square()
        trusted = torch.where((cbct < _CLIPPED) & (expected < cbct), trusted * _WEIGHT_IF_CLIPPED, trusted)
    return amounts.float()
