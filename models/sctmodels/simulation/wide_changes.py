"""Changes of density that are centimetres wide, and so could be taken for shading. Either day may have any of them."""

import math

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.sampling import positions, sample_sharp
from sctmodels.simulation.canvas import AIR_HU, Canvas, ellipsoid, enclosed, paint

_FLUID_HU = 45  # a lung gets no denser than this


def _point_mm(canvas: Canvas, where: Tensor) -> list[float] | None:
    if (voxel := canvas.random.voxel_in(where)) is None:
        return None
    return [float(axis.flatten()[at]) for axis, at in zip(canvas.axes_mm(), voxel, strict=True)]


def _patch(canvas: Canvas, where: Tensor, radius_mm: float) -> Tensor:
    """Each voxel's share in a lump around a point of `where`. Most have an edge of a millimetre or two."""
    random, centre_mm = canvas.random, _point_mm(canvas, where)
    if centre_mm is None:
        return torch.zeros((), device=random.device)
    level = ellipsoid(canvas.axes_mm(), centre_mm, [radius_mm * random.log_between(0.7, 1.45) for _ in range(3)])
    if random.chance(0.6):
        level = level + random.between(0, 0.22) * radius_mm * canvas.field(radius_mm)
    edge_mm = random.log_between(0.4, 3) if random.chance(0.8) else random.between(0.1, 0.25) * radius_mm
    return level.div_(0.55 * max(edge_mm, 0.3 * canvas.spacing_mm[2])).clamp_(-12, 12).sigmoid_()


def has_lungs(hu: Tensor) -> bool:
    some = hu[::3, ::4, ::4]
    return bool((enclosed(some > -500) & (some > -950) & (some < -600)).float().mean() > 0.015)


def _lungs(canvas: Canvas, hu: Tensor, inside: Tensor) -> Tensor:
    """Each voxel's share of lung: 1 in its tissue, falling to 0 in its vessels and the chest wall."""
    wide = gaussian_mm((inside & (hu > -960) & (hu < -450)).float(), 7, canvas.spacing_mm) > 0.6
    near = gaussian_mm(wide.float(), 8, canvas.spacing_mm) > 0.03
    return (hu / -650).clamp(0, 1) * (near & inside & (hu > -985))


def _denser_lung(hu: Tensor, share: Tensor, by_hu: float | Tensor) -> Tensor:
    return torch.minimum(hu + share * by_hu, hu.clamp(min=_FLUID_HU)).clamp(min=AIR_HU)


def _with_lung_changes(canvas: Canvas, hu: Tensor, lung: Tensor, rate: float) -> Tensor:
    """Infiltrates, pneumonitis, a pneumothorax and an effusion."""
    random, (z, y, x) = canvas.random, canvas.axes_mm()
    for _ in range(random.numbers.poisson(1.6 * rate)):
        height_hu = random.log_between(70, 850) * (1 + max(random.around(0.3), 0) * canvas.field(9))
        hu = _denser_lung(hu, lung * _patch(canvas, lung > 0.9, random.log_between(10, 55)), height_hu)
    if random.chance(0.4 * rate):
        side = x * random.numbers.choice([-1, 1]) > 0
        lobe = torch.sigmoid((z * random.around(1) + y * random.around(1) + random.around(30)) / 2)
        by_hu = random.log_between(50, 350) if random.chance(0.85) else -random.log_between(50, 300)
        hu = _denser_lung(hu, lung * side * (lobe if random.chance(0.3) else 1), by_hu)
    if random.chance(0.35 * rate) and (point_mm := _point_mm(canvas, (lung > 0.9) & (y > 10))):
        pool = torch.minimum(y - point_mm[1] + random.between(0, 0.006) * (x - point_mm[2]) ** 2, x * point_mm[2])
        hu = paint(hu, random.between(0, 30), canvas.fill(pool) * (lung > 0.02))
    return hu


def _with_contrast_agent(canvas: Canvas, hu: Tensor, depth: Tensor) -> Tensor:
    """Organs, which end at fat or at each other, each brighter by its own amount."""
    random = canvas.random
    tissue = ((hu + 40) / 65).clamp(0, 1) * ((170 - hu) / 60).clamp(0, 1)
    deep = canvas.fill(depth - random.between(0.8, 0.97))
    amount_hu = torch.full_like(hu, max(random.between(-30, 50), 0))
    for _ in range(1 + random.below(6)):
        radius_mm = random.log_between(20, 110)
        by_hu = random.log_between(40, 230 if radius_mm < 55 else 110)
        amount_hu = paint(amount_hu, by_hu, _patch(canvas, tissue * deep > 0.9, radius_mm))
    texture = 1 + max(random.between(-0.2, 0.3), 0) * canvas.field(random.between(7, 15))
    return hu + amount_hu * texture.clamp(min=0) * tissue * deep


