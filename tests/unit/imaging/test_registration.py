import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sctnode.demo.phantom import phantom_fraction
from sctnode.imaging.registration import MATCH_LIMIT, judge_alignment, register_rigid
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import AIR_HU, Grid, Volume

SPACING_MM = (3.0, 2.0, 2.0)


@pytest.fixture(scope="module")
def fraction():
    """Its `today` stands for the planning CT where a test needs an exact answer, since its `planning` is bent."""
    return phantom_fraction(0, SPACING_MM)


def motion(shift_mm=(0, 0, 0), turn_deg=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix(), shift_mm
    return matrix


def moved(volume, matrix):
    return Volume(volume.hu, volume.grid.moved(matrix))


def positions_mm(grid):
    """x, y and z of every voxel."""
    matrix = grid.index_to_patient
    return np.tensordot(matrix[:3, :3], np.indices(grid.shape)[::-1], 1) + matrix[:3, 3, None, None, None]


def scanned(patient, cbct_to_patient, radius_mm=110):
    """A cheap CBCT: shaded, noisy, water near -500, in a field of view that narrows to blank end slices."""
    grid = Grid.axial((75, 128, 128), (2.0, 1.8, 1.8))
    x, y, z = positions_mm(grid)
    density = resample(patient, grid.moved(cbct_to_patient)).hu - AIR_HU
    radius = np.hypot(x, y) / radius_mm
    hu = density * (0.45 + 0.15 * radius**2 + 0.0005 * x) + np.random.default_rng(0).normal(-970, 10, grid.shape)
    return Volume(np.where(radius < np.minimum((70 - abs(z)) / 15, 1), hu, AIR_HU).astype(np.float32), grid)


def cylinder(with_inserts):
    grid = Grid.axial((80, 110, 110), (2.5, 2.0, 2.0))
    x, y, z = positions_mm(grid)
    hu = AIR_HU * np.clip((np.hypot(x, y) - 85) / 2, 0, 1)
    if with_inserts:
        for angle, value in ((0, 950), (1.1, -900), (2.0, 340), (3.3, -200), (4.7, 600)):
            rod = np.clip((7 - np.hypot(x - 55 * np.cos(angle), y - 55 * np.sin(angle))) / 2, 0, 1)
            hu += value * rod * np.clip((13 - abs(z - 10)) / 2.5, 0, 1)
    return Volume(hu.astype(np.float32), grid)


def assert_aligned(fit, cbct, truth, mm, degrees):
    assert fit.problem is None
    error_mm = np.linalg.norm((fit.cbct_to_planning - truth)[:3] @ centre_of(cbct))
    turn = Rotation.from_matrix(fit.cbct_to_planning[:3, :3] @ truth[:3, :3].T)
    assert error_mm < mm
    assert np.degrees(turn.magnitude()) < degrees


def centre_of(volume):
    return volume.grid.index_to_patient @ [*(np.array(volume.grid.shape[::-1]) - 1) / 2, 1]


def test_a_reconstructed_cbct_in_an_unrelated_frame_is_placed_precisely(fraction):
    frame = motion((310, -240, 520))
    cbct = moved(fraction.cbct, frame)
    truth = fraction.cbct_to_planning @ np.linalg.inv(frame)
    assert_aligned(register_rigid(cbct, fraction.today), cbct, truth, mm=0.15, degrees=0.15)


@pytest.mark.parametrize("turn_deg", [(10, 0, 0), (0, -10, 0), (-5, 4, 8)])
def test_ten_degrees_are_recovered_from_a_truncated_shaded_scan(fraction, turn_deg):
    truth = motion((25, -10, 15), turn_deg)
    cbct = scanned(fraction.today, truth, radius_mm=85)
    assert_aligned(register_rigid(cbct, fraction.today), cbct, truth, mm=0.15, degrees=0.15)


def test_lost_weight_and_metal_do_not_pull_the_bones_out_of_place(fraction):
    hu = fraction.today.hu.copy()
    x, _, z = positions_mm(fraction.today.grid)
    depth_mm = ndimage.distance_transform_edt([ndimage.binary_fill_holes(image > -400) for image in hu], SPACING_MM)
    hu[(depth_mm < 8 * np.clip(x / 40, 0, 1) * np.clip((40 - z) / 40, 0, 1)) & (hu < 200)] = AIR_HU
    hu[38:40, 50:53, 60:63] = 30_000
    truth = motion((3, -4, -10), (2, 1, -3))
    cbct = scanned(Volume(hu, fraction.today.grid), truth)
    assert_aligned(register_rigid(cbct, fraction.today), cbct, truth, mm=0.15, degrees=0.15)


def test_the_cbct_may_reach_past_the_planning_ct(fraction):
    box = (slice(30, 84), *(slice(0, size) for size in fraction.today.grid.shape[1:]))
    short = Volume(fraction.today.hu[box], fraction.today.grid.cropped(box))
    truth = motion((0, 5, -25), (2, -2, 1))
    cbct = scanned(fraction.today, truth)
    assert_aligned(register_rigid(cbct, short), cbct, truth, mm=0.2, degrees=0.2)


def test_grey_scale_and_order_of_storage_change_nothing(fraction):
    cbct = fraction.cbct
    restored = np.array([[0, -1, 0, cbct.grid.shape[2] - 1], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1.0]])
    hu = cbct.hu[:, :, ::-1].transpose(1, 2, 0) * 0.5 + 700
    other = Volume(hu, Grid(hu.shape, cbct.grid.index_to_patient @ restored))
    usual = register_rigid(cbct, fraction.planning)
    assert_aligned(register_rigid(other, fraction.planning), cbct, usual.cbct_to_planning, mm=0.01, degrees=0.01)


