"""A cone-beam CT of a patient, from a scanner that is drawn anew for each scan.

Rays are parallel within each slice, as after rebinning. The cone shows as narrowing ends and as the shading
that its missing frequencies leave.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.sampling import positions, sample, sample_sharp
from sctmodels.simulation.canvas import AIR_HU, Canvas
from sctmodels.simulation.detector import BeamPhysics, measure, moving_gas
from sctmodels.simulation.projector import project, reconstruct
from sctmodels.simulation.random_source import RandomSource

SOURCE_TO_AXIS_MM = 1000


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
        wide = random.chance(0.15)
        available_mm = canvas.shape[0] * canvas.spacing_mm[0]
        length_mm = min(random.between(140, 200), available_mm - 8)
        body = hu > -500
        _, y_mm, x_mm = (float((axis * body).sum() / body.sum().clamp(min=1)) for axis in canvas.axes_mm())
        off_mm = 55 if random.chance(0.2) else 20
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


def _on_the_couch(canvas: Canvas, hu: Tensor, geometry: Geometry, pitch_mm: float) -> Tensor:
    """The whole patient in the scanner's frame, since what lies outside the field attenuates too."""
    random, shift_mm = canvas.random, np.abs(geometry.scan_to_patient[[1, 0], 3])
    extent_mm = np.multiply(canvas.shape, canvas.spacing_mm)[1:] + 2 * shift_mm
    shape = (round(geometry.length_mm / geometry.slice_mm), *(extent_mm / pitch_mm).astype(int).tolist())
    room = Canvas(shape, (geometry.slice_mm, pitch_mm, pitch_mm), random)
    matrix = np.linalg.inv(_index_to_mm(canvas)) @ geometry.scan_to_patient @ _index_to_mm(room)
    at = positions(shape, random.device, matrix)
    at[1:] += 1
    hu = torch.nn.functional.pad(hu, (1, 1, 1, 1), value=AIR_HU)
    return sample_sharp(hu, at) if random.chance(0.35) else sample(hu, at)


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


def scan(canvas: Canvas, hu: Tensor, geometry: Geometry, beam: BeamPhysics) -> SimulatedScan:
    random = canvas.random
    pitch_mm = max(canvas.spacing_mm[2] * random.between(0.8, 1.0), geometry.diameter_mm / 380)
    patient = _on_the_couch(canvas, hu, geometry, pitch_mm)
    water_per_mm = random.between(0.018, 0.022)
    patient = 1 + (patient + (patient - 100).clamp(min=0) * random.between(-0.1, 0.45)).clamp(min=AIR_HU) / 1000
    rays = int(geometry.diameter_mm / pitch_mm) + 6
    clean = project(patient, geometry.views, rays) * (pitch_mm * water_per_mm)
    for _ in range(random.below(4) if random.chance(0.25) else 0):
        clean = (clean - water_per_mm * moving_gas(clean.shape, pitch_mm, geometry.slice_mm, random)).clamp(min=0)
    measured = measure(clean, beam, pitch_mm, geometry.slice_mm, random)
    tissue = float((measured * clean).sum() / (clean * clean).sum())
    measured = _extrapolated(measured, rays // 2, random)

    size = round(geometry.diameter_mm / geometry.pixel_mm)
    window = random.between(-0.6, 0.0) if random.chance(0.75) else random.between(0.0, 1.0)
    relative = reconstruct(measured, size, geometry.pixel_mm / pitch_mm, window) / (pitch_mm * water_per_mm)
    grid = Canvas(tuple(relative.shape), (geometry.slice_mm, geometry.pixel_mm, geometry.pixel_mm), random)
    relative = gaussian(relative, (max(random.between(-1.5, 1.2), 0) / geometry.slice_mm, 0, 0))
    relative = relative + _cone_shading(relative, grid)
    return SimulatedScan(_stored(relative, tissue, grid, geometry), grid.spacing_mm, geometry.scan_to_patient)


def flawless_scan(canvas: Canvas, hu: Tensor) -> SimulatedScan:
    """A scan as good as the CT, cut to a field of view. It teaches a model to leave well alone."""
    random = canvas.random
    _, y, x = canvas.axes_mm()
    values = hu + max(random.between(-10, 20), 0) * random.noise(canvas.shape)
    values = torch.where(torch.hypot(y, x) < random.between(115, 140), values.clamp(min=AIR_HU), AIR_HU)
    return SimulatedScan(values, canvas.spacing_mm, np.eye(4))


def random_scan(canvas: Canvas, hu: Tensor) -> SimulatedScan:
    if canvas.random.chance(0.05):
        return flawless_scan(canvas, hu)
    geometry = Geometry.draw(canvas, hu)
    return scan(canvas, hu, geometry, BeamPhysics.draw(canvas.random, geometry.half_fan))
