"""What a flat panel measures in place of the true line integrals: hardening, scatter, blur, drift and noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.projector import centred, view_angles
from sctmodels.simulation.random_source import RandomSource


@dataclass(frozen=True)
class BeamPhysics:
    """One scan's physics. Ratios and noise are those behind the thick part of the patient."""

    hardening: float
    scatter_ratio: float
    scatter_removed: float  # the share that the scanner's own correction takes out
    scatter_width_mm: float
    bow_tie: float  # the filter's attenuation at the edge of the field
    crescent: float
    rings: float
    blur_mm: float
    noise: float
    half_fan: bool
    short_arc: bool
    even_scatter: float = 0  # the share that comes from the tube and the panel, and is alike in every ray
    arc_hu: float = 0  # the height of a sharp crescent, as the panel's lag and saturation leave
    unexplained: float = 0  # the share by which the image is uneven from causes that are not simulated

    @classmethod
    def draw(cls, random: RandomSource, half_fan: bool) -> "BeamPhysics":
        corrected = random.chance(0.35)
        return cls(
            hardening=max(random.between(-0.01, 0.035), 0),
            scatter_ratio=random.log_between(0.1, 2)
            if corrected or random.chance(0.35)
            else random.log_between(0.7, 6),
            scatter_removed=random.between(0.7, 1.08) if corrected else 0,
            scatter_width_mm=random.log_between(25, 150),
            bow_tie=random.between(0.5, 2.2) if random.chance(0.5) else 0,
            crescent=random.log_between(0.005, 0.3 if random.chance(0.25) else 0.08) if random.chance(0.65) else 0,
            rings=random.log_between(0.0003, 0.003) if random.chance(0.4) else 0,
            blur_mm=random.log_between(0.2, 1.0),
            noise=random.log_between(0.02, 0.2),
            half_fan=half_fan,
            short_arc=not half_fan and random.chance(0.5),
            even_scatter=max(random.between(-0.6, 0.7), 0),
            arc_hu=random.log_between(40, 450) if random.chance(0.2) else 0,
            unexplained=random.log_between(0.002, 0.04) if random.chance(0.45) else 0,
        )


def _one_side(clean: Tensor, beam: BeamPhysics, pitch_mm: float, slice_mm: float, random: RandomSource) -> Tensor:
    """The measured integrals of half a turn."""
    views, rays, slices = clean.shape
    across = centred(rays, random.device)[:, None] / (rays / 2)
    flood = torch.exp(-beam.bow_tie * across**2 / (0.35 + 0.65 * across**2))
    primary = flood * torch.exp(-clean / (1 + beam.hardening * clean))
    primary = gaussian(primary, (0, beam.blur_mm / pitch_mm, beam.blur_mm / slice_mm))

    width = beam.scatter_width_mm
    scatter = gaussian(primary * clean, (0, width / pitch_mm, width / slice_mm))
    scatter = torch.lerp(scatter, scatter.mean(), beam.even_scatter)
    scatter = scatter * (0.07 * random.field(clean.shape, (views / 2, rays, slices))).exp()
    few = (slice(None, None, 5),) * 3
    thick = clean[few] >= clean[few].flatten().quantile(0.8)
    scatter = scatter * beam.scatter_ratio / (scatter[few] / primary[few])[thick].median().clamp(min=1e-6)

    signal = primary + scatter
    typical = primary[few][thick].median()
    grain = gaussian(random.noise(clean.shape), (0, *[random.between(0, 0.5)] * 2))
    noisy = signal + grain * beam.noise * (signal * typical / (slice_mm * (1 + beam.scatter_ratio) ** 0.5)).sqrt()
    removed = torch.minimum(beam.scatter_removed * scatter, 0.9 * signal)
    measured = -torch.log((noisy - removed).clamp(min=0.02 * typical) / flood)

    # The bow-tie filter sags as the gantry turns, so it no longer matches the air calibration.
    sag = torch.sin(view_angles(views, random.device) + random.around(math.pi))[:, None, None] + random.around(0.7)
    flank = torch.exp(-(((across.abs() - random.between(0.3, 0.7)) / random.between(0.1, 0.35)) ** 2))
    drift = beam.crescent * (sag * flank * across.sign() + random.around(2) * across**2)
    return measured + drift + beam.rings * random.noise((rays, slices))


def measure(clean: Tensor, beam: BeamPhysics, pitch_mm: float, slice_mm: float, random: RandomSource) -> Tensor:
    """Measure each ray from both sides, and weigh the two as the scan's geometry does."""
    views, rays, _ = clean.shape
    across = centred(rays, random.device)[:, None] / (rays / 2)
    if beam.half_fan:
        share = (0.5 + across / 0.25).clamp(0, 1)
    elif beam.short_arc:
        angle = view_angles(views, random.device)[:, None, None] + 0.13 * across
        share = (0.5 + (angle - random.between(0, math.pi)) / 0.3).clamp(0, 1)
    else:
        share = torch.tensor(0.5)
    front, back = (_one_side(clean, beam, pitch_mm, slice_mm, random) for _ in range(2))
    return back + (front - back) * share


def moving_gas(shape: torch.Size, pitch_mm: float, slice_mm: float, random: RandomSource) -> Tensor:
    """The path in mm through a bubble that is there for part of the turn only, which leaves streaks."""
    views, rays, slices = shape
    angles = view_angles(views, random.device)[:, None, None]
    reach_mm = 0.25 * rays * pitch_mm
    ray_mm = (
        centred(rays, random.device)[:, None] * pitch_mm - random.around(reach_mm) * (angles + random.around(3)).cos()
    )
    z_mm = (centred(slices, random.device) - random.around(slices / 2)) * slice_mm
    chord = 2 * (random.between(4, 12) ** 2 - ray_mm**2 - z_mm**2).clamp(min=0).sqrt()
    present = random.field((views, 1, 1), (views / 5, 1, 1))
    return chord * (present - present.mean()) * 0.35
