"""The calibration's parts, without the network."""

import pytest
import torch

import chest
import drawn
from sctmodels.design import Preprocessing
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.imaging.calibration import Gantry
from sctnode.imaging.calibration.arcs import find_crescents
from sctnode.imaging.calibration.comparison import compare
from sctnode.imaging.calibration.model_levels import ModelLevels
from sctnode.imaging.calibration.residual import Reference
from sctnode.imaging.neighbourhoods import Neighbourhoods
from sctnode.imaging.volume import Grid, Volume

CPU = torch.device("cpu")
AS_GIVEN = Preprocessing(True, chest.SPACING_MM, chest.SPACING_MM)


def evidence_of(today, scanner):
    day = chest.fraction(chest.chest(), today, scanner)
    return compare(aligned_inputs(day.aligned_cbct, day.planning, AS_GIVEN, CPU).scan_pair).evidence


def test_the_scans_faults_alone_give_the_density_of_lungs_that_have_both_changed():
    hu = chest.chest()
    evidence = evidence_of(hu + 120 * chest.lung(hu), "heavy scatter")
    deep_in_lung = (evidence.seen > 0) & (evidence.planned_hu > -900) & (evidence.planned_hu < -700)
    deep_in_lung &= chest.lung(evidence.planned_hu)
    assert float((evidence.today_hu - evidence.planned_hu)[deep_in_lung].median()) == pytest.approx(120, abs=30)
    assert evidence.gain[deep_in_lung].median() < 0.8


def test_a_flawless_scan_is_left_alone():
    evidence = evidence_of(chest.chest(), "flawless")
    inside = (evidence.seen > 0) & (evidence.planned_hu > -900)
    assert (evidence.today_hu - evidence.planned_hu)[inside].abs().median() < 4
    assert evidence.gain[inside].min() > 0.93


def test_a_small_cavity_bounds_the_gain_where_soft_tissue_has_less_contrast_than_at_planning():
    def body(contrast_hu):
        radius_mm, hu = torch.hypot(chest.Y, chest.X), torch.full(chest.SHAPE, -1000.0)
        hu = hu + 1000 * (radius_mm < 100) + contrast_hu * (radius_mm < 75) * (1 + torch.sin(chest.Z / 12)) / 2
        for x_mm, insert_hu in ((-50, -1000), (50, 900)):
            hu[(torch.hypot(chest.Y, chest.X - x_mm) < 7) & (chest.Z.abs() < 14)] = insert_hu
        return hu

    day = chest.fraction(body(60), body(25), "flawless")
    evidence = compare(aligned_inputs(day.aligned_cbct, day.planning, AS_GIVEN, CPU).scan_pair).evidence
    bone = evidence.planned_hu > 700
    assert float((evidence.today_hu - evidence.planned_hu)[bone].mean()) == pytest.approx(0, abs=200)


def test_the_grey_scale_and_the_blur_are_found():
    head = drawn.plain_head()
    inputs = (
        aligned_inputs(drawn.scanned(head, blur), Volume(head, drawn.GRID), Preprocessing(), CPU) for blur in (0, 0.8)
    )
    sharp, soft = map(calibrate_cbct, inputs)
    box = sharp.inputs.box
    assert abs(sharp.hu.numpy() - head[box])[((head > -500) & drawn.WELL_INSIDE)[box]].mean() < 40
    assert soft.conditions[1] - sharp.conditions[1] == pytest.approx(0.8**2, abs=0.25)


def test_a_crescent_is_found_and_a_round_change_is_not():
    grid = Grid.axial(chest.SHAPE, chest.SPACING_MM)
    crescent = torch.exp(-(((torch.hypot(chest.Y, chest.X) - 100) / 3) ** 2) / 2) * (chest.X > 0)
    ball = torch.sqrt(chest.Z**2 + chest.Y**2 + (chest.X + 100) ** 2) < 15
    water = torch.zeros(chest.SHAPE)
    found = find_crescents(200 * (crescent + ball), water, water == 0, grid, Gantry((150, 200), 150))
    middle = found[len(found) // 2]
    assert middle[75, 150] > 120
    assert middle[:, :90].abs().max() < 30


def test_a_models_answer_loses_its_offset_and_a_lesion_that_it_has_faded_is_restored():
    planned, ball = chest.chest(), chest.ball_in(chest.chest().abs() < 100, 18)
    reference = Reference(planned, (ball < 0.001).float(), Neighbourhoods(chest.SHAPE, chest.SPACING_MM))
    levels = ModelLevels.of(reference, reference.softened(planned + 80 * ball), ball >= 0)
    left = levels.corrected(planned + 40 + 40 * ball) - planned
    assert 60 < float(left[ball > 0.9].mean()) < 85
    assert float(left[(ball == 0) & (planned.abs() < 100)].median()) == pytest.approx(0, abs=5)
