"""New patients from a few CTs: rescaled, deformed, sharpened, mixed, or generated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sctmodels.arrays.filters import gaussian, gaussian_mm
from sctmodels.arrays.sampling import positions, sample_sharp
from sctmodels.simulation.canvas import AIR_HU, Canvas, paint
from sctmodels.simulation.generated import head_and_neck, insert_phantom
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.tissues import sharpen
from sctmodels.simulation.trunk import trunk

LENGTH_MM = (105, 170)  # shorter than most scans, for more scanners in the same time
WIDEST_HEAD_MM = 280
_GENERATED = {  # each with its extent in mm
    "generated head": (head_and_neck, (170, 280, 280)),
    "generated trunk": (trunk, (150, 330, 420)),
    "phantom": (insert_phantom, (170, 280, 280)),
}


@dataclass(frozen=True)
class SourceCt:
    """A CT along the patient's axes."""

    name: str
    hu: NDArray[np.int16]
    spacing_mm: tuple[float, ...]

    @property
    def kind(self) -> str:
        if self.spacing_mm[2] > 2:
            return "coarse"
        some = self.hu[:, ::4, ::4]
        if (np.abs(some[some > -500]) < 150).mean() < 0.4:
            return "object"  # mostly not soft tissue
        return "head" if self.hu.shape[2] * self.spacing_mm[2] < WIDEST_HEAD_MM else "trunk"


def _posed(source: SourceCt, spacing_mm: tuple[float, ...], random: RandomSource) -> tuple[Canvas, Tensor]:
    """The source at another size and pose. Mostly slice for slice, which keeps a real CT's sharpness along z."""
    kind = source.kind
    trunks = (0.85, 1.15) if random.chance(0.7) else (0.45, 0.85)  # a small one stands in for a head or a child
    scale = random.between(*{"coarse": (0.75, 1.12), "trunk": trunks}.get(kind, (0.8, 1.25)))
    sizes = np.array(source.hu.shape)
    stretch = np.array([1, scale * random.between(0.9, 1.1) * (1.15 if kind == "trunk" and scale < 0.7 else 1), scale])
    steps = np.array(spacing_mm) / source.spacing_mm / stretch
    slice_for_slice = 0.7 < steps[0] < 1.4 and random.chance(0.7)
    steps[0] = 1 if slice_for_slice else steps[0] / random.between(0.75, 1.1)
    most_mm = np.array([random.between(*LENGTH_MM), 330, 340 if kind == "coarse" else 440])
    shape = np.minimum(sizes / steps + np.array([0, 50, 30]) / spacing_mm, most_mm / spacing_mm).astype(int)
    canvas = Canvas(tuple(shape.tolist()), spacing_mm, random)

    tilt = 0 if slice_for_slice else 14
    turn = random.rotation((tilt, tilt / 2, 12)).as_matrix()
    mirror = np.diag([random.numbers.choice([-1, 1]), 1, 1])
    spacing = np.array(spacing_mm[::-1])
    matrix = np.eye(4)
    matrix[:3, :3] = np.diag(steps[::-1] / spacing) @ turn @ mirror @ np.diag(spacing)
    centre = (sizes - 1) / 2
    slack = (sizes[0] - shape[0] * steps[0]) / 2
    centre[0] += slack * (random.between(0.1, 1) if kind == "coarse" and random.chance(0.85) else random.around(1))
    matrix[:3, 3] = centre[::-1] - matrix[:3, :3] @ (shape[::-1] - 1) / 2
    at = positions(canvas.shape, random.device, matrix)
    for axis in (1, 2):
        at[axis] += (
            random.between(0, 5) * canvas.field(60) + random.between(0, 1.2) * canvas.field(16)
        ) / source.spacing_mm[axis]
    if slice_for_slice:
        at[0] = (at[0] + 0.01).round()
    hu = torch.nn.functional.pad(torch.from_numpy(source.hu).to(random.device).float(), (1, 1, 1, 1), value=AIR_HU)
    at[1:] += 1
    return canvas, sample_sharp(hu, at).clamp(min=AIR_HU)


def _grafted(canvas: Canvas, hu: Tensor, donor: SourceCt) -> Tensor:
    """Patches of a fine CT, deep inside another body: real texture in new surroundings."""
    random = canvas.random
    matrix = np.eye(4)
    matrix[:3, :3] = random.rotation((0, 0, 180)).as_matrix() * [*[random.between(0.85, 1.4)] * 2, 1]
    sizes = np.array(donor.hu.shape[::-1])
    matrix[:3, 3] = sizes / 2 + [random.around(25), random.around(25), 0] - matrix[:3, :3] @ canvas.shape[::-1] / 2
    at = positions(canvas.shape, random.device, matrix)
    at[0] = (sizes[2] - 1 - (at[0].round() + random.below(40)) % (2 * sizes[2] - 2)).abs()  # to and fro along z
    graft = sample_sharp(torch.from_numpy(donor.hu).to(random.device).float(), at).clamp(min=AIR_HU)
    deep = gaussian_mm(((hu > -500) & (gaussian_mm(graft, 6, canvas.spacing_mm) > -600)).float(), 6, canvas.spacing_mm)
    share = ((deep - 0.8) * 10).clamp(0, 1) * (4 * canvas.field(50) + random.between(-1, 3)).clamp(0, 1)
    return paint(hu, graft, share)


def _as_scanned(canvas: Canvas, hu: Tensor, drawn: bool) -> Tensor:
    """Another person's bone density, and another CT scanner's kernel."""
    random = canvas.random
    denser = random.log_between(0.8, 1.4) * (0.08 * canvas.field(40)).exp()
    hu = hu + (hu - 120).clamp(min=0) * (denser - 1) + random.around(12) * (hu > -300)
    in_plane = (random.between(0.5, 1.0) if drawn else max(random.between(-0.3, 0.75), 0)) / canvas.coarseness
    return gaussian(hu, (random.between(0.15, 0.45) if drawn else 0, in_plane, in_plane))


def draw_patient(
    sources: Sequence[SourceCt], shares: Mapping[str, float], spacing_mm: tuple[float, ...], random: RandomSource
) -> tuple[Canvas, Tensor]:
    """`shares` has a weight for each `SourceCt.kind`, and for each kind of generated anatomy."""
    by_kind: dict[str, list[SourceCt]] = {kind: [] for kind in _GENERATED}
    for source in sources:
        by_kind.setdefault(source.kind, []).append(source)
    odds = np.array([shares[kind] for kind in by_kind])
    kind = str(random.numbers.choice(list(by_kind), p=odds / odds.sum()))
    if by_kind[kind]:
        canvas, hu = _posed(by_kind[kind][random.below(len(by_kind[kind]))], spacing_mm, random)
        hu = sharpen(canvas, hu) if kind == "coarse" else hu
    else:
        generate, extent_mm = _GENERATED[kind]
        shape = tuple(round(mm / step) for mm, step in zip(extent_mm, spacing_mm, strict=True))
        canvas = Canvas(shape, spacing_mm, random)
        hu = generate(canvas)
    donors = by_kind.get("head", []) * 6 + by_kind.get("trunk", [])
    if donors and kind not in ("phantom", "generated trunk") and random.chance(0.3):
        hu = _grafted(canvas, hu, donors[random.below(len(donors))])
    return canvas, _as_scanned(canvas, hu, drawn=kind in ("coarse", *_GENERATED))
