"""Inside the field of view the density is today's: a change in the patient survives, or the job is held."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from chest import X, Y, Z, ball_in, chest, fraction, lung
from sctnode.conversion.review import review_of
from sctnode.conversion.synthesis import synthesise
from sctnode.imaging.volume import Volume


def converted(day, model):
    """The result, its error, and the checks that it fails."""
    result = synthesise(day.cbct, day.planning, day.cbct_to_planning, model)
    error = torch.from_numpy(result.volume.hu - day.today.hu)
    return result, error, {finding.check for finding in result.findings if finding.problem}


@pytest.mark.parametrize("day", ["today", "at planning"])
def test_a_scan_whose_values_are_right_keeps_100_hu_in_3_cm(day, starter_model):
    hu = chest()
    balls = ball_in(hu.abs() < 100, 30), ball_in(lung(hu), 30, side=-1)
    changed = hu + 100 * sum(balls)
    planning, today = (hu, changed) if day == "today" else (changed, hu)
    _, error, failed = converted(fraction(planning, today, "flawless"), starter_model)
    assert [float(error[ball > 0.9].mean()) for ball in balls] == pytest.approx([0, 0], abs=15)
    assert not failed


@pytest.fixture(scope="module")
def under_scatter(starter_model):
    hu = chest()
    shares = {
        "infiltrate": ball_in(lung(hu), 45) * lung(hu),
        "whole lung": (lung(hu) & (X < 0)).float(),
        "contrast agent": ball_in(hu.abs() < 100, 50) * (hu.abs() < 150),
        "oedema": ball_in((hu.abs() < 150) & (Y > 60), 35, side=-1) * (hu.abs() < 150),
    }
    today = hu + 300 * shares["infiltrate"] + 170 * shares["whole lung"] + 100 * shares["oedema"]
    day = fraction(hu + 150 * shares["contrast agent"], today, "heavy scatter")
    return shares, day, *converted(day, starter_model)


@pytest.mark.parametrize("change", ["infiltrate", "whole lung", "contrast agent", "oedema"])
def test_a_wide_change_survives_heavy_scatter(under_scatter, change):
    shares, _, _, error, failed = under_scatter
    assert abs(error[(shares[change] > 0.9) & (Z.abs() < 45)].mean()) < 35
    assert not failed


def test_the_lung_that_has_not_changed_keeps_its_density(under_scatter):
    shares, _, _, error, _ = under_scatter
    assert abs(error[lung(chest()) & (X > 0) & (shares["infiltrate"] < 0.01) & (Z.abs() < 45)].mean()) < 15


def test_the_review_shows_each_change_and_the_correction(under_scatter):
    shares, day, result, _, _ = under_scatter
    review = review_of(result, day.aligned_cbct, ())
    to_review = np.linalg.inv(review.grid.index_to_patient) @ result.planning.grid.index_to_patient

    def at(name, share):
        x, y, z, _ = np.rint(to_review @ [*(share > 0.9).nonzero().float().mean(0).tolist()[::-1], 1]).astype(int)
        return review.maps.slice_of(name, review.grid.shape, 0, z)[y, x]

    assert at("change", shares["infiltrate"]) == pytest.approx(300, abs=70)
    assert at("change", shares["contrast agent"]) == pytest.approx(-150, abs=50)
    assert at("correction", shares["infiltrate"]) != 0
    assert (review.maps.change == 0).mean() > 0.7


def half_a_chest():
    return torch.where(X < 0, chest(), -1000)


def test_the_air_beside_the_patient_is_not_worked_on_but_is_still_in_view(starter_model):
    day = fraction(half_a_chest(), half_a_chest(), "flawless")
    result, _, _ = converted(day, starter_model)
    far_from_the_patient = ((torch.hypot(Y, X - 120) < 25) & (Z.abs() < 45)).numpy()
    assert far_from_the_patient[result.cbct.inputs.box].sum() == 0
    assert result.field_of_view[far_from_the_patient].all()
    assert not result.field_of_view[(torch.hypot(Y, X) > 200).expand(chest().shape).numpy()].any()


@pytest.mark.parametrize(("day", "scanner"), [("today", "heavy scatter"), ("at planning", "flawless")])
def test_an_arm_far_from_the_body_on_one_day_alone_is_as_today(day, scanner, starter_model):
    arm_mm = torch.hypot(Y, X - 130).expand(chest().shape)
    with_arm = torch.where(arm_mm < 30, 40, half_a_chest())
    planning, today = (half_a_chest(), with_arm) if day == "today" else (with_arm, half_a_chest())
    _, error, _ = converted(fraction(planning, today, scanner), starter_model)
    assert abs(error[(arm_mm < 24) & (Z.abs() < 45)].mean()) < 80


def test_a_sheet_of_bolus_that_overhangs_the_body_is_whole(starter_model):
    sheet = ((Y.abs() < 4) & (X >= 0) & (X < 90)).expand(chest().shape)
    _, error, _ = converted(fraction(half_a_chest(), torch.where(sheet, 0, half_a_chest()), "flawless"), starter_model)
    assert abs(error[sheet & (Y.abs() < 2) & (X > 60) & (X < 85) & (Z.abs() < 45)].mean()) < 200


def in_a_small_field(planning, today, diameter_mm):
    day = fraction(planning, today, "flawless")
    values = np.where((torch.hypot(Y, X) < diameter_mm / 2).numpy(), day.cbct.hu, np.float32(-1024))
    return replace(day, cbct=Volume(values, day.cbct.grid))


def test_lung_that_the_field_of_view_cuts_open_is_worked_on(starter_model):
    wide = torch.where((Y.abs() < 135) & (X.abs() < 190), 30.0, -1000).expand(chest().shape)
    wide = wide.masked_fill((Y.abs() < 125) & (X.abs() > 30) & (X.abs() < 170), -850)
    wide = wide.masked_fill((Y < -90) & (X.abs() < 15), -1000)
    nodule = torch.hypot(torch.hypot(Y, X - 112), Z) < 4
    result, _, _ = converted(in_a_small_field(wide, wide.masked_fill(nodule, 30), 260), starter_model)
    assert result.volume.hu[nodule.numpy()].mean() > -400


def test_a_patient_who_now_fills_the_field_of_view_is_whole(starter_model):
    radius_mm = torch.hypot(Y, X).expand(chest().shape)
    planning = torch.where(radius_mm < 80, 40.0, -1000).masked_fill(torch.hypot(Y - 40, X) < 15, 700)
    today = planning.masked_fill((radius_mm >= 80) & (radius_mm < 114), -100)
    result, _, _ = converted(in_a_small_field(planning, today, 220), starter_model)
    assert all(side.stop - side.start >= 110 for side in result.cbct.inputs.box[1:])


def with_artefact(artefact_hu):
    day = fraction(chest(), chest(), "flawless")
    values = day.cbct.hu + (artefact_hu * (chest() > -900)).numpy() * (day.cbct.hu > -1000)
    return replace(day, cbct=Volume(values, day.cbct.grid))


def test_a_sharp_crescent_is_removed(starter_model):
    crescent = torch.exp(-(((torch.hypot(Y, X) - 125) / 3) ** 2) / 2) * torch.exp(
        3 * (torch.atan2(Y, X) - 0.7).cos() - 3
    )
    _, error, _ = converted(with_artefact(300 * crescent), starter_model)
    assert abs(error[(crescent > 0.7) & (chest().abs() < 150) & (Z.abs() < 45)].mean()) < 60


def test_a_scan_with_blotches_that_could_be_either_is_held(starter_model):
    blotches_hu = 300 * torch.sin(X / 22) * torch.sin(Y / 19 + 1) * torch.cos(Z / 30)
    _, _, failed = converted(with_artefact(blotches_hu), starter_model)
    assert failed & {"local correction", "change or shading", "changed soft tissue"}
