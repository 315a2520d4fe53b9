from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from sctnode.conversion.contour_checks import DeformationEvidence
from sctnode.conversion.contours import StructureCarrier
from sctnode.imaging.carrying import carry
from sctnode.imaging.deformable.match import edges_nearby
from sctnode.imaging.new_air import NewAir
from sctnode.imaging.volume import Grid, Volume
from shapes import UP, ball_polygons, circle, deformation_of, heights_of, points_of, structure_of, voxel_centres

GRID = Grid.axial((41, 100, 100), (3.0, 1.2, 1.2))
HEIGHTS, CENTRES = heights_of(GRID), voxel_centres(GRID)
STILL = deformation_of(lambda points: points)


def ball(radius_mm, centre_mm=(0, 0, 0), **names):
    return structure_of(ball_polygons(radius_mm, centre_mm, HEIGHTS), 3, **names)


@pytest.mark.parametrize("shift_mm", [(0.3, -0.4, 0), (4.2, 1.1, 0.9), (-2, 7, -5)])
def test_a_shift_is_followed_to_a_fraction_of_a_voxel(shift_mm):
    planned = ball(20, (3, -2, 1))
    today = carry(planned, GRID, deformation_of(lambda points: points - shift_mm)).structure
    assert (np.abs(today.centre_mm - planned.centre_mm - shift_mm) < np.array(GRID.spacing_mm[::-1]) / 10).all()
    assert today.volume_cc == pytest.approx(planned.volume_cc, rel=0.01)
    assert set(points_of(today)[:, 2].round(6)) <= set(HEIGHTS)


def test_a_bent_ball_has_smooth_contours_of_few_points_on_its_true_surface():
    def to_planning(points):
        return 1.1 * points + 3 * np.sin(points[..., [1, 2, 0]] / 25)

    today = carry(ball(25), GRID, deformation_of(to_planning)).structure
    errors_mm = np.abs(np.linalg.norm(to_planning(today.points_on_contours(2000)), axis=1) - 25)
    assert errors_mm.mean() < 0.12 and np.percentile(errors_mm, 95) < 0.3
    for (polygon,) in (slab.polygons for slab in today.slabs[2:-2]):
        sides = np.diff(polygon[:, 0] + 1j * polygon[:, 1], append=polygon[0, 0] + 1j * polygon[0, 1])
        assert len(polygon) < 50 and np.degrees(np.abs(np.angle(sides / np.roll(sides, 1)))).max() < 30


def test_holes_islands_and_gaps_stay():
    plane = ((15, 0), (12, 0), (4, 0), (2, 22))
    pipe = structure_of([tuple(circle(r, z, x) for r, x in plane) for z in (-12, -9, -6, 6, 9)], 3)
    today = carry(pipe, GRID, deformation_of(lambda points: points - (1.3, 0.4, 3.6))).structure
    assert [(round(slab.polygons[0][0, 2]), len(slab.polygons)) for slab in today.slabs] == [
        (z, 4) for z in (-9, -6, -3, 9, 12)
    ]
    assert today.volume_cc == pytest.approx(pipe.volume_cc, rel=0.02)


@pytest.mark.parametrize("shift_mm", [1.5, -1.5, 1.49, 1.53])
def test_one_slice_stays_one_slice_wherever_it_lands(shift_mm):
    today = carry(
        structure_of([circle(4, 0)], 3), GRID, deformation_of(lambda points: points - shift_mm * UP)
    ).structure
    assert today.volume_cc == pytest.approx(np.pi * 16 * 3 / 1000, rel=0.02)


def test_where_nothing_moves_the_contours_are_the_planned_ones():
    rod = structure_of([circle(5, z) for z in HEIGHTS], 3)
    today = carry(
        rod, GRID, deformation_of(lambda points: points - (points[..., 2:] > 0) * np.array([3, 0, 0]))
    ).structure
    assert len(today.slabs) == len(rod.slabs)
    assert all(new.polygons is old.polygons for new, old in zip(today.slabs[:19], rod.slabs, strict=False))
    assert today.slabs[-1].polygons[0][:, 0].max() == pytest.approx(8, abs=0.15)


