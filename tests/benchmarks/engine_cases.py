"""The phantoms and plans on which engine.py compares the engine with a Monte Carlo."""

import numpy as np
import SimpleITK as sitk

from sctmodels.density import electron_density
from sctnode.dicom.exports import open_export
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.structures import read_structures
from sctnode.dose.beam_frame import Direction
from sctnode.dose.plans import Beam, BeamLimitingDevice
from sctnode.imaging.resampling import averaged_for, resample, resized
from sctnode.imaging.volume import Grid, Volume

AIR = 0.0012
TANK = Grid.axial((80, 100, 80), (2.5, 2.5, 2.5))
SLABS = ((30, 1), (20, 1.7), (20, 1), (80, 0.25), (100, 1))  # mm, and density relative to water
TUMOUR_SLABS = ((40, 1), (60, 0.2), (20, 1), (40, 0.3), (90, 1))
LEAF_EDGES_MM = np.arange(-70.0, 71, 5)
MARGIN_MM = 7


def slabs(layers):
    column = np.concatenate([np.full(round(mm / 2.5), density, np.float32) for mm, density in layers])
    return np.broadcast_to(column[:, None], TANK.shape).copy()


def _beam(energy, isocentre, gantry, half_mm, leaves=None):
    count = len(gantry)
    jaws = np.tile([[-half_mm], [half_mm]], (count, 1, 1))
    devices = [BeamLimitingDevice(along_x, False, np.array([-500, 500]), jaws) for along_x in (True, False)]
    devices += [] if leaves is None else [BeamLimitingDevice(True, True, LEAF_EDGES_MM, leaves)]
    tracks = np.linspace(0, 100, count), np.array(gantry, float), np.zeros(count)
    return Beam(1, "", "", energy, False, 1000, tuple(isocentre), 0, "HFS", *tracks, tuple(devices), frozenset())


def open_field(energy, width_mm):
    """Onto the tank, whose surface is at the isocentre."""
    return [_beam(energy, (0, -125, 0), [0, 0], width_mm / 2)]


def _outline(points, isocentre, gantry):
    """The positions of both banks that fit a target."""
    x, _, z = ((points - isocentre) @ Direction(isocentre, gantry).beam_to_patient[:3, :3]).T
    rows = [x[abs(z - edge - 2.5) < MARGIN_MM] for edge in LEAF_EDGES_MM[:-1]]
    return np.array([(row.min() - MARGIN_MM, row.max() + MARGIN_MM) if len(row) else (0, 0) for row in rows]).T


def thorax_plans(target):
    """Seven sliding windows at 6 MV and two modulated arcs at 10 MV, fitted to a target and not optimised."""
    points, isocentre, random = target.points_inside(3000), target.centre_mm, np.random.default_rng(0)
    half_mm, pairs = np.linalg.norm(points - isocentre, axis=1).max() + MARGIN_MM, len(LEAF_EDGES_MM) - 1
    imrt, vmat = [], []
    for gantry in range(10, 360, 51):
        low, high = _outline(points, isocentre, gantry)
        middle, gap = np.linspace(-0.3, 1.3, 20)[:, None], random.uniform(0.2, 0.4, (20, pairs))
        shares = np.stack([middle - gap, middle + gap], 1).clip(0, 1)
        imrt.append(_beam(6, isocentre, [gantry] * 20, half_mm, low + shares * (high - low)))
    for angles in (np.arange(181, 540, 2), np.arange(539, 180, -2)):
        fitted = np.array([_outline(points, isocentre, gantry) for gantry in angles])
        waves = np.sin(angles[:, None, None] / 15 + random.uniform(0, 7, (2, pairs))).clip(0)
        vmat.append(_beam(10, isocentre, angles, half_mm, fitted + [[0.4], [-0.4]] * waves * np.diff(fitted, axis=1)))
    return {"IMRT": imrt, "VMAT": vmat}


def thorax(folder):
    """A grid of 2.5 mm, the density on it at planning and at each fraction, and the target."""
    planning = read_planning_ct(open_export(folder / "week4/cbct", folder / "planning").planning)
    extent_mm = np.multiply(planning.grid.shape, planning.grid.spacing_mm)
    grid, densities = resized(planning.grid, tuple(2 * round(mm / 5) for mm in extent_mm)), {}
    for name in ("planning", "week4", "week5"):
        change = 0 if name == "planning" else sitk.GetArrayFromImage(sitk.ReadImage(folder / name / "change.mha"))
        fine = Volume(electron_density(planning.hu.clip(-1000) + change), planning.grid)
        densities[name] = resample(Volume(averaged_for(fine, grid.spacing_mm), fine.grid), grid).hu.clip(AIR)
    return grid, densities, read_structures(folder / "planning/RS.dcm").targets[0]
