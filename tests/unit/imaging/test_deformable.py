"""The deformable registration, on drawn patients whose deformation is known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.sampling import positions, sample
from sctmodels.simulation.canvas import Canvas, ellipsoid, paint
from sctmodels.simulation.random_source import RandomSource
from sctnode.imaging.deformable import Deformation, Patient, Registration
from sctnode.imaging.deformable.contrast_agent import without_contrast_agent
from sctnode.imaging.deformable.folding import LEAST_JACOBIAN, least_jacobian, unfolded
from sctnode.imaging.deformable.match import local_match
from sctnode.imaging.resampling import AlongAxes, coarsened, values_on
from sctnode.imaging.stitching import bent
from sctnode.imaging.volume import Grid, Volume

CPU = torch.device("cpu")
GRID = Grid.axial((36, 64, 64), (3, 2.5, 2.5))
CANVAS = Canvas(GRID.shape, GRID.spacing_mm, RandomSource(0))
Z, Y, X = (axis.expand(GRID.shape) for axis in CANVAS.axes_mm())
RADIUS = (Z**2 + Y**2 + X**2).sqrt()
BODY = torch.hypot(Y, X) < 66
INNER = (torch.hypot(Y, X) < 60) & (Z.abs() < 36)
SEEN = torch.ones(GRID.shape)


def ball(radius_mm, x_mm=0):
    return CANVAS.fill(ellipsoid(CANVAS.axes_mm(), (0, 0, x_mm), (radius_mm,) * 3))


def marbled(seed):
    """A cylinder of fat and muscle."""
    tissue = 70 * torch.tanh(3 * RandomSource(seed).field(GRID.shape, (4, 5, 5))) - 30
    return gaussian(torch.where(BODY, tissue, -1000), (0.4, 0.6, 0.6))


def shifted(hu, shift_mm):
    return sample(hu, positions(GRID.shape, CPU) + shift_mm / torch.tensor(GRID.spacing_mm).view(3, 1, 1, 1))


def registered(planned_hu, today_hu, seen=SEEN, device=CPU):
    noisy_hu = today_hu + 15 * RandomSource(9).noise(GRID.shape)
    planned, today = (
        Patient.of(hu.to(device), torch.ones_like(BODY, device=device), GRID) for hu in (planned_hu, noisy_hu)
    )
    return Registration(planned, today, seen.to(device), torch.zeros(2, 2, 2, device=device))


def points_in(mask):
    return torch.stack([X[mask], Y[mask], Z[mask]], 1).double().numpy()


def errors_mm(deformation, shift_mm, where):
    points = points_in(where)
    return np.linalg.norm(deformation.to_planning(points) - points - shift_mm[:, where].flip(0).T.numpy(), axis=1)


def dice(one, other):
    return float(2 * ((one > 0.5) & (other > 0.5)).sum() / ((one > 0.5).sum() + (other > 0.5).sum()))


def random_deformation(seed, size_mm):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.random(random_state=seed).as_matrix(), (30, -200, 700)
    grid = Grid.axial((10, 12, 12), (6, 6, 6)).moved(matrix)
    return Deformation.fading_out(size_mm * RandomSource(seed).noise((3, 3, 3, 3)), torch.ones(grid.shape), grid), grid


def points_around(grid, seed, reach_mm):
    middle = grid.index_to_patient @ [*(np.array(grid.shape[::-1]) - 1) / 2, 1]
    return middle[:3] + np.random.default_rng(seed).uniform(-reach_mm, reach_mm, (300, 3))


@settings(max_examples=8)
@given(st.integers(0, 999), st.floats(0, 4))
def test_the_two_directions_undo_each_other(seed, size_mm):
    deformation, grid = random_deformation(seed, size_mm)
    points = points_around(grid, seed, 90)
    for there, back in (
        (deformation.to_today, deformation.to_planning),
        (deformation.to_planning, deformation.to_today),
    ):
        assert np.linalg.norm(back(there(points)) - points, axis=1).mean() < 0.1
    assert deformation.inverse_error_mm.mean() < 0.1


@settings(max_examples=6)
@given(st.integers(0, 999), st.floats(8, 60))
def test_no_shift_however_wild_folds_or_reaches_past_50_mm(seed, size_mm):
    deformation, grid = random_deformation(seed, size_mm)
    points = points_around(grid, seed, 70)
    slopes = [
        deformation.to_planning(points + step) - deformation.to_planning(points - step) for step in np.eye(3) / 10
    ]
    assert np.linalg.det(np.stack(slopes, 1)).min() > 0
    points = points_around(grid, seed, 110)
    index = (np.linalg.inv(grid.index_to_patient) @ np.c_[points, np.ones(300)].T)[2::-1].T
    far = points[np.linalg.norm(index - index.clip(-0.5, np.array(grid.shape) - 0.5), axis=1) * 6 > 50]
    assert len(far)
    assert np.array_equal(deformation.to_planning(far), far)
    assert np.array_equal(deformation.to_today(far), far)


def test_a_fold_that_smoothing_cannot_undo_costs_only_its_own_surroundings():
    safe_mm, free = torch.zeros(3, 12, 12, 90), torch.ones(12, 12, 90, dtype=torch.bool)
    free[..., :5] = False
    shift_mm = torch.zeros_like(safe_mm)
    shift_mm[2, ..., 5:], shift_mm[0, ..., 60:] = -40 * (1 - torch.arange(85) / 40).relu(), 1
    found_mm = unfolded(shift_mm, (2, 2, 2), free, safe_mm)
    assert least_jacobian(found_mm, (2, 2, 2)).min() >= LEAST_JACOBIAN
    assert torch.equal(found_mm[..., 70:], shift_mm[..., 70:])


def test_points_volumes_and_the_displacement_agree_on_a_tilted_grid():
    deformation, grid = random_deformation(1, 3)
    index = positions(grid.shape, CPU).flip(0).flatten(1).T.numpy()
    points = index @ grid.index_to_patient[:3, :3].T + grid.index_to_patient[:3, 3]
    assert deformation.displacement_mm(grid).reshape(-1, 3) == pytest.approx(
        deformation.to_today(points) - points, abs=0.01
    )
    nodes = deformation.grid
    x_mm = positions(nodes.shape, CPU, nodes.index_to_patient)[2]
    carried = deformation.carried(x_mm, nodes, grid).flatten().numpy()
    assert carried == pytest.approx(deformation.to_planning(points)[:, 0], abs=0.01)


def test_the_jacobian_is_todays_volume_over_the_planned_one():
    deformation = Deformation.fading_out(torch.stack([Z, Y, X]) * (1 / 1.1 - 1), SEEN, GRID)
    assert values_on(GRID, deformation.jacobian, deformation.grid, 1)[RADIUS < 30].mean() == pytest.approx(1.331, 0.01)


def test_resampling_along_the_axes_is_trilinear():
    source, part = coarsened(GRID, 6), GRID.cropped((slice(3, 30), slice(5, 50), slice(4, 60)))
    values = RandomSource(0).noise(source.shape)
    assert torch.allclose(
        AlongAxes.between(source, part)(values, slice(None)), values_on(part, values, source, 0), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_known_deformation_is_found(seed):
    random, planned = RandomSource(seed + 10), marbled(seed)
    shift_mm = torch.stack([3 * random.field(GRID.shape, (20, 24, 24)) for _ in range(3)])
    found = registered(planned, shifted(planned, shift_mm)).refined
    assert errors_mm(found, shift_mm, INNER).mean() < 0.6 < 3 < shift_mm.norm(dim=0)[INNER].mean()


def test_a_bladder_that_fills_is_followed_although_its_contrast_agent_has_gone():
    fat, shift_mm = paint(marbled(0), -100, ball(27)), -0.45 * torch.stack([Z, Y, X]) * torch.exp(-((RADIUS / 36) ** 2))
    found = registered(paint(fat, 250, ball(20)), shifted(paint(fat, 10, ball(20)), shift_mm)).refined
    full = shifted(ball(20), shift_mm)
    assert dice(found.carried(ball(20), GRID, GRID), full) > 0.92 > 0.7 > dice(ball(20), full)


def test_contrast_agent_that_has_gone_is_dimmed_and_bone_beside_it_is_not():
    today_hu = paint(marbled(0), 500, ball(10, 40))
    planned_hu = paint(today_hu, 400, ball(15))
    planned, today = (Patient.of(hu, BODY, GRID) for hu in (planned_hu, today_hu))
    hu = without_contrast_agent(planned, today, torch.maximum(ball(15), ball(10, 40)))
    assert hu[RADIUS < 15].max() < 60
    assert torch.allclose(hu[X > 30], planned.hu[X > 30], atol=1)


def test_a_tumour_that_shrinks_is_followed():
    lung = paint(marbled(0), -800, ball(45))
    found = registered(paint(lung, 30, ball(20)), paint(lung, 30, ball(15, 2))).refined
    assert dice(found.carried(ball(20), GRID, GRID), ball(15, 2)) > 0.9


@pytest.mark.parametrize("by_hu", [-1000, 200])
@pytest.mark.parametrize("day", [0, 1])
def test_gas_or_contrast_agent_that_has_come_or_gone_moves_nothing(by_hu, day):
    days = [marbled(1), marbled(1)]
    days[day] = (days[day] + by_hu * ball(16)).clamp(min=-1000)
    assert errors_mm(registered(*days).refined, torch.zeros(3, *GRID.shape), RADIUS < 25).mean() < 1


def stomach_dice(scale):
    """The bowel around it has nothing in common on the two days."""
    radii_mm = [np.array(each) for each in ((12, 8, 22), np.multiply((12, 8, 22), scale))]
    days, organs = [], []
    for seed, radii in enumerate(radii_mm):
        gas, organ = (CANVAS.fill(ellipsoid(CANVAS.axes_mm(), (0, 0, 0), radii + wall_mm)) for wall_mm in (0, 4))
        days.append(paint(paint(paint(marbled(0), marbled(seed + 1), ball(55)), 30, organ), -1000, gas))
        organs.append(organ)
    return dice(registered(*days).refined.carried(organs[0], GRID, GRID), organs[1]), dice(*organs)


def test_a_stomach_that_holds_gas_on_both_days_is_followed_as_it_fills():
    followed, planned = stomach_dice((2.8, 1.3, 2))
    assert followed > 0.85 > 0.5 > planned


def test_bone_keeps_its_volume_in_tissue_that_shrinks():
    shift_mm = 0.08 * torch.stack([Z, Y, X]) * (1 - 22 / RADIUS).relu()
    planned = paint(marbled(2), 600, ball(20))
    found = registered(planned, shifted(planned, shift_mm)).refined
    jacobian = values_on(GRID, found.jacobian, found.grid, 1)
    assert jacobian[RADIUS < 16].mean() == pytest.approx(1, abs=0.04)
    assert jacobian[(RADIUS > 35) & INNER].mean() < 0.9


def test_lung_slides_along_the_chest_wall():
    lung = torch.hypot(Y, X) < 40
    planned = torch.where(lung, marbled(3) - 780, marbled(3))
    shift_mm = torch.stack([7.0 * lung, 0 * Y, 0 * X])
    found = registered(planned, shifted(planned, shift_mm)).refined
    assert errors_mm(found, shift_mm, INNER & ((torch.hypot(Y, X) - 40).abs() > 9)).mean() < 1


def test_refining_changes_nothing_outside_the_field_of_view():
    planned = marbled(0)
    registration = registered(planned, shifted(planned, torch.full((3, 1, 1, 1), 3.0)), (Z.abs() < 24).float())
    points = points_in(BODY & (Z.abs() > 28))
    assert np.array_equal(registration.refined.to_planning(points), registration.rough.to_planning(points))
    assert (registration.rough.to_planning(points) != points).any()


def test_bending_moves_the_patient_and_leaves_the_couch():
    couch = Y > 73
    hu = torch.where(couch, -300, torch.where(BODY, 0.0, -1000))
    in_view = (Z < -30).float()
    deformation = Deformation.fading_out(0.1 * torch.stack([0 * Z, Y, X]), in_view, GRID)
    result = torch.from_numpy(bent(Volume(hu.numpy(), GRID), Patient.of(hu, BODY, GRID), deformation, in_view, GRID))
    stays = couch | (Z < -30) | (Z > 20)
    assert torch.equal(result[stays], hu[stays])
    areas = (result / 1000 + 1).masked_fill(couch, 0).sum((1, 2))[Z[:, 0, 0] > -30] / BODY[0].sum()
    assert areas[0] == pytest.approx(1 / 1.1**2, abs=0.01)
    assert 0 <= areas.diff().min() <= areas.diff().max() < 0.035


def test_the_match_falls_where_edges_miss_their_twins():
    hu = marbled(0)
    match = local_match(hu, torch.where(X > 0, hu.roll(3, 0), hu), (Y < 20).float(), GRID.spacing_mm)
    assert match[INNER & (X < -20) & (Y < 0)].mean() > 0.95 > 0.7 > match[INNER & (X > 15) & (X < 40) & (Y < 0)].mean()
    assert match[Y > 45].isnan().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_finds_what_the_cpu_finds():
    planned = marbled(0)
    today = shifted(planned, torch.full((3, 1, 1, 1), 3.0))
    cpu, gpu = (registered(planned, today, device=torch.device(name)).refined for name in ("cpu", "cuda"))
    assert (cpu.shift_mm - gpu.shift_mm).abs().mean() < 0.05
