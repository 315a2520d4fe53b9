"""The fine structure of soft tissue, bone and air spaces."""

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.simulation.canvas import AIR_HU, Canvas, paint


def soft_tissue(canvas: Canvas, fatness: Tensor) -> Tensor:
    """Muscle bundles with fat between them: all fat where `fatness` is over 1, none where it is under -1."""
    random = canvas.random
    bundles = canvas.field(random.between(9, 22), random.between(1.5, 4)) + 0.2 * canvas.field(4, 2)
    seams = random.between(0.0, 0.25) + 0.12 * canvas.field(20) - bundles.abs()
    fat = canvas.fill(torch.maximum(fatness + 0.3 * canvas.field(5, 2), seams + (fatness + 0.7).clamp(max=0)))
    vessels = canvas.fill(canvas.field(random.between(3, 6), 5) - 2.2) * (fatness > -1)
    muscle = random.between(35, 65) + 6 * canvas.field(12)
    hu = paint(muscle, random.between(-120, -75) + 10 * canvas.field(5), fat)
    return paint(hu, random.between(30, 70) if random.chance(0.6) else random.between(90, 220), vessels)


def add_bone(canvas: Canvas, hu: Tensor, level: Tensor, density_hu: Tensor) -> Tensor:
    """Bone with a cortex around spongy marrow. Denser bone has the thicker cortex, and is closer to solid."""
    random = canvas.random
    thickness_mm = (random.between(0.8, 1.5) + density_hu / random.between(500, 1100)) * (0.2 * canvas.field(22)).exp()
    whole, core = canvas.layers(level, [0.0, thickness_mm])
    cortex = (random.between(200, 500) + density_hu * random.between(0.8, 1.1)) * (1 + 0.07 * canvas.field(18))
    cortex = cortex.clamp(max=random.between(1400, 1900))
    texture = 1 + random.between(0.03, 0.15) * canvas.field(3) + 0.18 * canvas.field(16)
    marrow = density_hu * (random.between(0.4, 0.7) + density_hu / 4000) * texture
    return paint(hu, cortex, whole) + (torch.minimum(marrow, cortex) - cortex) * core


def add_air_cells(canvas: Canvas, hu: Tensor, level: Tensor) -> Tensor:
    """Sinuses and mastoids: air divided by thin walls of bone and mucosa."""
    random = canvas.random
    cells = canvas.field(random.log_between(4, 14), 1.5)
    near, far = canvas.layers(cells, [-(half := random.between(0.3, 1.2)), half])
    inside = paint(torch.full_like(hu, AIR_HU), 250 + 300 * canvas.field(8), near - far)
    lining, hollow = canvas.layers(level, [-random.between(0.3, 1.5), 0.0])
    return paint(hu, random.between(100, 900), lining - hollow) + (inside - hu) * hollow


def sharpen(canvas: Canvas, coarse: Tensor) -> Tensor:
    """Give a CT that was enlarged from voxels of several mm the edges and texture of a fine one, class by class."""
    random, spacing_mm = canvas.random, canvas.spacing_mm
    rough = canvas.field(random.between(2.5, 4.5), 1.3)
    tissue = (coarse > -250).float()
    nearby = gaussian_mm(coarse.clamp(-250, 150) * tissue, 2, spacing_mm) / (gaussian_mm(tissue, 2, spacing_mm) + 1e-3)
    hu = soft_tissue(canvas, (random.between(-35, 0) - nearby) / 45)
    hu = paint(hu, nearby.clamp(-130, 70), torch.tensor(random.between(0, 0.5)))

    # The steps of the large voxels must not become bumps: real bone is smooth.
    even = gaussian_mm(coarse.clamp(-100, 1600), random.between(1.6, 2.4), spacing_mm)
    bony = (even > 150).float()
    density = gaussian_mm(even * bony, 4, spacing_mm) / (gaussian_mm(bony, 4, spacing_mm) + 1e-3)
    edge_hu = (random.between(0.65, 0.85) * density).clamp(min=random.between(150, 220))
    hu = add_bone(canvas, hu, even - edge_hu, density.clamp(min=200) * random.between(1.3, 2.0))
    hu = torch.maximum(hu, (coarse - 1500) * 3)  # teeth and metal

    enclosed = (gaussian_mm((coarse > -500).float(), 9, spacing_mm) - 0.55).clamp(0, 0.2) * 5
    skin = gaussian_mm(coarse.clamp(max=0), 3, spacing_mm)
    level = paint(
        skin, gaussian_mm(coarse.clamp(max=0), 1.2, spacing_mm) + random.between(10, 80) * rough, enclosed
    ) + random.between(400, 520)
    lung = (gaussian_mm(((coarse > -950) & (coarse < -600)).float(), 6, spacing_mm) * 8 - 2.8).clamp(0, 1)
    hu = paint(paint(torch.full_like(hu, AIR_HU), coarse.clamp(max=-600), lung), hu, canvas.fill(level))
    beside_bone = gaussian_mm(bony, 5, spacing_mm) > 0.16
    sinuses = torch.where(beside_bone & (enclosed > 0.5) & (lung == 0), -random.between(200, 400) - coarse, -400)
    return add_air_cells(canvas, hu, gaussian_mm(sinuses, 1.6, spacing_mm))
