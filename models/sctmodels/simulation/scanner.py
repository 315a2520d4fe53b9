"""A cone-beam CT of a patient, from a scanner that is drawn anew for each scan.

Rays are parallel within each slice, as after rebinning. The cone shows as narrowing ends and as the shading
that its missing frequencies leave.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.projector import project, reconstruct, view_angles
from sctmodels.arrays.sampling import positions, sample, sample_sharp
from sctmodels.simulation.canvas import AIR_HU, Canvas
from sctmodels.simulation.detector import BeamPhysics, measure, moving_gas
from sctmodels.simulation.random_source import RandomSource

SOURCE_TO_AXIS_MM = 1000
_NARROWEST_TRUNK_MM = 170  # of tissue along a row


@dataclass(frozen=True)
class Geometry:
    diameter_mm: float
    length_mm: float
    pixel_mm: float
    slice_mm: float
    views: int
    scan_to_patient: NDArray[np.float64]  # between the two centred grids, on (x, y, z, 1)

    @property
    def half_fan(self) -> bool:
        return self.diameter_mm > 300

    @classmethod
    def draw(cls, canvas: Canvas, hu: Tensor) -> "Geometry":
        random = canvas.random
        available_mm = canvas.shape[0] * canvas.spacing_mm[0]
        length_mm = min(random.between(140, 200), available_mm - 8)
        body = hu > -500
        is_trunk = bool((body.sum(2) * canvas.spacing_mm[2] > _NARROWEST_TRUNK_MM).float().mean() > 0.15)
        wide = random.chance(0.68 if is_trunk else 0.08)
        _, y_mm, x_mm = (float((axis * body).sum() / body.sum().clamp(min=1)) for axis in canvas.axes_mm())
        off_mm = 55 if random.chance(0.6 if is_trunk and not wide else 0.2) else 20
        matrix = np.eye(4)
        matrix[:3, :3] = random.rotation((2.5, 2.5, 3)).as_matrix()
        matrix[:3, 3] = (
            x_mm + random.around(off_mm),
            y_mm + random.around(off_mm),
            random.around(available_mm - length_mm) / 2,
        )
        return cls(
            diameter_mm=random.between(380, 465) if wide else random.between(225, 280),
            length_mm=length_mm,
            pixel_mm=random.between(0.88, 1.3)
            if wide
            else float(random.numbers.choice([0.51, 0.65, 0.8, 1, 1, 1, 1.15])),
            slice_mm=float(random.numbers.choice([1, 1, 1.5, 2, 2, 2.5, 3])),
            views=160 + random.below(200),
            scan_to_patient=matrix,
        )


@dataclass(frozen=True)
class SimulatedScan:
    values: Tensor  # on a centred grid, in the scanner's own grey scale
    spacing_mm: tuple[float, ...]
    scan_to_patient: NDArray[np.float64]


def _index_to_mm(canvas: Canvas) -> NDArray[np.float64]:
    matrix = np.diag([*canvas.spacing_mm[::-1], 1.0])
    matrix[:3, 3] = -np.diag(matrix)[:3] * (np.array(canvas.shape[::-1]) - 1) / 2
    return matrix


def _on_the_couch(canvas: Canvas, phases_hu: list[Tensor], geometry: Geometry, pitch_mm: float) -> list[Tensor]:
    """The whole patient in the scanner's frame, since what lies outside the field attenuates too."""
    random, shift_mm = canvas.random, np.abs(geometry.scan_to_patient[[1, 0], 3])
    extent_mm = np.multiply(canvas.shape, canvas.spacing_mm)[1:] + 2 * shift_mm
    shape = (round(geometry.length_mm / geometry.slice_mm), *(extent_mm / pitch_mm).astype(int).tolist())
    room = Canvas(shape, (geometry.slice_mm, pitch_mm, pitch_mm), random)
    matrix = np.linalg.inv(_index_to_mm(canvas)) @ geometry.scan_to_patient @ _index_to_mm(room)
    at = positions(shape, random.device, matrix)
    at[1:] += 1
    read = sample_sharp if random.chance(0.35) or canvas.coarseness > 1.8 else sample
    return [read(torch.nn.functional.pad(hu, (1, 1, 1, 1), value=AIR_HU), at) for hu in phases_hu]


def _extrapolated(sinogram: Tensor, rays: int, random: RandomSource) -> Tensor:
    """Continue truncated projections as scanners do. Too short a guess leaves a bright rim, too long a dark one."""
    distance = torch.arange(1, rays + 1, device=random.device)[:, None]
    length = rays * random.log_between(0.04, 1.0)
    fade = torch.cos((distance / length).clamp(max=1) * math.pi / 2) ** 2
    return torch.cat([sinogram[:, :1] * fade.flip(0), sinogram, sinogram[:, -1:] * fade], 1)


def _cone_shading(image: Tensor, grid: Canvas) -> Tensor:
    random, (slice_mm, pixel_mm, _) = grid.random, grid.spacing_mm
    flat = gaussian(image, (0, *[random.between(8, 25) / pixel_mm] * 2))
    steps = flat - gaussian(flat, (random.between(3, 8) / slice_mm, 0, 0))
    return -steps * grid.axes_mm()[0].abs() / 100 * random.between(0, 0.7)


def _arc(grid: Canvas, radius_mm: float) -> Tensor:
    """A bright or dark crescent of height 1, nearly concentric with the axis, often with its opposite beside it."""
    random, (z, y, x) = grid.random, grid.axes_mm()
    angle = torch.atan2(y, x) + random.around(math.pi)
    off_mm = torch.hypot(y, x) - radius_mm * random.between(0.35, 0.93) + random.around(5) * angle.sin()
    across = (off_mm + random.around(0.03) * z) / random.log_between(1.5, 6)
    profile = torch.exp(-across.square().clamp(max=50) / 2) * (1 + random.around(1.5) * across)
    along = torch.exp((angle.cos() - 1) * random.log_between(0.7, 8)) * (1 + 0.35 * grid.field(80))
    return profile * along / profile.abs().max() * (1 if random.chance(0.7) else -1)


