"""Simulated fractions for the benchmarks of the checks and of the registration, and the ways to spoil one."""

import copy
import os
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.projector import project, reconstruct
from sctmodels.arrays.sampling import positions, sample, sample_sharp
from sctmodels.inference import Model
from sctmodels.simulation.canvas import Canvas, ellipsoid, paint
from sctmodels.simulation.changes import two_days
from sctmodels.simulation.detector import BeamPhysics
from sctmodels.simulation.generated import head_and_neck
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import Geometry, scan
from sctmodels.simulation.tissues import add_bone, sharpen, soft_tissue
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import Grid, Volume

# A seed's remainder picks its kind, so seeds that are len(KINDS) apart are two people of one kind.
KINDS = "generated", "pelvis", "head", "generated", "thorax", "head", "head"
HEAD_MM, TRUNK_MM = (3.0, 1.4, 1.4), (3.0, 2.5, 2.5)
PLANNING_LENGTH_MM, SCAN_LENGTH_MM = 180, 126


def drawn_body(canvas, kind):
    """A thigh with its femur, or a belly with a spine and bowel: regions that the starter was not trained on."""
    at, limb = canvas.axes_mm(), kind == "limb"
    z, y, x = at = [axis + 3 * canvas.field(45) for axis in at]
    skin = ellipsoid(at, (60, 0, 0), (400, 78, 72) if limb else (600, 105, 155))
    hu = soft_tissue(canvas, ((14 - skin) / 3).clamp(-0.5, 2))
    spine = torch.minimum(19 - torch.hypot(y - 45, x), 4 * torch.cos(z / 5) + 2.6)
    bone = 14 + 2 * canvas.field(15) - torch.hypot(y, x) if limb else spine
    hu = add_bone(canvas, hu, bone, torch.full_like(hu, 1100 if limb else 450))
    if not limb:
        hu = paint(hu, -1000, canvas.fill(torch.minimum(8 * canvas.field(22) - 14, torch.minimum(skin - 25, 10 - y))))
    return paint(torch.full_like(hu, -1000), hu, canvas.fill(skin))


