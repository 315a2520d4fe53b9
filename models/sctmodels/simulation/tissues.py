"""The fine structure of soft tissue, bone and air spaces."""

import torch
from torch import Tensor

from sctmodels.filters import gaussian_mm
from sctmodels.simulation.canvas import AIR_HU, Canvas, paint


def soft_tissue(canvas: Canvas, fatness: Tensor) -> Tensor:
    """Muscle bundles with fat between them: all fat where `fatness` is over 1, none where it is under -1."""
    dice = canvas.dice
    bundles = canvas.field(dice.between(9, 22), dice.between(1.5, 4)) + 0.2 * canvas.field(4, 2)
    seams = dice.between(0.0, 0.25) + 0.12 * canvas.field(20) - bundles.abs()
    fat = canvas.fill(torch.maximum(fatness + 0.3 * canvas.field(5, 2), seams + (fatness + 0.7).clamp(max=0)))
    vessels = canvas.fill(canvas.field(dice.between(3, 6), 5) - 2.2) * (fatness > -1)
    muscle = dice.between(35, 65) + 6 * canvas.field(12)
    hu = paint(muscle, dice.between(-120, -75) + 10 * canvas.field(5), fat)
    return paint(hu, dice.between(30, 70) if dice.chance(0.6) else dice.between(90, 220), vessels)


def add_bone(canvas: Canvas, hu: Tensor, level: Tensor, density_hu: Tensor) -> Tensor:
    """Bone with a dense cortex around spongy marrow. Denser bone has the thicker cortex."""
    dice = canvas.dice
    thickness_mm = (dice.between(0.7, 1.5) + density_hu / dice.between(400, 1000)) * (0.25 * canvas.field(9)).exp()
    whole, core = canvas.layers(level, [0.0, thickness_mm])
    cortex = (dice.between(350, 650) + density_hu * dice.between(0.7, 1.0)) * (1 + 0.1 * canvas.field(7))
    marrow = density_hu * dice.between(0.35, 0.75) * (1 + 0.22 * canvas.field(2.5) + 0.2 * canvas.field(8))
    cortex = cortex.clamp(max=dice.between(1400, 2000))
    return paint(hu, cortex, whole) + (torch.minimum(marrow, cortex) - cortex) * core


def add_air_cells(canvas: Canvas, hu: Tensor, level: Tensor) -> Tensor:
    """Sinuses and mastoids: air divided by thin walls of bone and mucosa."""
    dice = canvas.dice
    cells = canvas.field(dice.log_between(4, 14), 1.5)
    near, far = canvas.layers(cells, [-(half := dice.between(0.3, 1.2)), half])
    inside = paint(torch.full_like(hu, AIR_HU), 250 + 300 * canvas.field(8), near - far)
    lining, hollow = canvas.layers(level, [-dice.between(0.3, 1.5), 0.0])
    return paint(hu, dice.between(100, 900), lining - hollow) + (inside - hu) * hollow


def sharpen(canvas: Canvas, coarse: Tensor) -> Tensor:
    """Give a CT that was enlarged from voxels of several mm the edges and texture of a fine one, class by class."""
    dice, spacing_mm = canvas.dice, canvas.spacing_mm
    rough = canvas.field(dice.between(2.5, 4.5), 1.3)
    tissue = (coarse > -250).float()
    nearby = gaussian_mm(coarse.clamp(-250, 150) * tissue, 2, spacing_mm) / (gaussian_mm(tissue, 2, spacing_mm) + 1e-3)
    hu = soft_tissue(canvas, (dice.between(-35, 0) - nearby) / 45)
    hu = paint(hu, nearby.clamp(-130, 70), torch.tensor(dice.between(0, 0.5)))

    bony = (coarse > 150).float()
    density = gaussian_mm(coarse * bony, 2, spacing_mm) / (gaussian_mm(bony, 2, spacing_mm) + 1e-3)
    edge_hu = (dice.between(0.45, 0.7) * density).clamp(min=dice.between(150, 240))
    hu = add_bone(
        canvas,
        hu,
        coarse - edge_hu + dice.between(15, 60) * rough * (coarse > 80),
        density.clamp(min=200) * dice.between(1, 1.5),
    )
    hu = torch.maximum(hu, (coarse - 1500) * 3)  # teeth and metal

    enclosed = (gaussian_mm((coarse > -500).float(), 9, spacing_mm) - 0.55).clamp(0, 0.2) * 5
    skin = gaussian_mm(coarse.clamp(max=0), 2.2, spacing_mm)
    level = paint(skin, coarse.clamp(max=0) + dice.between(40, 150) * rough, enclosed) + dice.between(400, 520)
    hu = paint(torch.full_like(hu, AIR_HU), hu, canvas.fill(level))
    beside_bone = gaussian_mm(bony, 5, spacing_mm) > 0.16
    sinuses = torch.where(beside_bone & (enclosed > 0.5), -dice.between(200, 400) - coarse, -400)
    return add_air_cells(canvas, hu, gaussian_mm(sinuses, 1, spacing_mm))
