import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.resampling import box_around, resample, resized
from sctnode.imaging.volume import Grid, Volume


def any_grid(seed):
    numbers = np.random.default_rng(seed)
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = Rotation.random(rng=numbers).as_matrix(), numbers.uniform(-3, 3, 3)
    return Grid.axial(tuple(numbers.integers(12, 20, 3).tolist()), tuple(numbers.uniform(1, 3, 3))).moved(motion)


def ramp(grid):
    """A volume whose value says where each voxel lies in the patient."""
    points = np.tensordot(grid.index_to_patient[:3], [*np.indices(grid.shape)[::-1], np.ones(grid.shape)], 1)
    return Volume(np.tensordot([1, 10, 100], points, 1).astype(np.float32), grid)


grids = st.integers(0, 10**6).map(any_grid)


@given(grids)
def test_turning_upright_moves_no_voxel_and_can_be_undone(grid):
    volume, reorientation = ramp(grid), Reorientation.upright(grid)
    upright = reorientation.of(volume)
    assert np.allclose(upright.hu, ramp(upright.grid).hu, atol=0.01)
    assert (np.diag(upright.grid.index_to_patient) > 0).all()
    assert np.array_equal(reorientation.undone(upright.hu), volume.hu)


@given(grids)
def test_resampling_keeps_each_value_in_its_place(grid):
    inner = Grid.axial((3, 3, 3), (0.2, 0.2, 0.2))
    grid = grid.cropped(tuple(slice(-4, size + 4) for size in grid.shape))
    assert np.allclose(resample(ramp(grid), inner).hu, ramp(inner).hu, atol=0.05)


@given(grids, st.tuples(*[st.integers(1, 40)] * 3))
def test_a_resized_grid_has_the_same_corners(grid, shape):
    def corners(of):
        return [of.index_to_patient @ [*at, 1] for at in itertools.product(*((-0.5, n - 0.5) for n in of.shape[::-1]))]

    assert np.allclose(corners(resized(grid, shape)), corners(grid))


@given(grids, grids)
def test_nothing_of_a_volume_lies_outside_the_box_around_it(part, grid):
    hu = resample(Volume(np.zeros(part.shape, np.float32), part), grid).hu.copy()
    hu[box_around(part, grid)] = -1000
    assert (hu == -1000).all()
