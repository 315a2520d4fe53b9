"""Real CTs from TEST_DATA, bent by a known deformation, changed, and scanned by the simulator."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.filters import gaussian_mm
from sctmodels.arrays.sampling import positions, sample, sample_sharp
from sctmodels.simulation.canvas import Canvas, ellipsoid, enclosed, paint
from sctmodels.simulation.detector import BeamPhysics
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import Geometry, scan
from sctmodels.simulation.wide_changes import with_wide_changes
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.image_files import read_image
from sctnode.imaging.body import find_body


@dataclass(frozen=True)
class Organ:
    """An ellipsoid at about the place of an organ. All is in (z, y, x)."""

    voxel: tuple[int, ...]
    radii_mm: tuple[float, ...]
    growth: float = 0  # of its radii
    drift_mm: tuple[float, ...] = (0, 0, 0)
    drawn_hu: float | None = None
    contrast_hu: float = 0  # at planning only
    gas: bool = False  # in its front half


@dataclass(frozen=True)
class Scenario:
    ct: str
    field_of_view_mm: float
    organs: dict[str, Organ]
    lost_mm: float = 0  # under the skin
    breath_mm: float = 0  # by which the lungs slide along the ribs
    restless_mm: float = 0  # how far soft tissue moves against the bones
    offset_mm: float = 0  # of the whole patient along z, as a match on soft tissue leaves
    stirring_mm: float = 0  # how far the bowel moves during the scan, which makes streaks
    churning_mm: float = 0  # how far its loops have moved among each other, so that none matches its planned place


SCENARIOS = {
    "full bladder": Scenario(
        "pelvis-003",
        450,
        {
            "bladder": Organ((33, 150, 208), (27, 56, 41), 0.22, (4, 0, 0), contrast_hu=200),
            "prostate": Organ((17, 172, 208), (17, 18, 21), drift_mm=(-3, 5, 0)),
        },
        lost_mm=3,
    ),
    "bowel": Scenario(
        "pelvis-002",
        450,
        {"bladder": Organ((21, 145, 205), (20, 28, 30), 0.35, (4, -2, 0), contrast_hu=120)},
        restless_mm=4,
    ),
    "lung tumour": Scenario(
        "thorax-nsclc-r01-001", 450, {"tumour": Organ((35, 160, 112), (21, 19, 18), -0.25, (3, 3, -2), 30)}, lost_mm=3
    ),
    "breath": Scenario(
        "thorax-nsclc-r01-001", 260, {"tumour": Organ((26, 185, 245), (14, 15, 13), -0.2, drawn_hu=30)}, 6, 9
    ),
    "thinner neck": Scenario(
        "head-neck-vtk",
        250,
        {"node": Organ((14, 140, 68), (16, 13, 12), -0.2), "parotid": Organ((23, 128, 168), (20, 15, 10))},
        lost_mm=6,
    ),
    "distended organ": Scenario(
        "pelvis-003",
        270,
        {"organ": Organ((33, 150, 208), (27, 56, 41), 0.55, (14, -4, 0), contrast_hu=60)},
        restless_mm=2,
        offset_mm=-10,
        stirring_mm=5,
    ),
    "sunken bowel": Scenario(
        "pelvis-002",
        270,
        {"bowel": Organ((44, 105, 210), (32, 38, 65), 0.15, (-22, 4, 6), contrast_hu=70)},
        restless_mm=2,
        offset_mm=12,
        stirring_mm=5,
    ),
    "full stomach": Scenario(
        "pelvis-002",
        270,
        {"stomach": Organ((42, 85, 215), (15, 17, 42), 0.8, (-8, 3, 0), 30, 50, gas=True)},
        restless_mm=5,
        offset_mm=-6,
        stirring_mm=6,
        churning_mm=7,
    ),
    "large meal": Scenario(
        "pelvis-003",
        270,
        {"stomach": Organ((48, 105, 225), (20, 20, 45), 1.0, (-10, 8, 4), 30, 60, gas=True)},
        restless_mm=4,
        offset_mm=5,
        stirring_mm=6,
        churning_mm=7,
    ),
    "empty stomach": Scenario(
        "pelvis-002",
        300,
        {"stomach": Organ((42, 105, 205), (32, 32, 55), -0.3, (6, -4, 0), 30, 50, gas=True)},
        restless_mm=3,
        stirring_mm=6,
        churning_mm=7,
    ),
    "flat stomach": Scenario(
        "pelvis-002",
        270,
        {"stomach": Organ((46, 95, 200), (13, 16, 55), 0.6, (-6, 5, 5), 30, 50, gas=True)},
        restless_mm=5,
        stirring_mm=4,
        churning_mm=5,
    ),
    "sunken stomach": Scenario(
        "pelvis-003",
        280,
        {"stomach": Organ((50, 112, 195), (22, 22, 48), 0.25, (-18, 2, -6), 30, 40, gas=True)},
        restless_mm=6,
        stirring_mm=4,
        churning_mm=6,
    ),
    "pushed bowel": Scenario(
        "pelvis-002",
        270,
        {"bowel": Organ((40, 110, 235), (24, 24, 36), 0.2, (10, -6, -12), contrast_hu=50)},
        restless_mm=6,
        offset_mm=4,
        stirring_mm=5,
        churning_mm=6,
    ),
}


@dataclass(frozen=True)
class DeformedPair:
    day: SimulatedFraction
    planned_points: np.ndarray  # of tissue in the field of view, in patient coordinates
    todays_points: np.ndarray
    organs: dict[str, tuple[Tensor, Tensor]]  # the masks at planning and today


def _shift_mm(canvas, hu, scenario, centres_mm):
    """From today to planning."""
    spacing_mm, axes_mm = canvas.spacing_mm, canvas.axes_mm()
    inside = enclosed(hu > -500)
    free = gaussian_mm((1 - 6 * gaussian_mm((hu > 280).float(), 4, spacing_mm)).clamp(min=0), 5, spacing_mm)
    depth = gaussian_mm(inside.float(), 14, spacing_mm)
    shift_mm = torch.stack([scenario.restless_mm * canvas.field(35) * (2 * depth - 1).relu() ** 2 for _ in range(3)])
    for organ, centre_mm in zip(scenario.organs.values(), centres_mm, strict=True):
        off_mm = [axis - at - drift for axis, at, drift in zip(axes_mm, centre_mm, organ.drift_mm, strict=True)]
        far = sum(
            (mm / radius / (1 + max(organ.growth, 0))) ** 2 for mm, radius in zip(off_mm, organ.radii_mm, strict=True)
        )
        for axis in range(3):
            swelling_mm = 1.4 * organ.growth / (1 + organ.growth) * off_mm[axis] * torch.exp(-far / 2)
            shift_mm[axis] -= swelling_mm + organ.drift_mm[axis] * torch.exp(-far / 5)
    for axis in (1, 2):
        outward = -torch.gradient(depth, spacing=spacing_mm[axis], dim=axis)[0] * 14 * (2 * np.pi) ** 0.5
        shift_mm[axis] += scenario.lost_mm * outward * (0.8 + 0.3 * canvas.field(90))
    shift_mm *= free
    shift_mm[0] += scenario.offset_mm
    if scenario.breath_mm:
        lung = gaussian_mm((inside & (hu < -450)).float(), 3, spacing_mm)
        lower = (0.6 - axes_mm[0] / 150).clamp(0, 1)
        chest = torch.maximum(lung, 2 * gaussian_mm(lung, 25, spacing_mm) * (axes_mm[2].abs() < 70) * free)
        shift_mm[0] += scenario.breath_mm * lower * gaussian_mm(chest.clamp(max=1), 3, spacing_mm)
    return shift_mm + torch.stack([1.6 * canvas.field(120) for _ in range(3)])


def _stirred(canvas, hu, by_mm):
    near_gas = (8 * gaussian_mm((enclosed(hu > -500) & (hu < -500)).float(), 10, canvas.spacing_mm)).clamp(max=1)
    by_voxels = torch.stack([by_mm / step * near_gas * canvas.field(25) for step in canvas.spacing_mm])
    return sample(hu, positions(canvas.shape, hu.device) + by_voxels)


def _churned(canvas, hu, organs, by_mm):
    """Deep soft tissue outside the organs is shuffled, and has new bubbles of gas."""
    spacing_mm = canvas.spacing_mm
    deep = (gaussian_mm(enclosed(hu > -500).float(), 16, spacing_mm) * 12 - 11).clamp(0, 1)
    fixed = 8 * gaussian_mm((hu > 200).float(), 9, spacing_mm) + 4 * gaussian_mm(organs, 5, spacing_mm)
    free = deep * (1 - fixed).clamp(min=0)
    by_voxels = torch.stack([by_mm / step * free * canvas.field(14) for step in spacing_mm])
    hu = sample_sharp(hu, positions(canvas.shape, hu.device) + by_voxels).clamp(min=-1000)
    return paint(hu, -1000, canvas.fill(free * (canvas.field(6) + 0.6 * canvas.field(40)) - 1.7))


def deformed_pair(name):
    scenario, random = SCENARIOS[name], RandomSource(list(SCENARIOS).index(name))
    ct = read_image(Path(os.environ["TEST_DATA"], "training", f"{scenario.ct}.mha"), scenario.ct)
    hu, spacing_mm = torch.from_numpy(ct.hu), ct.grid.spacing_mm
    canvas = Canvas(ct.grid.shape, spacing_mm, random)
    centres_mm = [
        [float(axis.flatten()[at]) for axis, at in zip(canvas.axes_mm(), organ.voxel, strict=True)]
        for organ in scenario.organs.values()
    ]
    shares, contrast_hu = [], 0
    for organ, centre_mm in zip(scenario.organs.values(), centres_mm, strict=True):
        shares.append(canvas.fill(ellipsoid(canvas.axes_mm(), centre_mm, organ.radii_mm)))
        hu = hu if organ.drawn_hu is None else paint(hu, organ.drawn_hu, shares[-1])
        if organ.gas:
            lumen = ellipsoid(canvas.axes_mm(), centre_mm, organ.radii_mm) - 3
            hu = paint(hu, -1000, canvas.fill(torch.minimum(lumen, centre_mm[1] - canvas.axes_mm()[1])))
        contrast_hu += organ.contrast_hu * shares[-1] * ((hu + 60) / 50).clamp(0, 1)
    shift_mm = _shift_mm(canvas, hu, scenario, centres_mm)
    at = positions(canvas.shape, hu.device) + shift_mm / torch.tensor(spacing_mm).view(3, 1, 1, 1)
    today = with_wide_changes(canvas, sample_sharp(hu, at).clamp(min=-1000), 1.2, 0)
    if scenario.churning_mm:
        today = _churned(canvas, today, sample(sum(shares), at), scenario.churning_mm)
    planning = with_wide_changes(canvas, hu + contrast_hu, 0.6, 0.6) + 8 * random.noise(canvas.shape)

    length_mm, diameter_mm = min(canvas.shape[0] * spacing_mm[0] - 30, 160), scenario.field_of_view_mm
    geometry = Geometry(diameter_mm, length_mm, 1.0, 2.0, 300, np.eye(4))
    stirred = _stirred(canvas, today, scenario.stirring_mm) if scenario.stirring_mm else None
    cbct = scan(canvas, today, geometry, BeamPhysics.draw(random, geometry.half_fan), stirred)
    z, y, x = canvas.axes_mm()
    tissue = (z.abs() < length_mm / 2 - 20) & (torch.hypot(y, x) < diameter_mm / 2 - 15) & (today > -930)
    voxels = (tissue & find_body(today, spacing_mm)).nonzero()
    voxels = voxels[random.numbers.choice(len(voxels), 2000)]
    points = ((voxels.numpy() - (np.array(canvas.shape) - 1) / 2) * spacing_mm)[:, ::-1].copy()
    return DeformedPair(
        SimulatedFraction.simulated(planning.numpy(), today.numpy(), spacing_mm, cbct),
        points + shift_mm[:, *voxels.T].numpy().T[:, ::-1],
        points,
        {organ: (share > 0.5, sample(share, at) > 0.5) for organ, share in zip(scenario.organs, shares, strict=True)},
    )
