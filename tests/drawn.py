"""A generated head to draw changes on, and a quick imitation of a CBCT."""

import numpy as np
from scipy.ndimage import gaussian_filter

from sctmodels.simulation.canvas import Canvas
from sctmodels.simulation.generated import head_and_neck
from sctmodels.simulation.random_source import RandomSource
from sctnode.imaging.volume import Grid, Volume

SPACING_MM = (4.0, 2.0, 2.0)
GRID = Grid.axial((60, 144, 150), SPACING_MM)
Z, Y, X = np.meshgrid(
    *((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(GRID.shape, SPACING_MM, strict=True)), indexing="ij"
)
SEEN = (np.hypot(Y, X) < 125) & (abs(Z) < 84)
WELL_INSIDE = (np.hypot(Y, X) < 115) & (abs(Z) < 70)


def ball(z, y, x, radius_mm):
    return (Z - z) ** 2 + (Y - y) ** 2 + (X - x) ** 2 < radius_mm**2


def scanned(today, blur=0.5):
    """Cupped, noisy and far from HU, with less contrast towards the axis."""
    depth = np.exp(-(Y**2 + X**2) / 70**2)
    values = (gaussian_filter(today, (0, blur, blur)) + 1000) * (0.6 - 0.2 * depth) + 100 * depth - 950
    values += np.random.default_rng(0).normal(0, 12, GRID.shape)
    return Volume(np.where(SEEN, values, -1024).astype(np.float32), GRID)


def plain_head():
    return gaussian_filter(head_and_neck(Canvas(GRID.shape, SPACING_MM, RandomSource(3))).numpy(), 0.4).round()
