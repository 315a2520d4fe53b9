import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation

from scans import noise_volume, slices_of, store
from sctnode.demo.examples import structure_set
from sctnode.dicom.rois import Roi
from sctnode.dicom.structures import read_structures
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid
from shapes import circle

GRID = Grid.axial((15, 50, 60), (2.0, 1.0, 1.0))
SLICES = slices_of(noise_volume((3, 4, 4)))


def saved(folder, *drawn, syntax=None):
    return next(store([structure_set(SLICES, drawn)], folder, syntax).iterdir())


@pytest.fixture(scope="module")
def pipe(tmp_path_factory):
    """10 mm long, with a wall from 9 to 15 mm, a rod of 4 mm in it and one of 3 mm beside it."""
    rings = [circle(r, z, x) for z in range(-4, 5, 2) for r, x in ((15, 0), (9, 0), (4, 0), (3, 22))]
    return read_structures(saved(tmp_path_factory.mktemp("pipe"), Roi("Pipe", "ORGAN", rings))).structures[0]


PIPE_CC = np.pi * (15**2 - 9**2 + 4**2 + 3**2) * 10 / 1000


def test_holes_and_islands(pipe):
    z, y, x = np.meshgrid(np.arange(-14, 15, 2), np.arange(50) - 24.5, np.arange(60) - 29.5, indexing="ij")
    radius = np.hypot(x, y)
    expected = (abs(z) < 5) & (((radius < 15) & (radius > 9)) | (radius < 4) | (np.hypot(x - 22, y) < 3))
    np.testing.assert_array_equal(pipe.mask(GRID), expected)
    assert pipe.volume_cc == pytest.approx(PIPE_CC, rel=0.005)


@given(
    spacing=st.tuples(*[st.floats(1.5, 4)] * 3),
    turn=st.sampled_from([(0, 0, 0), (0, 0, 90), (180, 0, 0), (0, 0, 33), (90, 0, 0), (10, 20, 5)]),
)
def test_coverage_keeps_volume_and_centre_on_any_grid(pipe, spacing, turn):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", turn, degrees=True).as_matrix()
    grid = Grid.axial(tuple(round(70 / step) for step in spacing), spacing).moved(matrix)
    shares = pipe.coverage(grid)
    assert shares.sum() * np.prod(spacing) / 1000 == pytest.approx(PIPE_CC, rel=0.03)
    centre = grid.index_to_patient @ [*((np.indices(grid.shape) * shares).sum((1, 2, 3)) / shares.sum())[::-1], 1]
    np.testing.assert_allclose(centre[:3], [22 * 9 / 169, 0, 0], atol=0.3)


def test_a_crop_of_the_grid_gives_that_crop_of_the_mask(pipe):
    for box in (np.s_[0:15, 20:21, 0:60], np.s_[7:8, 0:50, 35:60], np.s_[0:2, 0:50, 0:60]):
        np.testing.assert_array_equal(pipe.mask(GRID.cropped(box)), pipe.mask(GRID)[box])


def test_slices_without_a_contour_stay_empty(tmp_path):
    two_parts = Roi("Nodes", "CTV", [circle(5, z) for z in (-8, -6, 6, 8)])
    lone = Roi("Clip", "MARKER", [circle(5, 0)] * 2)  # stored twice
    nodes, clip = read_structures(saved(tmp_path, two_parts, lone)).structures
    assert np.flatnonzero(nodes.mask(GRID).any((1, 2))).tolist() == [3, 4, 10, 11]
    assert clip.volume_cc == pytest.approx(np.pi * 25 * 2 / 1000, rel=0.01)


@pytest.mark.parametrize(
    ("degrees", "first_mm", "step_mm"), [(0, -15, 1), (0, -7.5, 3), (0, 20, 1), (10, -6, 3), (90, 0, 2)]
)
def test_a_structure_on_planes_of_its_own_leaves_the_others_as_they_are(tmp_path, degrees, first_mm, step_mm):
    turn = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    own = Roi("From MR", "ORGAN", [circle(5, first_mm + step_mm * k) @ turn.T for k in range(6)])
    ptv, other = read_structures(
        saved(tmp_path, Roi("PTV", "PTV", [circle(20, z) for z in range(-15, 16, 3)]), own)
    ).structures
    assert ptv.volume_cc == pytest.approx(np.pi * 400 * 33 / 1000, rel=0.005)
    assert other.volume_cc == pytest.approx(np.pi * 25 * 6 * step_mm / 1000, rel=0.005)


def test_uneven_slices_leave_no_gap(tmp_path):
    rod = Roi("Rod", "", [circle(5, z) for z in (*range(-12, 0, 3), *range(6))])
    (found,) = read_structures(saved(tmp_path, rod)).structures
    np.testing.assert_allclose(found.coverage(GRID)[1:10, 25, 30], 1, atol=1e-4)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_names_colours_targets_and_body(tmp_path, syntax):
    named = {"Skin": "EXTERNAL", "Boost": "PTV", "ctv_54": "", "Lung-PTV": "ORGAN", "PTV ring": "AVOIDANCE"}
    drawn = [Roi(name, kind, [circle(5, 0)], (1, 2, 3)) for name, kind in named.items()]
    found = read_structures(saved(tmp_path, *drawn, Roi("GTV", "GTV", []), syntax=syntax))
    assert [target.name for target in found.targets] == ["Boost", "ctv_54"]
    assert (found.body.name, found.body.colour, found.frame_uid) == ("Skin", (1, 2, 3), SLICES[0].FrameOfReferenceUID)
    assert not found.structures[-1].mask(GRID).any()


def test_outlines_of_a_mask_give_that_mask(tmp_path):
    mask = np.zeros(GRID.shape, bool)
    mask[3:9, :40, 5:50], mask[4:6, 10:30, 10:30], mask[5, 18:21, 18:21] = True, False, True
    (found,) = read_structures(saved(tmp_path, Roi("Block", "", Roi.around(mask, GRID)))).structures
    np.testing.assert_array_equal(found.mask(GRID), mask)


def test_a_damaged_contour_or_another_object_is_refused(tmp_path):
    with pytest.raises(Refused, match="structure set is damaged"):
        read_structures(saved(tmp_path / "a", Roi("Far", "", [circle(5, 1e7)])))
    with pytest.raises(Refused, match="not an RTSTRUCT"):
        read_structures(next(store(SLICES[:1], tmp_path / "b").iterdir()))
