"""A chest and abdomen drawn from shapes. Few public CTs show a whole trunk, and fewer a liver or kidneys."""

import math

import torch
from torch import Tensor

from sctmodels.simulation.canvas import AIR_HU, Canvas, ellipsoid, paint, union
from sctmodels.simulation.tissues import add_bone, soft_tissue


def _lung_tissue(canvas: Canvas, y: Tensor, to_the_wall_mm: Tensor) -> Tensor:
    """Denser at the back, with vessels that narrow towards the chest wall."""
    random = canvas.random
    hu = random.between(-890, -680) + random.between(0, 0.7) * y + 14 * canvas.field(25) + 14 * canvas.field(3)
    for feature_mm, radius_mm in ((random.between(22, 32), 1 + 0.08 * to_the_wall_mm), (random.between(10, 14), 1.2)):
        # Two random surfaces cross in lines.
        apart_mm = torch.hypot(canvas.field(feature_mm), canvas.field(feature_mm)) * feature_mm
        hu = paint(hu, 20, (0.5 + (radius_mm - apart_mm) / max(canvas.spacing_mm[2], 1.5)).clamp(0, 1))
    return hu


def _skeleton(z: Tensor, y: Tensor, x: Tensor, to_the_ribs_mm: Tensor, pitch_mm: float) -> Tensor:
    """`y` is measured from the vertebral bodies, and `x` is the distance from the midline."""
    phase = torch.cos(2 * math.pi * z / pitch_mm)
    bodies = torch.minimum(15 - z / 45 - torch.hypot(y, x * 0.85), (phase + 0.7) * 4)
    arches = torch.minimum(3.5 - (torch.hypot(y - 26, x * 0.9) - 13).abs(), (phase + 0.2) * 4)
    spines = torch.minimum(torch.minimum(3.5 - x, 12 - (y - 50).abs()), (0.2 - phase) * 4)
    wings = torch.minimum(torch.minimum(38 - x, 4 - (y - 30).abs()), (phase - 0.4) * 6)
    along_mm = torch.cos(2 * math.pi * (z - 0.45 * y) / pitch_mm).acos() * pitch_mm / (2 * math.pi)
    ribs = torch.minimum(4.5 - torch.hypot(to_the_ribs_mm, 0.7 * along_mm), torch.minimum(x - 30, z + 90 - 0.3 * y))
    sternum = torch.minimum(torch.minimum(5 - to_the_ribs_mm.abs(), 15 - x), torch.minimum(z - 20, -60 - y))
    return union(bodies, arches, spines, wings, ribs, sternum)


def trunk(canvas: Canvas) -> Tensor:
    """A stretch between the lungs' apices and the kidneys, with the diaphragm at about z = 0."""
    random = canvas.random
    z, y, x = (
        axis * random.between(0.93, 1.12) + 4 * canvas.field(70) + 0.6 * canvas.field(18) for axis in canvas.axes_mm()
    )
    at = (z := z + random.between(-110, 130), y, x)
    depth_mm, width_mm = random.between(78, 100), random.between(118, 148)
    roundness = random.between(2.1, 2.8)
    cavity = depth_mm * (1 - ((y / depth_mm).abs() ** roundness + (x / width_mm).abs() ** roundness) ** (1 / roundness))
    narrowing_mm = (z - 70).clamp(min=0) ** 2 / 330
    spine_mm = depth_mm - random.between(26, 36)
    muscles = cavity + random.between(10, 20) + 2 * canvas.field(35) + 14 * torch.sigmoid((y - spine_mm) / 20)
    skin = muscles + random.log_between(4, 26) * (1 + 0.15 * canvas.field(70))
    viscera = torch.minimum(cavity - narrowing_mm, torch.hypot((y - spine_mm - 22) / 1.9, x) - 26)

    loops = canvas.field(random.between(16, 26), 1.4) + random.between(-0.7, 0.5)
    fat = torch.where(viscera > 0, -3 * loops, torch.minimum(-muscles, skin - 1.5))
    hu = soft_tissue(canvas, fat.clamp(-0.7, 2))
    gas = torch.minimum(loops + 0.5 * canvas.field(7) + 0.6 * canvas.field(50) - random.between(1, 2.2), -z / 40 - 0.5)
    hu = paint(hu, AIR_HU, canvas.fill(torch.minimum(gas * 10, viscera - 5)))

    diaphragm = random.between(5, 25) - 0.07 * x - ((x.abs() - 62) ** 2 + y**2) / random.between(90, 160) - z
    stomach = ellipsoid(at, (-45, -32, 58), (48, random.between(22, 42), 42))
    organs = (
        ellipsoid(at, (-35, -5, -72), (random.between(85, 125), 88, random.between(75, 100))),
        ellipsoid(at, (-15, -45, -10), (42, 36, 75)),
        ellipsoid(at, (-45, 50, 98), (52, 32, 42)),
        stomach,
        ellipsoid((z, y, x.abs()), (-120, spine_mm - 8, 68), (55, 27, 26)),
    )
    for organ in organs:
        level = torch.minimum(organ, torch.minimum(viscera, diaphragm))
        with_fat, inside = canvas.layers(level, [-random.between(0, 4), 0.0])
        hu = paint(paint(hu, -90, with_fat * (viscera > 0)), random.between(28, 62), inside)
    hu = paint(hu, AIR_HU, canvas.fill(torch.minimum(stomach - 5, random.between(-65, -30) - y)))

    heart = ellipsoid(at, (35, -depth_mm + 58, 20), [mm * random.between(0.85, 1.15) for mm in (62, 50, 62)])
    aorta = 12 - torch.hypot(y - spine_mm + 22, x - 20 - z / 15)
    mediastinum = union(heart, aorta, random.between(14, 28) + 4 * canvas.field(25) - x.abs())
    chest = torch.minimum(viscera, -diaphragm)
    hu = paint(hu, random.between(-90, 10), canvas.fill(chest))
    hu = paint(hu, _lung_tissue(canvas, y, viscera.clamp(0, 60)), canvas.fill(torch.minimum(chest, -mediastinum - 3)))
    hu = paint(hu, random.between(30, 50), canvas.fill(torch.minimum(union(heart, aorta), cavity)))
    hu = paint(hu, AIR_HU, canvas.fill(torch.minimum(8 - torch.hypot(y - 5, x.abs() - (115 - z).clamp(min=0)), z - 80)))

    bone = _skeleton(z, y - spine_mm, x.abs(), cavity - narrowing_mm + 5, random.between(24, 33))
    hu = add_bone(canvas, hu, bone, random.between(260, 520) * (0.15 * canvas.field(25)).exp())
    return paint(torch.full_like(hu, AIR_HU), hu, canvas.fill(skin))