def test_coarse_voxels_are_enough_and_give_the_same_answer_twice(tiny_fraction):
    first, second = (register_rigid(tiny_fraction.cbct, tiny_fraction.today) for _ in range(2))
    assert_aligned(first, tiny_fraction.cbct, tiny_fraction.cbct_to_planning, mm=0.5, degrees=0.5)
    np.testing.assert_array_equal(first.cbct_to_planning, second.cbct_to_planning)


def test_a_cylinder_is_aligned_by_its_inserts():
    phantom, truth = cylinder(with_inserts=True), motion((4, -6, 22), (0.5, -1, 7))
    cbct = scanned(phantom, truth)
    assert_aligned(register_rigid(cbct, phantom), cbct, truth, mm=0.3, degrees=0.3)


def test_a_plain_cylinder_is_reported_as_ambiguous():
    phantom = cylinder(with_inserts=False)
    assert "equally well" in register_rigid(scanned(phantom, np.eye(4)), phantom).problem


def test_another_person_does_not_match(fraction):
    stranger = phantom_fraction(1, SPACING_MM).planning
    fit = register_rigid(fraction.cbct, stranger)
    assert "same patient" in fit.problem
    assert judge_alignment(fraction.cbct, stranger, fit.cbct_to_planning).mismatch


def test_another_object_does_not_match(fraction):
    assert "same patient" in register_rigid(fraction.cbct, cylinder(with_inserts=True)).problem


@pytest.mark.parametrize("shape", [(30, 40, 40), (1, 40, 40)])
def test_a_blank_scan_is_a_problem_and_no_crash(tiny_fraction, shape):
    blank = Volume(np.full(shape, AIR_HU, np.float32), Grid.axial(shape, SPACING_MM))
    for cbct, planning in ((blank, tiny_fraction.planning), (tiny_fraction.cbct, blank)):
        assert "no detail" in register_rigid(cbct, planning).problem
        assert judge_alignment(cbct, planning, np.eye(4)).similarity == 0


@pytest.mark.parametrize("shift_mm", [(0, 0, 0), (2, -2, 2)])
def test_a_fair_alignment_of_a_changed_patient_passes(fraction, shift_mm):
    match = judge_alignment(fraction.cbct, fraction.planning, motion(shift_mm) @ fraction.cbct_to_planning)
    assert match.similarity > MATCH_LIMIT
    assert match.problem is None


@pytest.mark.parametrize(
    "error", [motion((10, 0, 0)), motion((0, 0, -30)), motion((0, 900, 0)), motion(turn_deg=(0, 0, 15))]
)
def test_a_misplaced_alignment_fails(fraction, error):
    assert judge_alignment(fraction.cbct, fraction.today, error @ fraction.cbct_to_planning).problem


def test_the_reason_says_how_far_off_the_bones_are(fraction):
    match = judge_alignment(fraction.cbct, fraction.today, motion((0, 0, 10)) @ fraction.cbct_to_planning)
    assert "residual bony offset of 10 mm" in match.problem
