"""Anatomy drawn from shapes alone: a head and neck, and a cylinder with inserts like those of daily QA."""

import math

import torch
from torch import Tensor

from sctmodels.simulation.canvas import AIR_HU, Canvas, ellipsoid, paint, union
from sctmodels.simulation.tissues import add_air_cells, add_bone, soft_tissue


def _spine(z: Tensor, y: Tensor, x: Tensor, pitch_mm: float) -> Tensor:
    phase = torch.cos(2 * math.pi * (z + 0.25 * y) / pitch_mm)
    bodies = torch.minimum(10 - torch.hypot(y - 2, x * 0.8), (phase + 0.65) * 4)
    arches = torch.minimum(3 - (torch.hypot(y - 21, x * 0.8) - 12).abs(), (phase + 0.2) * 4)
    spines = torch.minimum(torch.minimum(3.5 - x, 11 - (y - 44).abs()), (phase - 0.1) * 4)
    joints = torch.minimum(6 - torch.hypot(y - 15, x - 21), (0.85 - phase) * 4)
    return torch.minimum(union(bodies, arches, spines, joints), 8 - z)


def head_and_neck(canvas: Canvas) -> Tensor:
    """From the vertex, at about z = 115 mm, down to the shoulders. Every seed is another person."""
    random = canvas.random
    z, y, x = (
        axis * random.between(0.93, 1.1) + 3 * canvas.field(45) + 0.5 * canvas.field(15) for axis in canvas.axes_mm()
    )
    at = (z, y, x := x.abs())
    cranium = ellipsoid(at, (48, 5, 0), (66, 93, 73))
    neck = torch.minimum(ellipsoid(at, (-50, 12, 0), (1000, random.between(50, 64), random.between(50, 64))), 20 - z)
    parts = [cranium, neck, ellipsoid(at, (-14, -38, 0), (58, 56, 58)), ellipsoid(at, (4, -94, 0), (22, 17, 11))]
    parts += [ellipsoid(at, (-150, 22, 0), (62, 75, 175)), ellipsoid(at, (14, 12, 72), (24, 13, 5))]
    skin = torch.logsumexp(torch.stack(parts) / 4, 0) * 4
    fat_mm = random.between(3, 11)
    under_skin = torch.minimum(skin - 1.5, fat_mm + 2 * canvas.field(25) - skin).clamp(-0.7, 2)
    vault = torch.minimum(cranium - 5, z - 10 + 0.22 * y + 2.5 * canvas.field(14))
    hu = soft_tissue(canvas, torch.where(vault > 0, -3, under_skin))
    hu = paint(hu, random.between(28, 42) + 4 * canvas.field(7), canvas.fill(vault))
    hu = paint(hu, 8, canvas.fill(ellipsoid(at, (58, 5, 10), (9, 28, 6))))

    skull = torch.minimum(
        torch.minimum(vault, random.between(5, 8.5) + canvas.field(20) - vault), torch.hypot(y - 21, x) - 14
    )
    arch = torch.hypot((y + 18) / 66, x / 44)
    jaw = torch.minimum(torch.minimum(5.5 - 48 * (arch - 1).abs(), -8 - y), 10 - (z + 46 - 0.25 * (y + 50)).abs())
    ramus = ellipsoid(at, (-14, -14, 45), (30, 13, 4))
    cheek = ellipsoid(at, (2, -58, 27), (19, 22, 21))
    petrous = ellipsoid(at, (12, 10, 44), (13, 14, 24))
    bone = union(skull, jaw, ramus, cheek, petrous, _spine(*at, random.between(15, 20)))
    density = torch.where(union(skull, jaw, ramus, petrous) > -2, random.between(750, 1200), random.between(350, 600))
    hu = add_bone(canvas, hu, bone, density * (0.15 * canvas.field(25)).exp())
    teeth = torch.minimum(4 - 45 * (arch - 0.88).abs(), 3 * torch.cos(torch.atan2(x, -18 - y) * 34) + 2)
    teeth = torch.minimum(teeth, torch.minimum(11 - (z + 30).abs(), -32 - y))
    hu = paint(hu, random.between(1500, 2300) + 250 * canvas.field(3), canvas.fill(teeth))

    sinuses = union(cheek - 3, ellipsoid(at, (8, -62, 0), (22, 36, 11)), ellipsoid(at, (9, 18, 54), (9, 10, 10)))
    hu = add_air_cells(canvas, hu, torch.minimum(sinuses, skin - 6))
    airway = torch.minimum(7 + 2 * canvas.field(14) - torch.hypot(y + 22, x * 0.7), 4 - z)
    return paint(torch.full_like(hu, AIR_HU), hu, canvas.fill(torch.minimum(skin, -airway)))


def insert_phantom(canvas: Canvas) -> Tensor:
    """Uniform plastics of any density, which teach that not all that is dense is bone."""
    random = canvas.random
    z, y, x = canvas.axes_mm()
    radius = random.between(70, 125)
    outline = radius - torch.hypot(y * random.between(1, 1.25), x)
    hu = paint(torch.full(canvas.shape, random.between(-30, 120), device=random.device), random.between(-30, 110),
               canvas.fill(outline - random.between(10, 30)))  # fmt: skip
    for _ in range(24):
        angle, reach = random.around(math.pi), random.between(0, 0.7) * radius
        rod = random.log_between(1.5, 15) - torch.hypot(y - reach * math.sin(angle), x - reach * math.cos(angle))
        rod = torch.minimum(rod, random.between(8, 40) - (z - random.around(80)).abs())
        value = (AIR_HU, random.between(-250, 400), random.between(-250, 400), random.between(400, 1500))[
            random.below(4)
        ]
        hu = paint(hu, value, canvas.fill(rod))
    return paint(torch.full_like(hu, AIR_HU), hu, canvas.fill(outline))
