from functools import partial

import numpy as np
import pytest

from dose_references import PUBLISHED, against_the_planning_system, at, depth_doses, doses_in
from rt import coordinates, tank
from sctnode.demo.example_plans import beam
from sctnode.errors import Refused
from sctnode.imaging.volume import Volume


@pytest.fixture
def doses(tmp_path):
    return partial(doses_in, tmp_path)


def with_gap(water, centre, half_mm, hu=-1000):
    inside = (abs(coordinates(water.grid).T - centre) < half_mm).all(-1).T
    return Volume(np.where(inside, np.float32(hu), water.hu), water.grid)


@pytest.mark.parametrize("width", PUBLISHED)
def test_depth_doses_in_water_are_the_published_ones(tmp_path, width):
    found = depth_doses(width, tmp_path)
    assert 100 * found / found[3] == pytest.approx(PUBLISHED[width], rel=0.025)
    assert found[0] == pytest.approx(1, abs=0.03)


def test_an_air_gap_off_the_axis_raises_the_dose_behind_it_along_the_diverging_ray(doses):
    water = tank(4, (80, 320, 320))
    solid, hollow = doses(beam((-130, 130), (-20, 20)), water, with_gap(water, (-88, -104, 0), (12, 16, 24)))

    def rise(x, y):
        return at(hollow, x, y, 0) / at(solid, x, y, 0) - 1

    # 32 mm less water, at about 3.5% a centimetre.
    assert 0.09 < rise(-110, 120) < 0.16
    assert abs(rise(-80, 120)) < 0.02  # straight below the gap, which the ray has left by then
    assert [rise(0, 120), rise(110, 120), rise(-86, -130)] == pytest.approx([0, 0, 0], abs=0.003)


def test_the_density_curve_decides_what_a_slab_takes_away(doses):
    water = tank()
    slab = with_gap(water, (0, -32, 0), (60, 16, 60), hu=1000)
    as_water = {"density_curve": [[-1000, 0], [0, 1], [1000, 1], [3000, 2]]}
    behind = [[at(dose, 0, 30, 0) for dose in doses(beam(), water, slab, **curve)] for curve in ({}, as_water)]
    assert [second / first for first, second in behind] == pytest.approx([0.94, 1], abs=0.012)


@pytest.mark.parametrize(("gantry", "couch", "entry"), [(90, 0, (40, 0, 0)), (270, 90, (0, 0, 40))])
def test_a_beam_from_any_side_gives_the_same_dose_in_water(doses, gantry, couch, entry):
    cube = tank(4, (128, 160, 160))
    (front,), (turned,) = doses(beam(), cube), doses(beam(gantry=gantry, couch=couch), cube)
    assert at(turned, *entry) == pytest.approx(at(front, 0, -40, 0), rel=0.01)
    assert at(turned, *np.negative(entry)) == pytest.approx(at(front, 0, 40, 0), rel=0.01)


def test_an_unknown_energy_is_refused_until_the_site_describes_it(doses):
    with pytest.raises(Refused, match="no model of 23 MV"):
        doses(beam(energy=23), tank())
    (hard,), (soft,) = (
        doses(beam(energy=23), tank(), beams=[{"energy_mv": 23, "tpr_20_10": 0.8}]),
        doses(beam(), tank()),
    )
    assert at(hard, 0, 50, 0) > 1.1 * at(soft, 0, 50, 0)


def test_a_real_imrt_plan_gives_the_planning_systems_dose_in_a_patient_made_from_its_contours(unpacked):
    scale, rate = against_the_planning_system(unpacked("rt/breast-imrt"))
    assert 0.97 < scale < 1.03 and rate.percent > 97