@pytest.mark.parametrize(("degrees", "step_mm"), [(0, 1.0), (10, 2.0), (90, 2.0)])
@pytest.mark.parametrize("shift_mm", [None, (2, 1, -1)])
def test_planes_of_its_own_are_redrawn_on_the_slices(degrees, step_mm, shift_mm):
    turn = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    polygons = [each @ turn.T for each in ball_polygons(15, (0, 0, 0), np.arange(-20.3, 20, step_mm))]
    deformation = shift_mm and deformation_of(lambda points: points - shift_mm)
    today = carry(structure_of(polygons, step_mm, normal=turn @ UP), GRID, deformation).structure
    assert set(points_of(today)[:, 2].round(6)) <= set(HEIGHTS)
    assert np.abs(np.linalg.norm(points_of(today) - (shift_mm or 0), axis=1) - 15).mean() < 0.2
    assert today.volume_cc == pytest.approx(4 / 3 * np.pi * 1.5**3, rel=0.03)


@pytest.mark.parametrize("centre_mm", [(0, 0, 300), (0, 0, -300), (900, 0, 0), (0, -900, 0)])
def test_nothing_is_drawn_beyond_the_image(centre_mm):
    far = structure_of(ball_polygons(10, centre_mm, np.arange(-400.5, 400, 2)), 2)
    assert carry(far, GRID, STILL).structure.slabs == ()


def cylinder(radius_mm, gas_mm=0.0):
    """Water, with a ball of gas in the middle."""
    depth_mm = np.minimum(
        radius_mm - np.hypot(CENTRES[..., 0], CENTRES[..., 1]),
        np.linalg.norm(CENTRES, axis=-1) - gas_mm + 9 * (not gas_mm),
    )
    return Volume((500 * depth_mm - 500).clip(-1000, 0).astype(np.float32), GRID)


def carrier(today=None, deformation=STILL, **volumes):
    """The planned patient has a radius of 50 mm, and the field of view ends at z = 31.5 mm."""
    today, ones = today or cylinder(50), torch.ones(GRID.shape)
    evidence = DeformationEvidence(deformation, GRID, ones, ones, 0 * ones, GRID, CENTRES[..., 2] < 31)
    evidence = replace(evidence, **volumes)
    deep = torch.tensor(np.hypot(CENTRES[..., 0], CENTRES[..., 1]) < 40).float()
    doubts = tuple(check.problem for check in evidence.checks() if check.problem)
    return StructureCarrier(GRID, evidence, NewAir(today, cylinder(50), deep, GRID), doubts)


NUDGE = deformation_of(lambda points: points - (0, 0.2, 0))


@pytest.mark.parametrize("deformation", [NUDGE, STILL])
def test_a_structure_ends_at_todays_skin_though_the_deformation_missed_it(deformation):
    today = carrier(cylinder(44), deformation).with_volume(ball(10, (39, 0, 0), name="Parotid"), "deform")
    assert np.hypot(*points_of(today.structure)[:, :2].T).max() == pytest.approx(44, abs=0.3)
    assert "lay in air" in today.report.doubts[0]


def test_what_was_drawn_in_air_stays_there():
    planned = ball(10, (48, 0, 0))
    today = carrier(deformation=NUDGE).with_volume(planned, "deform")
    assert today.report.change_percent == pytest.approx(0, abs=1) and not today.report.doubts
    assert {len(slab.polygons) for slab in today.structure.slabs} == {1}


@pytest.mark.parametrize(("name", "lost_cc"), [("Rectum", 0), ("Prostate", 4 / 3 * np.pi * 0.73**3)])
def test_new_gas_belongs_only_to_a_hollow_organ(name, lost_cc):
    report = carrier(cylinder(50, 8), NUDGE).with_volume(ball(15, name=name), "deform").report
    assert report.planned_cc - report.today_cc == pytest.approx(lost_cc, abs=0.25)


def test_a_rigid_structure_stays_and_says_how_much_of_it_is_now_in_air():
    planned = ball(10, (39, 0, 0))
    today = carrier(cylinder(44), NUDGE).with_volume(planned, "rigid")
    np.testing.assert_array_equal(points_of(today.structure), points_of(planned))
    assert "% of it is newly outside the skin" in today.report.summary and not today.report.doubts