def _stored(relative: Tensor, tissue: float, grid: Canvas, geometry: Geometry) -> Tensor:
    """The scanner's grey scale, floor and padding, for attenuation in which soft tissue is about `tissue`."""
    random = grid.random
    z, y, x = grid.axes_mm()
    narrowing = geometry.diameter_mm / 2 / SOURCE_TO_AXIS_MM * random.between(0, 1)
    reach_mm = (geometry.length_mm / 2 - z.abs()) / (geometry.length_mm / 2 * narrowing + 1e-6) + 0.3
    inside = torch.hypot(y, x) < geometry.diameter_mm / 2 * reach_mm.clamp(max=1)
    water = random.between(850, 1120) if random.chance(0.6) else random.between(450, 1300)
    floor = -1000.0 if random.chance(0.6) else -1024.0
    values = relative * (water / tissue) + AIR_HU + random.between(-30, 70)
    return torch.where(inside, values.round().clamp(min=floor), floor)


def scan(
    canvas: Canvas, hu: Tensor, geometry: Geometry, beam: BeamPhysics, other_phase: Tensor | None = None
) -> SimulatedScan:
    """With `other_phase`, the patient breathes between that and `hu` while the gantry turns."""
    random = canvas.random
    pitch_mm = max(canvas.spacing_mm[2] * random.between(0.8, 1.0), geometry.diameter_mm / 380)
    phases = _on_the_couch(canvas, [hu] if other_phase is None else [hu, other_phase], geometry, pitch_mm)
    water_per_mm = random.between(0.018, 0.022)
    bone_excess = random.between(-0.1, 0.45)
    densities = (1 + (hu + (hu - 100).clamp(min=0) * bone_excess).clamp(min=AIR_HU) / 1000 for hu in phases)
    rays = int(geometry.diameter_mm / pitch_mm) + 6
    clean, *others = (project(density, geometry.views, rays) * (pitch_mm * water_per_mm) for density in densities)
    for other in others:
        breaths = 2 * random.between(6, 20) * view_angles(geometry.views, random.device)[:, None, None]
        clean = torch.lerp(clean, other, 0.5 + 0.5 * breaths.sin())
    for _ in range(random.below(4) if random.chance(0.25) else 0):
        clean = (clean - water_per_mm * moving_gas(clean.shape, pitch_mm, geometry.slice_mm, random)).clamp(min=0)
    measured = measure(clean, beam, pitch_mm, geometry.slice_mm, random)
    tissue = float((measured * clean).sum() / (clean * clean).sum())
    measured = _extrapolated(measured, rays // 2, random)

    size = round(geometry.diameter_mm / geometry.pixel_mm)
    window = random.between(-0.6, 0.0) if random.chance(0.75) else random.between(0.0, 1.0)
    window = window if canvas.coarseness < 1.8 else -0.4 + window / canvas.coarseness**2
    relative = reconstruct(measured, size, geometry.pixel_mm / pitch_mm, window) / (pitch_mm * water_per_mm)
    grid = Canvas(tuple(relative.shape), (geometry.slice_mm, geometry.pixel_mm, geometry.pixel_mm), random)
    relative = gaussian(relative, (max(random.between(-1.5, 1.2), 0) / geometry.slice_mm, 0, 0))
    relative = relative + _cone_shading(relative, grid)
    if beam.arc_hu:
        relative = relative + _arc(grid, geometry.diameter_mm / 2) * (tissue * beam.arc_hu / 1000)
    if beam.unexplained:
        gain, offset = (beam.unexplained * grid.field(random.log_between(45, 200), 2) for _ in range(2))
        relative = relative * (1 + gain) + offset * (tissue * random.between(0, 1))
    return SimulatedScan(_stored(relative, tissue, grid, geometry), grid.spacing_mm, geometry.scan_to_patient)


def flawless_scan(canvas: Canvas, hu: Tensor) -> SimulatedScan:
    """A scan as good as the CT, cut to a field of view. It teaches a model to leave well alone."""
    random = canvas.random
    _, y, x = canvas.axes_mm()
    values = hu + max(random.between(-10, 20), 0) / canvas.coarseness * random.noise(canvas.shape)
    radius_mm = max(random.between(115, 140), float(x.max()) * random.between(0.6, 1.1))
    values = torch.where(torch.hypot(y, x) < radius_mm, values.clamp(min=AIR_HU), AIR_HU)
    return SimulatedScan(values, canvas.spacing_mm, np.eye(4))


def random_scan(canvas: Canvas, hu: Tensor, other_phase: Tensor | None = None) -> SimulatedScan:
    """On a coarse canvas the scan is as coarse, and its noise is that of a fine scan whose voxels were merged."""
    if other_phase is None and canvas.random.chance(0.07):
        return flawless_scan(canvas, hu)
    geometry = Geometry.draw(canvas, hu)
    beam = BeamPhysics.draw(canvas.random, geometry.half_fan)
    if canvas.coarseness > 1:
        slice_mm, pixel_mm, _ = canvas.spacing_mm
        views = round(geometry.views / canvas.coarseness)
        beam = replace(beam, noise=beam.noise * math.sqrt(views / geometry.views / pixel_mm))
        geometry = replace(geometry, pixel_mm=pixel_mm, slice_mm=slice_mm, views=views)
    return scan(canvas, hu, geometry, beam, other_phase)
