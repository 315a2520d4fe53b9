"""A generated chest to draw changes on, and scanners that see it with real projections."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from sctmodels.arrays.filters import gaussian
from sctmodels.simulation.canvas import Canvas, ellipsoid, enclosed
from sctmodels.simulation.detector import BeamPhysics
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import Geometry, SimulatedScan, scan
from sctmodels.simulation.trunk import trunk
from sctnode.commissioning.simulated_fraction import SimulatedFraction

SPACING_MM = (3.0, 2.0, 2.0)
SHAPE = (44, 150, 200)
ORDINARY = BeamPhysics(0.015, 0.6, 0, 70, 1, 0.02, 0.001, 0.6, 0.04, half_fan=True, short_arc=False, even_scatter=0.3)
BEAMS = {"flawless": None, "ordinary": ORDINARY, "heavy scatter": replace(ORDINARY, scatter_ratio=2.5, crescent=0.05)}


def canvas(seed=0):
    return Canvas(SHAPE, SPACING_MM, RandomSource(seed))


Z, Y, X = canvas().axes_mm()


@cache
def chest():
    """Through the heart, with lung in every slice."""
    return gaussian(trunk(canvas(9_000_004)), (0.3, 0.4, 0.4))


def lung(hu):
    return enclosed(hu > -500) & (hu < -600) & (hu > -960)


def ball_in(where, diameter_mm, side=1):
    """Each voxel's share in a ball, as deep in `where` as it fits on that side of the patient."""
    depth = gaussian(where.float(), [diameter_mm / 2 / step for step in SPACING_MM]) * (X * side > 0) * (Z.abs() < 25)
    at = np.unravel_index(int(depth.argmax()), SHAPE)
    centre_mm = [float(axis.flatten()[index]) for axis, index in zip((Z, Y, X), at, strict=True)]
    return gaussian(canvas().fill(ellipsoid((Z, Y, X), centre_mm, [diameter_mm / 2] * 3)), (0.3, 0.4, 0.4))


def fraction(planning, today, scanner):
    if BEAMS[scanner]:
        cbct = scan(canvas(1), today, Geometry(430, 120, 2.0, 3.0, 200, np.eye(4)), BEAMS[scanner])
    else:
        values = (today + 5 * canvas().random.noise(SHAPE)).clamp(min=-1000)
        cbct = SimulatedScan(
            torch.where((torch.hypot(Y, X) < 198) & (Z.abs() < 60), values, -1000), SPACING_MM, np.eye(4)
        )
    return SimulatedFraction.simulated(planning.numpy(), today.numpy(), SPACING_MM, cbct)