def test_volume_centre_and_the_share_outside_the_field_of_view_are_reported():
    shrink = deformation_of(lambda points: (points - (2, -1, 0)) * (1.05, 1.05, 1))
    report = carrier(deformation=shrink).with_volume(ball(15, (0, 0, 31.5)), "deform").report
    assert report.change_percent == pytest.approx(100 / 1.05**2 - 100, abs=0.7)
    assert report.shift_mm == pytest.approx((2, -1, 0), abs=0.05)
    assert report.outside_percent == pytest.approx(50, abs=1)
    assert report.jacobian == pytest.approx((1.05**-2,) * 2, abs=0.01)
    assert report.doubts == ()


AROUND = torch.tensor(np.linalg.norm(CENTRES - (20, 0, 0), axis=-1) < 15).float()


def pinched(points):
    offsets = points - (20, 0, 0)
    return points + offsets * np.exp(-(offsets**2).sum(-1, keepdims=True) / 12**2)


@pytest.mark.parametrize(
    ("evidence", "doubt"),
    [
        ({"match": 1 - 0.6 * AROUND}, "match poorly"),
        ({"change_hu": -400 * AROUND}, "has come or gone"),
        ({"deformation": deformation_of(pinched)}, "Jacobian"),
        ({"deformation": deformation_of(pinched)}, "volume has changed by -"),
    ],
)
def test_a_local_fault_marks_only_the_structure_that_it_touches(evidence, doubt):
    near, far = (carrier(**evidence).with_volume(ball(10, (x, 0, 0)), "deform").report for x in (20, -25))
    assert doubt in near.summary and near.summary.startswith("DOUBTFUL")
    assert far.doubts == ()


@pytest.mark.parametrize(
    ("evidence", "doubt"),
    [
        ({"match": torch.full(GRID.shape, 0.3)}, "does not match"),
        ({"match": torch.full(GRID.shape, torch.nan)}, "does not match"),
        ({"deformation": deformation_of(lambda p: p + 14 * np.sin(p / 6) * (p[..., :1] > 10))}, "inverse differ"),
        ({"deformation": deformation_of(lambda p: p + 14 * np.sin(p / 6) * (p[..., :1] > 10))}, "folds"),
    ],
)
def test_a_doubtful_deformation_marks_all_that_it_moves_and_nothing_else(evidence, doubt):
    doubting = carrier(**evidence)
    deformed, rigid = (doubting.with_volume(ball(10, (-25, 0, 0)), action).report for action in ("deform", "rigid"))
    assert doubt in " ".join(deformed.doubts)
    assert rigid.doubts == ()


def sheared(points):
    return points + 0.2 * points[..., 1:2] * (1, 0, 0)


def turned(points):
    return points @ Rotation.from_euler("z", 8, degrees=True).as_matrix() + (2, 0, 0)


@pytest.mark.parametrize(
    ("motion", "contrast_hu", "doubtful"), [(sheared, 10, True), (sheared, 200, False), (turned, 10, False)]
)
def test_a_wall_without_an_edge_is_doubtful_where_the_tissue_changes_its_shape(motion, contrast_hu, doubtful):
    hu = torch.tensor(contrast_hu * (np.linalg.norm(motion(CENTRES), axis=-1) < 15)).float()
    judging = carrier(deformation=deformation_of(motion), edges=edges_nearby(hu, GRID.spacing_mm))
    doubts = judging.with_volume(ball(15), "deform").report.doubts
    assert ["no edge" in doubt for doubt in doubts] == [True] * doubtful


def test_a_structure_that_is_longer_than_the_images_says_so():
    whole, longer = (structure_of([circle(5, z) for z in range(-60, top, 3)], 3) for top in (61, 90))
    notes = [carrier().with_volume(each, "rigid").report.notes for each in (whole, longer)]
    assert notes == [(), ("It reaches past the first or last slice, and ends there.",)]


def test_contours_that_are_not_parallel_or_miss_every_slice_are_left_out_with_a_note():
    crossed = structure_of([circle(9, 0), circle(9, 3)[:, [0, 2, 1]]], 3)
    thin = structure_of([circle(9, 1.2), circle(9, 1.7)], 0.5)
    reports = [carrier().with_volume(each, "deform").report for each in (crossed, thin)]
    assert [each.action for each in reports] == ["omit", "omit"]
    assert "parallel" in reports[0].summary and "None of it is on a slice" in reports[1].summary
