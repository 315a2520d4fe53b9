"""The rules of the synthetic CT, on one generated head whose changes are drawn here."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_dilation, binary_erosion, binary_fill_holes, distance_transform_edt, map_coordinates

from drawn import GRID, SEEN, WELL_INSIDE, X, Y, Z, ball, plain_head, scanned
from sctmodels.inference import load_model
from sctnode.conversion.checks.extent import overlap
from sctnode.conversion.checks.scan import streaks
from sctnode.conversion.checks.seam import posture, step_in_outline, step_in_values
from sctnode.conversion.checks.values import bands, bone, plausible_values, soft_tissue
from sctnode.conversion.synthesis import synthesise
from sctnode.demo.phantom import phantom_fraction
from sctnode.errors import Refused
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import Grid, Volume


@pytest.fixture(scope="module")
def head():
    return plain_head()


@pytest.fixture(scope="module")
def changed(head, starter_model):
    """Planning CT, synthetic CT, and where each change is."""
    body, planning, today = head > -500, head.copy(), head.copy()
    where = {
        "lost": body
        & ~binary_erosion(body | (np.hypot(Y, X) < 40), np.ones((1, 3, 3)), 4)
        & (abs(Z + 55) < 14)
        & (Y > 0),
        "cavity": ball(55, 30, 25, 11),
        "filled": ball(55, -25, -25, 11),
        "lesion": ball(55, 35, -25, 7),
        "bolus": binary_dilation(body, np.ones((1, 3, 3)), 5) & ~body & (X > 50) & (abs(Z - 45) < 16) & (abs(Y) < 30),
        "couch": (abs(Y - 114) < 3) & (abs(X) < 140),
    }
    today[where["lost"] | where["cavity"]] = -1000
    today[where["bolus"]] = 0
    planning[where["filled"]] = -1000
    planning[where["lesion"]] += 150
    planning[where["couch"]] = -200
    result = synthesise(scanned(today), Volume(planning, GRID), np.eye(4), starter_model)
    assert not [finding.problem for finding in result.findings if finding.problem]
    return planning, result.volume.hu, where


@pytest.mark.parametrize(
    ("change", "low", "high"),
    [("lost", -1000, -900), ("cavity", -1000, -880), ("filled", -30, 100), ("lesion", -10, 80), ("bolus", -120, 120)],
)
def test_inside_the_field_of_view_the_anatomy_is_todays(changed, change, low, high):
    _, hu, where = changed
    assert low <= np.median(hu[where[change]]) <= high


def test_the_couch_and_all_far_from_the_field_of_view_are_the_planning_cts(changed):
    planning, hu, where = changed
    stays = where["couch"] | (~SEEN & ~binary_dilation(planning > -500, iterations=3))
    assert np.array_equal(hu[stays].round(), planning[stays])


def test_a_solid_base_plate_is_not_bent_with_the_patient(head, starter_model):
    _, y, x = at = np.indices(GRID.shape).astype(float)
    at[1:] += 0.08 * np.stack([y - y.mean(), x - x.mean()])
    back_mm = np.broadcast_to(Y, GRID.shape)[head > -500].max()
    plate, seen = (back_mm < Y) & (back_mm + 12 > Y) & (head < -500), (np.hypot(Y, X) < back_mm - 5) & (abs(Z) < 45)
    today = np.where(plate, 100, map_coordinates(head, at, order=1, cval=-1000))
    cbct, planning = np.where(seen, scanned(today).hu, -1024), np.where(plate, np.float32(100), head)
    hu = synthesise(Volume(cbct, GRID), Volume(planning, GRID), np.eye(4), starter_model).volume.hu
    stays = np.broadcast_to(back_mm + 4 < Y, GRID.shape)
    assert np.array_equal(hu[stays], planning[stays])
    assert (hu[~seen] != planning[~seen]).any()


def test_a_head_lifted_off_its_base_plate_is_followed_at_the_seam_and_the_plate_stays(head, starter_model):
    back_mm = Y[head > -500].max() - 8
    flat, plate = np.where(back_mm < Y, np.float32(-1000), head), (back_mm < Y) & (back_mm + 12 > Y)
    planning, today = (np.where(plate, np.float32(100), each) for each in (flat, np.roll(flat, -3, 1)))
    cbct = Volume(np.where((abs(Z) < 30) & (np.hypot(Y, X) < 125), scanned(today).hu, -1024), GRID)
    result = synthesise(cbct, Volume(planning, GRID), np.eye(4), starter_model)
    hu, beyond = result.volume.hu, (abs(Z) > 30) & (abs(Z) < 36)
    gap = beyond & (back_mm - 4 < Y) & (flat > -500)
    assert (hu[gap] < -500).mean() > 0.9
    assert np.abs(hu - planning)[beyond & plate].mean() < 5
    assert step_in_outline(result.coarse).value < 1


def test_a_thinner_patient_in_a_small_field_meets_the_planning_ct_without_a_step(head, starter_model):
    _, y, x = at = np.indices(GRID.shape).astype(float)
    at[1:] += 0.08 * np.stack([y - y.mean(), x - x.mean()])
    thinner, seen = map_coordinates(head, at, order=1, cval=-1000), (np.hypot(Y, X - 40) < 85) & (abs(Z) < 45)
    cbct = Volume(np.where(seen, scanned(thinner).hu, -1024), GRID)
    result = synthesise(cbct, Volume(head, GRID), np.eye(4), starter_model)
    hu, away_mm = result.volume.hu, distance_transform_edt(~seen, GRID.spacing_mm)
    assert np.array_equal(hu[away_mm > 50], head[away_mm > 50])
    lost = binary_fill_holes(head > -500, np.ones((1, 3, 3))) & ~binary_fill_holes(thinner > -500, np.ones((1, 3, 3)))
    for part in (abs(Z) < 35, np.hypot(Y, X - 40) < 75):  # the sides, and the ends
        flaps = lost & (away_mm > 0) & (away_mm < 7) & part
        assert (hu[flaps] > -500).mean() < 0.4 < 0.9 < (head[flaps] > -500).mean()
    assert step_in_outline(result.coarse).value < 2 < posture(result.coarse).value
    assert step_in_outline(replace(result.coarse, bent=result.coarse.planning)).problem


def test_a_ct_given_as_its_own_cbct_comes_back_as_it_was(starter_model):
    ct = phantom_fraction(seed=2, spacing_mm=(3, 1.4, 1.4)).today
    _, y, x = (np.indices(ct.hu.shape).T - np.array(ct.hu.shape) / 2).T
    cut = Volume(np.where(np.hypot(y, x) < 90, ct.hu, -1000).astype(np.float32), ct.grid)
    hu = synthesise(cut, ct, np.eye(4), starter_model).volume.hu
    assert np.abs(hu - ct.hu.clip(max=30000))[(ct.hu > -500) & (np.hypot(y, x) < 85)].mean() < 25


def test_how_the_arrays_are_stored_makes_no_difference(tiny_fraction, starter_model):
    day, reorientation = tiny_fraction, Reorientation((0, 2, 1), (0, 2))
    plain = synthesise(day.cbct, day.planning, day.cbct_to_planning, starter_model).volume
    turned = synthesise(
        reorientation.of(day.cbct), reorientation.of(day.planning), day.cbct_to_planning, starter_model
    ).volume
    assert np.abs(reorientation.undone(turned.hu) - plain.hu).mean() < 0.1


@pytest.mark.parametrize("slice_mm", [1.0, 8.0])
def test_any_slice_thickness_is_written_on_the_planning_cts_own_grid(head, starter_model, slice_mm):
    grid = Grid.axial((round(232 / slice_mm), *GRID.shape[1:]), (slice_mm, 2, 2))
    planning = resample(Volume(head, GRID), grid)
    hu = synthesise(scanned(head), planning, np.eye(4), starter_model).volume.hu
    assert 0 < np.abs(hu - planning.hu)[planning.hu > -500].mean() < 50
    assert hu.shape == grid.shape
    assert np.array_equal(hu[:, [0, -1]], planning.hu[:, [0, -1]])


def problems(cbct, planning, model):
    return {finding.check for finding in synthesise(cbct, planning, np.eye(4), model).findings if finding.problem}


def test_a_scan_that_reaches_past_the_planning_ct_is_held(head, starter_model):
    short = Volume(head[20:], GRID.cropped((slice(20, 60), slice(0, 144), slice(0, 150))))
    assert problems(scanned(head), short, starter_model) == {"beyond the planning CT"}


def test_a_scan_full_of_streaks_is_held(head, starter_model):
    stripes = 700 * np.sign(np.sin(X / 4 + Y / 9)) * (head > -500)
    assert {"plausible HU", "streaks and noise"} <= problems(scanned(head + stripes), Volume(head, GRID), starter_model)


def test_a_scan_that_does_not_meet_the_planned_skin_at_its_end_is_held(head, starter_model):
    bent = np.where(Z < -30, np.roll(head, 15, 2), head)
    assert "posture at the seam" in problems(scanned(head), Volume(bent, GRID), starter_model)


def test_a_scan_with_a_few_bright_slices_is_held(head, starter_model):
    band = 600 * (abs(Z - 10) < 5) * (head > -500)
    assert "bright or dark slices" in problems(scanned(head + band), Volume(head, GRID), starter_model)


def test_a_scan_whose_bone_was_clipped_is_held(head, starter_model):
    assert "amount of bone" in problems(scanned(head.clip(max=100)), Volume(head, GRID), starter_model)


def test_a_model_that_is_too_dense_is_held_although_the_residual_correction_would_hide_it(head):
    model = load_model(device="cpu")
    for network in model.networks.values():
        network.head.bias.data += 0.2
    assert "level of soft tissue" in problems(scanned(head), Volume(head, GRID), model)


def test_a_scan_that_lacks_much_of_the_patient_is_held(head, starter_model):
    assert "overlap" in problems(scanned(np.where(X > 10, -1000, head)), Volume(head, GRID), starter_model)


def test_an_arm_that_was_not_there_at_planning_is_in_the_result(head, starter_model):
    slim, arm = np.where(abs(X) > 50, -1000, head), (np.hypot(Y, X - 98) < 22) & (abs(Z) < 60)
    hu = synthesise(scanned(np.where(arm, 40, slim)), Volume(slim, GRID), np.eye(4), starter_model).volume.hu
    assert np.median(hu[arm]) > -250


def test_a_scan_that_misses_the_patient_is_refused(head, starter_model):
    far = np.eye(4)
    far[2, 3] = 900
    with pytest.raises(Refused, match="overlap"):
        synthesise(scanned(head), Volume(head, GRID), far, starter_model)


def test_the_grey_scale_is_the_real_cts_when_the_planning_ct_is_a_synthetic_one(head, starter_model):
    drifted = Volume(np.where(head > -500, head + 60, head), GRID)
    result = synthesise(scanned(head), drifted, np.eye(4), starter_model, grey_scale_ct=Volume(head, GRID))
    hu = result.volume.hu
    assert abs(np.median((hu - head)[(abs(head) < 100) & WELL_INSIDE])) < 10
    assert abs(np.median((hu - drifted.hu)[(abs(head) < 100) & ~SEEN])) < 1


def test_a_scan_without_soft_tissue_fails_the_checks_that_need_it(head, starter_model):
    coarse = synthesise(scanned(head), Volume(head, GRID), np.eye(4), starter_model).coarse
    unseen = replace(coarse, in_view=torch.zeros_like(coarse.in_view))
    for check in (
        overlap,
        streaks,
        step_in_values,
        step_in_outline,
        posture,
        plausible_values,
        soft_tissue,
        bands,
        bone,
    ):
        assert check(coarse).problem is None
        assert "found nothing to measure" in check(unseen).problem