def with_wide_changes(canvas: Canvas, hu: Tensor, rate: float, contrast_agent: float) -> Tensor:
    """`rate` scales how many there are, and `contrast_agent` is the chance of that."""
    random, inside = canvas.random, enclosed(hu > -500)
    depth = gaussian_mm(inside.float(), random.between(12, 24), canvas.spacing_mm)
    soft = (hu.abs() < 150) & (depth > 0.45)
    if random.chance(contrast_agent):
        hu = _with_contrast_agent(canvas, hu, depth)
    if has_lungs(hu):
        hu = _with_lung_changes(canvas, hu, _lungs(canvas, hu, inside), rate)
    for _ in range(random.numbers.poisson(3 * rate)):
        share = _patch(canvas, soft, random.log_between(8, 36))
        reach = ((hu + 500) / 380).clamp(0, 1) * ((350 - hu) / 200).clamp(random.chance(0.3), 1)
        if random.chance(0.7):
            hu = hu + share * reach * (
                random.log_between(35, 400) if random.chance(0.6) else -random.log_between(35, 220)
            )
        else:  # oedema or a mass, which replaces fat and muscle alike
            hu = paint(hu, random.between(-10, 60) if random.chance(0.7) else random.between(-110, 300), share * reach)
    for _ in range(random.numbers.poisson(0.5 * rate)):
        gas_hu = AIR_HU if random.chance(0.7) else random.between(-700, -250) + 150 * canvas.field(5)
        hu = paint(hu, gas_hu, _patch(canvas, soft & (depth > 0.9), random.log_between(8, 26)) * (hu < 200))
    return hu.clamp(min=AIR_HU)


def with_faint_lesions(canvas: Canvas, hu: Tensor) -> Tensor:
    """A few lumps in soft tissue and lung that are no brighter or darker than a scan's shading may be."""
    random = canvas.random
    where = enclosed(hu > -500) & ((hu.abs() < 120) | ((hu > -920) & (hu < -600)))
    reach = ((hu + 980) / 60).clamp(0, 1) * ((350 - hu) / 200).clamp(random.chance(0.5), 1)
    for _ in range(1 + random.below(5)):
        radius_mm = random.log_between(7, 30)
        by_hu = random.log_between(35, 140) * max(12 / radius_mm, 1) * random.numbers.choice([-1, 1, 1])
        hu = hu + _patch(canvas, where, radius_mm) * reach * by_hu
    return hu.clamp(min=AIR_HU)


def breathed(canvas: Canvas, hu: Tensor, amount: float) -> Tensor:
    """A deeper breath for an amount up to 1, and a shallower one down to -1. The lungs keep their mass."""
    lung = _lungs(canvas, hu, enclosed(hu > -500))
    rigid = gaussian_mm((hu > 200).float(), 8, canvas.spacing_mm)
    free = (gaussian_mm((hu > -500).float().maximum(lung), 15, canvas.spacing_mm) * 4 - 3).clamp(0, 1)
    free = gaussian_mm(free * (1 - 12 * rigid).clamp(min=0), 6, canvas.spacing_mm)
    at = positions(canvas.shape, hu.device)
    at[0] += free * amount * 14 / canvas.spacing_mm[0]
    at[1] += free * amount * 4 / canvas.spacing_mm[1]
    thinner = hu + lung * (hu - AIR_HU) * math.expm1(-0.45 * amount)
    return sample_sharp(thinner, at).clamp(min=AIR_HU)


def with_implants(canvas: Canvas, hu: Tensor) -> Tensor:
    """Spinal rods, or the head of a prosthesis."""
    random, (z, y, x) = canvas.random, canvas.axes_mm()
    if (point_mm := _point_mm(canvas, gaussian_mm((hu > 180).float(), 6, canvas.spacing_mm) > 0.4)) is None:
        return hu
    along, down, across = z - point_mm[0], y - point_mm[1], x - point_mm[2]
    if random.chance(0.75):
        across = (across + random.around(0.15) * along).abs() - random.between(0, 22)
        off_mm = torch.hypot(down + random.around(0.2) * along, across)
        level = torch.minimum(random.between(2, 5) - off_mm, random.between(20, 120) - along.abs())
    else:
        level = ellipsoid((along, down, across), (0, 0, 0), [random.between(8, 16)] * 3)
    return paint(hu, random.log_between(3500, 10000), gaussian_mm(canvas.fill(level), 0.5, canvas.spacing_mm))
