"""What differs between planning and treatment, and what lies around the patient on both days."""

import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.sampling import positions, sample_sharp
from sctmodels.simulation.canvas import AIR_HU, Canvas, ellipsoid, enclosed, paint


def _add_blob(canvas: Canvas, hu: Tensor, where: Tensor, radius_mm: float, value_hu: float, mode: str = "set") -> None:
    """Draw a lump at a random voxel of `where`, in place: `set` to a value, `add` it, or `raise` to it."""
    random = canvas.random
    centre = random.voxel_in(where)
    if centre is None:
        return
    reach = [int(1.6 * radius_mm / step) + 2 for step in canvas.spacing_mm]
    box = tuple(slice(max(at - far, 0), at + far + 1) for at, far in zip(centre, reach, strict=True))
    part = hu[box]
    window = Canvas(tuple(part.shape), canvas.spacing_mm, random)
    level = ellipsoid(
        window.axes_mm(), (random.around(1.5), 0, 0), [radius_mm * random.between(0.75, 1.25) for _ in range(3)]
    )
    share = window.fill(level + max(random.between(-0.1, 0.2), 0) * radius_mm * window.field(radius_mm))
    share = gaussian_mm(share, random.between(0.1, 0.7), canvas.spacing_mm)
    target = {"set": torch.full_like(part, value_hu), "add": part + value_hu, "raise": part.clamp(min=value_hu)}[mode]
    hu[box] = paint(part, target, share)


def _with_local_changes(canvas: Canvas, hu: Tensor, deep: Tensor, most: int) -> Tensor:
    """Cavities that open and fill, lesions, and dense markers."""
    random, hu = canvas.random, hu.clone()
    soft, hollow = deep & (hu.abs() < 150), deep & (hu < -600)
    for _ in range(random.below(most + 1)):
        _add_blob(canvas, hu, soft, random.log_between(3, 16), AIR_HU)
    for _ in range(random.below(most)):
        _add_blob(canvas, hu, hollow, random.between(6, 20), random.between(0, 60), "raise")
        _add_blob(canvas, hu, soft, random.log_between(3, 15), random.around(160), "add")
        _add_blob(canvas, hu, soft, random.log_between(2, 8), random.between(300, 2200))
    return hu


def _slimmer(canvas: Canvas, hu: Tensor, outline: Tensor) -> Tensor:
    loss = (canvas.field(70) + canvas.random.around(1)).clamp(0, 1) * canvas.random.between(0.2, 0.55)
    kept = canvas.fill(outline - 0.4 - loss)
    return paint(hu, AIR_HU, (1 - kept) * (loss * 12).clamp(max=1))


def _bent(canvas: Canvas, hu: Tensor) -> Tensor:
    random = canvas.random
    at = positions(canvas.shape, random.device)
    amount_mm = random.log_between(0.2, 3.5)
    # Breathing, swallowing and the bowel move some organs much farther than the skeleton.
    restless_mm = random.between(2, 9) * (canvas.field(90) + random.around(1)).clamp(0, 1) * random.chance(0.25)
    for axis, step in enumerate(canvas.spacing_mm):
        posture_mm = amount_mm * (canvas.field(110) + 0.2 * canvas.field(30) + random.around(0.4))
        at[axis] += (posture_mm + restless_mm * canvas.field(45)) / step
    return sample_sharp(hu, at).clamp(min=AIR_HU)


def _immobilisation(canvas: Canvas, outline: Tensor) -> Tensor:
    """A thermoplastic mask, a foam rest and a couch top."""
    random = canvas.random
    _, y, x = canvas.axes_mm()
    hu = torch.full_like(outline, AIR_HU)
    rows = (outline > 0.5).any(2).any(0).nonzero()
    back_mm = float(y.flatten()[rows[-1]]) if len(rows) else 0.0
    if random.chance(0.7):
        foam = torch.minimum(y - back_mm + random.between(20, 60), random.between(50, 90) - x.abs())
        hu = paint(hu, random.between(-970, -820), canvas.fill(foam) * (y < back_mm + 15))
    if random.chance(0.7):
        outer, inner = canvas.layers(outline - random.between(0.22, 0.42), [-random.between(1.5, 2.8), 0.0])
        holes = (1.2 + random.between(0, 0.8) * canvas.field(2.5)).clamp(0, 1) * (2 * canvas.field(60) + 2).clamp(0, 1)
        hu = paint(hu, random.between(-450, 150), (outer - inner) * holes * (outline > 0.03))
    if random.chance(0.8):
        top_mm = back_mm + random.between(2, 25)
        for start_mm, thickness_mm in ((top_mm, random.log_between(1.5, 14)), (top_mm + random.between(20, 45), 2.0)):
            plate = thickness_mm / 2 - (y - start_mm - thickness_mm / 2).abs()
            hu = paint(hu, random.between(-400, 300), canvas.fill(plate))
    return gaussian_mm(hu, 0.5, canvas.spacing_mm)


def two_days(canvas: Canvas, hu: Tensor) -> tuple[Tensor, Tensor]:
    """The patient at planning and today, on one grid."""
    random = canvas.random
    body = hu > -600
    outline = gaussian_mm((body | enclosed(body)).float(), 6, canvas.spacing_mm)
    deep = gaussian_mm(outline, 6, canvas.spacing_mm) > 0.7
    if random.chance(0.25):
        hu, site = hu.clone(), deep & (hu > 500)
        for _ in range(1 + random.below(4)):
            _add_blob(canvas, hu, site, random.between(1.5, 4), random.log_between(3000, 14000))
    planning, today = _with_local_changes(canvas, hu, deep, 2), _with_local_changes(canvas, hu, deep, 6)
    if random.chance(0.55):
        today = _slimmer(canvas, today, outline)
    elif random.chance(0.4):
        planning = _slimmer(canvas, planning, outline)
    around = _immobilisation(canvas, outline)
    around = paint(around, AIR_HU, (outline > 0.5).float())
    planning = torch.maximum(_bent(canvas, planning), around).clamp(max=3071)
    return planning + random.between(0, 8) * random.noise(canvas.shape), torch.maximum(today, around)
