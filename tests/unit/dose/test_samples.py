import numpy as np
import pytest

from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import Samples
from sctnode.imaging.volume import Grid
from shapes import ball_polygons, structure_of


@pytest.mark.parametrize("centre_mm", [(3, -2, 1), (22, -19, 24)], ids=["inside the grid", "across its corner"])
@pytest.mark.parametrize("most", [1000, 300_000], ids=["whole voxels", "split voxels"])
def test_a_dose_on_the_samples_own_grid_has_the_histogram_that_it_has_on_any_other(centre_mm, most):
    grid = Grid.axial((18, 20, 22), (3, 2, 2.5))
    gy = np.random.default_rng(0).uniform(0, 70, grid.shape).astype(np.float32)
    samples = Samples.of(structure_of(ball_polygons(9, centre_mm, np.arange(-40, 40, 2)), 2), grid, most)
    quick, general = (samples.histogram(Dose(gy, each)) for each in (grid, Grid(grid.shape, grid.index_to_patient)))
    assert vars(quick.figures) == pytest.approx(vars(general.figures), abs=0.01)
    assert quick.volume_percent == pytest.approx(general.volume_percent, abs=0.5)
