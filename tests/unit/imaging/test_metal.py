import numpy as np
import pytest
import torch

import chest
from sctmodels.arrays.filters import gaussian_mm
from sctmodels.simulation.canvas import Canvas, paint
from sctmodels.simulation.random_source import RandomSource
from sctnode.conversion.synthesis import synthesise
from sctnode.imaging.metal import new_metal_cc, restore_implants

SPACING_MM = (2.0, 1.0, 1.0)
CANVAS = Canvas((40, 60, 80), SPACING_MM, RandomSource(0))
Z, Y, X = CANVAS.axes_mm()
UNMOVED = torch.zeros(3, 5, 8, 10)


def rod(x_mm, length_mm=40):
    return CANVAS.fill(torch.minimum(3 - torch.hypot(Y, X - x_mm), length_mm / 2 - Z.abs()))


def as_cbct_shows(metal):
    return gaussian_mm(2300 * metal, 1, SPACING_MM) + 30


@pytest.mark.parametrize(("moved_mm", "registered_mm"), [(0, 0), (4, 0), (9, 9), (9, 6)])
def test_an_implant_has_the_planning_cts_values_where_it_lies_today(moved_mm, registered_mm):
    shift_mm = UNMOVED.clone()
    shift_mm[2] = -registered_mm
    hu = restore_implants(as_cbct_shows(rod(moved_mm)), 9000 * rod(0) + 30, shift_mm, SPACING_MM)
    assert (hu - (9000 * rod(moved_mm) + 30)).abs().max() < 150


def test_an_implant_that_was_taken_out_is_not_painted_in():
    planning, today = 9000 * (rod(-15) + rod(15)) + 30, as_cbct_shows(rod(15))
    hu = restore_implants(today, planning, UNMOVED, SPACING_MM)
    assert hu[rod(15) == 1].min() > 8000
    assert torch.equal(hu[..., :35], today[..., :35])


def test_only_metal_that_the_planning_ct_lacks_is_new():
    planning = 3000 * rod(-15)
    assert new_metal_cc(4000 * rod(-12), planning, SPACING_MM) == 0
    assert new_metal_cc(4000 * (rod(-15) + rod(15)), planning, SPACING_MM) == pytest.approx(1.1, abs=0.25)


def test_a_conversion_restores_a_known_implant_and_holds_on_a_new_one(starter_model):
    hu = chest.chest()
    old, new = (chest.ball_in((hu.abs() < 100) & part, 22) for part in (chest.Y < 0, chest.Y > 60))
    planning = paint(hu, 7000, old)
    day = chest.fraction(planning, paint(planning, 7000, new), "ordinary")
    result = synthesise(day.cbct, day.planning, np.eye(4), starter_model)
    assert result.volume.hu[old > 0.99].mean() == pytest.approx(7000, rel=0.03)
    assert "new metal" in {finding.check for finding in result.findings if finding.problem}
