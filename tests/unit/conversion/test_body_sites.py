import numpy as np
import pytest

from rt import squares
from sctnode.conversion.body_sites import body_sites
from sctnode.imaging.contours import Slab, Structure
from sctnode.imaging.volume import Grid, Volume

GRID = Grid.axial((50, 80, 120), (6.0, 3.0, 3.0))


def chest_and_neck():
    """Lungs up to z = -30 mm, and above them a neck with an airway."""
    z, y, x = ((axis - axis.mean()) * mm for axis, mm in zip(np.indices(GRID.shape), GRID.spacing_mm, strict=True))
    hu = np.where(np.where(z < -30, np.hypot(x / 160, y / 100), np.hypot(x, y) / (60 + z / 10)) < 1, 40, -1000)
    hu[(z < -30) & (np.hypot((abs(x) - 75) / 50, y / 60) < 1)] = -760
    hu[np.hypot(x, y + 20) < 10] = -1000
    return Volume(hu.astype(np.float32), GRID)


def target(z_mm, half_mm=15):
    slabs = tuple(Slab((polygon,), 3, 3) for polygon in squares(half_mm, range(z_mm - 12, z_mm + 13, 6)))
    return Structure(1, "PTV", "PTV", (0, 0, 0), np.array([0.0, 0, 1]), slabs)


@pytest.mark.parametrize(
    ("targets", "sites"),
    [
        ([], ["head and neck"]),
        ([target(-60)], ["thorax"]),
        ([target(-60, half_mm=5), target(60)], ["head and neck", "thorax"]),
        ([target(-130), target(60, half_mm=5)], ["head and neck"]),
    ],
)
def test_a_scan_that_is_mostly_of_the_neck_goes_by_the_targets_that_it_reaches(targets, sites):
    assert body_sites(chest_and_neck(), slice(10, 50), targets) == sites
