from dataclasses import replace

import numpy as np
import pytest
import torch

from sctmodels.arrays.projector import project, reconstruct
from sctmodels.simulation.anatomy import SourceCt
from sctmodels.simulation.canvas import Canvas, ellipsoid
from sctmodels.simulation.detector import BeamPhysics
from sctmodels.simulation.fractions import draw_fraction
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import Geometry, scan
from sctmodels.simulation.trunk import trunk
from sctmodels.simulation.wide_changes import breathed, has_lungs
from sctnode.commissioning.detector_set import SHARES

COARSE_MM = (8.0, 4.0, 4.0)
IDEAL = BeamPhysics(0, 0, 0, 60, 0, 0, 0, 0, 0, half_fan=False, short_arc=False)


def cylinder_scan(beam, radius_mm=80, seed=0):
    """The middle row of a scan of water with a hole on its axis, from air at 0 to its brightest water at about 1."""
    canvas = Canvas((12, 90, 90), COARSE_MM, RandomSource(seed))
    _, y, x = canvas.axes_mm()
    hu = 1000 * canvas.fill(torch.minimum(radius_mm - torch.hypot(y, x), torch.hypot(y, x) - 14)) - 1000
    values = scan(canvas, hu, Geometry(260, 64, 4, 8, 120, np.eye(4)), beam).values
    row = values[4, len(values[4]) // 2] - values.min()
    return row / row.max()


def test_projection_measures_the_chord_and_reconstruction_undoes_it():
    canvas = Canvas((1, 64, 80), (1, 1, 1), RandomSource(0))
    disc = canvas.fill(ellipsoid(canvas.axes_mm(), (0, 5, -8), (1000, 15, 15)))
    sinogram = project(disc, views=120, rays=91)
    assert torch.allclose(sinogram.amax(1), torch.tensor(30.0), atol=0.5)
    image = reconstruct(sinogram, 64, 1, 0)
    assert float((image - disc[:, :, 8:-8]).abs().mean()) < 0.01


def test_scatter_cups_the_image_and_fills_in_a_cavity():
    ideal, scattered = cylinder_scan(IDEAL), cylinder_scan(replace(IDEAL, scatter_ratio=2))
    middle = len(ideal) // 2
    assert scattered[middle + 7] / scattered[middle + 17] < 0.9 < ideal[middle + 7] / ideal[middle + 17]
    assert ideal[middle + 7] - ideal[middle] > 2 * (scattered[middle + 7] - scattered[middle])


def test_hardening_cups_the_image():
    row = cylinder_scan(replace(IDEAL, hardening=0.08))
    assert row[len(row) // 2 + 7] < 0.93 * row[len(row) // 2 + 17]


def test_noise_and_truncation_show():
    flat = slice(38, 49)
    assert cylinder_scan(replace(IDEAL, noise=1.0))[flat].diff().std() > 3 * cylinder_scan(IDEAL)[flat].diff().std()
    rims = [(row := cylinder_scan(IDEAL, 170, seed))[1] / row[20] for seed in range(6)]
    assert max(rims) > 1.2
    assert min(rims) < 1


@pytest.mark.parametrize("seed", range(8))
def test_a_seed_gives_one_patient_who_changes_and_one_scan(seed, tiny_fraction):
    head = tiny_fraction.planning
    sources = [SourceCt("coarse", head.hu.astype(np.int16), head.grid.spacing_mm)]
    sources.append(SourceCt("fine", head.hu.astype(np.int16).repeat(2, 1).repeat(2, 2), (6, 2, 2)))

    def simulate():
        planning, today, cbct = draw_fraction(sources, SHARES, COARSE_MM, RandomSource(seed))
        return planning, today, cbct.values

    first, second = simulate(), simulate()
    assert all(torch.equal(a, b) and a.isfinite().all() for a, b in zip(first, second, strict=True))
    planning, today, _ = first
    assert (today.abs() < 150).float().mean() > 0.03
    assert 0.5 < (planning - today).abs().mean() < 200


def test_a_deeper_breath_thins_the_lungs_and_leaves_the_bones():
    canvas = Canvas((24, 80, 104), COARSE_MM, RandomSource(1))
    hu = trunk(canvas)
    deeper, lung = breathed(canvas, hu, 1), (hu > -900) & (hu < -650)
    assert has_lungs(hu)
    assert (deeper - hu)[lung].median() < -30
    assert (deeper - hu)[hu > 400].abs().median() < 20