def patient(seed, kind, random):
    """Generated, or one of the training CTs under TEST_DATA at another size and height."""
    folder = Path(os.environ.get("TEST_DATA", ""), "training")
    patterns = {"pelvis": "pelvis-*.mha", "thorax": "thorax-*.mha", "head": "openkbp/*.mha"}
    files = sorted(folder.glob(patterns[kind])) if kind in patterns else []
    trunk = kind == "abdomen" or (files and kind != "head")
    spacing_mm, extent_mm = (TRUNK_MM, (310, 430)) if trunk else (HEAD_MM, (260, 300))
    shape = tuple(round(mm / step) for mm, step in zip((PLANNING_LENGTH_MM, *extent_mm), spacing_mm, strict=True))
    canvas = Canvas(shape, spacing_mm, random)
    if not files:
        return canvas, drawn_body(canvas, kind) if kind in ("limb", "abdomen") else head_and_neck(canvas)
    image = sitk.ReadImage(files[(seed if kind == "head" else seed // len(KINDS)) % len(files)], sitk.sitkFloat32)
    hu = sitk.GetArrayFromImage(image)
    source = Volume(hu, Grid.axial(hu.shape, image.GetSpacing()[::-1]))
    pose = np.diag([*[random.between(0.97, 1.1)] * 2, 1, 1])
    pose[2, 3] = (len(hu) * source.grid.spacing_mm[0] - PLANNING_LENGTH_MM) / 2 * random.between(0.1, 0.9)
    hu = torch.from_numpy(resample(source, Grid.axial(shape, spacing_mm).moved(pose)).hu)
    return canvas, sharpen(canvas, hu) if kind == "head" else hu


def bent(canvas, hu):
    """As in training, except that what moves the organs spares the bones: nobody's skull changes its shape."""
    random, at = canvas.random, positions(canvas.shape, torch.device("cpu"))
    amount_mm = random.log_between(0.2, 3.5)
    restless_mm = random.between(2, 9) * (canvas.field(90) + random.around(1)).clamp(0, 1) * random.chance(0.25)
    restless_mm *= (1 - 20 * gaussian_mm((hu > 200).float(), 10, canvas.spacing_mm)).clamp(min=0)
    for axis, step in enumerate(canvas.spacing_mm):
        posture_mm = amount_mm * (canvas.field(110) + 0.2 * canvas.field(30) + random.around(0.4))
        at[axis] += (posture_mm + restless_mm * canvas.field(45)) / step
    return sample_sharp(hu, at).clamp(min=-1000)


def fraction(seed, cache, kind=None):
    """Weight loss or gain, cavities, markers, metal and bending, on a scanner that is drawn for this seed."""
    kind = kind or KINDS[seed % len(KINDS)]
    path = Path(cache, f"{kind}-{seed}.pickle")
    if not path.exists():
        random = RandomSource(7_000_000 + seed)
        canvas, hu = patient(seed, kind, random)
        with mock.patch("sctmodels.simulation.changes._bent", bent):
            planning, today = two_days(canvas, hu)
        wide = canvas.spacing_mm == TRUNK_MM and random.chance(0.7)
        matrix = motion([random.around(mm) for mm in (15, 15, 10)], [random.around(2) for _ in range(3)])
        diameter_mm = random.between(400, 460) if wide else random.between(235, 270)
        geometry = Geometry(diameter_mm, SCAN_LENGTH_MM, canvas.spacing_mm[2], 3.0, 180, matrix)
        cbct = scan(canvas, today, geometry, BeamPhysics.draw(random, geometry.half_fan))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            pickle.dumps(SimulatedFraction.simulated(planning.numpy(), today.numpy(), canvas.spacing_mm, cbct))
        )
    return pickle.loads(path.read_bytes())


def motion(shift_mm=(0, 0, 0), turn_deg=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix(), shift_mm
    return matrix


def direction(random):
    vector = random.numbers.normal(size=3)
    return vector / np.linalg.norm(vector)


@dataclass(frozen=True)
class Case:
    seed: int
    cache: Path
    day: SimulatedFraction
    reg: np.ndarray | None  # None leaves it to our own registration
    model: Model
    random: RandomSource

    @classmethod
    def good(cls, seed, cache, model, kind=None):
        """Every third has no REG. The others' is up to 3 mm and 1.5 degrees off the bones, as a treatment's can be."""
        day, random = fraction(seed, cache, kind), RandomSource(seed)
        error = motion(direction(random) * random.between(0, 3), direction(random) * random.between(0, 1.5))
        return cls(seed, cache, day, error @ day.cbct_to_planning if seed % 3 else None, model, random)

    @property
    def scanner(self):
        return Canvas(self.day.cbct.grid.shape, self.day.cbct.grid.spacing_mm, self.random)

    @property
    def density(self):
        """The CBCT with its padding at 0 and soft tissue near 1."""
        return torch.from_numpy(self.day.cbct.hu - self.day.cbct.hu.min()) / self._water

    @property
    def _water(self):
        values = self.day.cbct.hu - self.day.cbct.hu.min()
        return float(np.median(values[values > 0.6 * np.percentile(values, 90)]))

    def showing(self, density):
        _, y, x = self.scanner.axes_mm()
        values = (density * (torch.hypot(y, x) < x.max())).clamp(min=0).numpy() * self._water + self.day.cbct.hu.min()
        return replace(self, day=replace(self.day, cbct=Volume(values.round(), self.day.cbct.grid)))

    def with_networks(self, change):
        networks = copy.deepcopy(self.model.networks)
        with torch.no_grad():
            change(networks)
        return replace(self, model=replace(self.model, networks=networks))


def another_person(case, reg):
    """Of the same kind and height, under a REG that lays one on the other, or under our own registration."""
    other = fraction(case.seed + len(KINDS) * (1 if case.seed // len(KINDS) % 2 == 0 else -1), case.cache)
    return replace(case, day=replace(case.day, planning=other.planning), reg=case.day.cbct_to_planning if reg else None)


def wrong_reg(case, mm=0, degrees=0):
    error = motion(direction(case.random) * mm, direction(case.random) * degrees)
    return replace(case, reg=error @ case.day.cbct_to_planning)


def rebuilt(case, spoil):
    """Add what a fault in the projections does to the image."""
    density = case.density
    sinogram = project(density, 180, density.shape[2])
    return case.showing(density + reconstruct(spoil(sinogram) - sinogram, density.shape[2], 1, 0))


def dropped_frames(case):
    lost = torch.from_numpy(case.random.numbers.random(180) < 0.12)[:, None, None]
    return rebuilt(
        case, lambda sinogram: sinogram * ~lost * (1 + 0.1 * case.random.noise(sinogram.shape[:2])[..., None])
    )


def prostheses(case):
    """Two metal rods, over half of the scan's length, behind which the panel measures nearly nothing."""
    z, y, x = case.scanner.axes_mm()
    rods = ((torch.hypot(y, x.abs() - 40) < 11) & (z > 0)).float()
    shadow = project(rods, 180, rods.shape[2]) * case.scanner.spacing_mm[2] / 22
    extra = (shadow * 6).clamp(max=1) * 170 / case.scanner.spacing_mm[2]
    return rebuilt(case, lambda sinogram: sinogram + extra * (1 + 0.25 * case.random.noise(sinogram.shape)))


def movement(case):
    """The patient moves by 20 mm halfway through the turn."""
    moved = case.density.roll([round(14 / step) for step in case.scanner.spacing_mm[:2]], (0, 1))
    return rebuilt(case, lambda sinogram: torch.cat([sinogram[:90], project(moved, 180, moved.shape[2])[90:]]))


def noise(case):
    grain = gaussian_mm(case.random.noise(case.scanner.shape), 1.2, case.scanner.spacing_mm)
    return case.showing(case.density + 0.35 * grain / grain.std())


def dark_half(case):
    return case.showing(case.density * torch.where(case.scanner.axes_mm()[2] > 0, 0.05, 1))


def bad_end(case, factor):
    """The last 15 mm at one end of the panel read too much or too little."""
    z = case.scanner.axes_mm()[0]
    return case.showing(case.density * torch.where(z > z.max() - 21, factor, 1))


def other_posture(case):
    """The planning CT was made with the body 30 mm to one side from the scan's lower end on, as with a bent neck."""
    planning = case.day.planning
    z = Canvas(planning.grid.shape, planning.grid.spacing_mm, case.random).axes_mm()[0]
    end_mm = case.day.cbct_to_planning[2, 3] - SCAN_LENGTH_MM / 2
    at = positions(planning.grid.shape, torch.device("cpu"))
    at[1] += ((end_mm + 45 - z) / 25).clamp(0, 1) * 30 / planning.grid.spacing_mm[1]
    bent = Volume(sample(torch.from_numpy(planning.hu), at, -1000).numpy(), planning.grid)
    return replace(case, day=replace(case.day, planning=bent))


def saturated(case):
    """Nothing is brighter than soft tissue, as when a window was applied on export."""
    return case.showing(case.density.clamp(max=1.05))


def biased_model(case):
    return case.with_networks(lambda networks: [network.head.bias.add_(0.7) for network in networks.values()])


def planes_apart(case):
    """The planes err in opposite directions, so that their mean hides it."""
    shifts = {"axial": 0.3, "lengthwise": -0.15}
    return case.with_networks(lambda networks: [networks[name].head.bias.add_(by) for name, by in shifts.items()])


def card_for_other_regions(case):
    trunk = case.day.planning.grid.spacing_mm == TRUNK_MM
    card = replace(case.model.card, covers=("head and neck",) if trunk else ("abdomen", "pelvis"))
    return replace(case, model=replace(case.model, card=card))


SABOTAGE = {
    "another person, with a REG": lambda case: another_person(case, reg=True),
    "another person, no REG": lambda case: another_person(case, reg=False),
    "REG 10 mm off": lambda case: wrong_reg(case, mm=10),
    "REG 20 mm off": lambda case: wrong_reg(case, mm=20),
    "REG 60 mm off": lambda case: wrong_reg(case, mm=60),
    "REG 12 degrees off": lambda case: wrong_reg(case, degrees=12),
    "dropped frames": dropped_frames,
    "metal prostheses": prostheses,
    "movement of 20 mm": movement,
    "noise of 350 HU": noise,
    "half the scan dark": dark_half,
    "thigh": lambda case: Case.good(case.seed, case.cache, case.model, "limb"),
    "abdomen": lambda case: Case.good(case.seed, case.cache, case.model, "abdomen"),
    "card for other regions": card_for_other_regions,
    "end 60% too bright": lambda case: bad_end(case, 1.6),
    "other posture at the seam": other_posture,
    "saturated bone": saturated,
    "model 350 HU too dense": biased_model,
    "planes 225 HU apart": planes_apart,
}
