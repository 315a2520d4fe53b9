import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from rt import coordinates, peak, shifted
from sctnode.dose.comparison import DosePair
from sctnode.dose.distribution import Dose
from sctnode.dose.gamma import gamma_values, offsets, pass_rate
from sctnode.dose.records import Criterion
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid

GRID = Grid.axial((24, 28, 32), (3, 2.5, 2))


def rate(reference, evaluated, *criterion):
    return DosePair.of(reference, evaluated).agreement([Criterion(*criterion)]).pass_rates[0].percent


def by_trying_every_offset(reference, evaluated, where, criterion, limit):
    tried = np.vstack([np.zeros(3), offsets(limit)])
    points = coordinates(reference.grid)[:, where].T[:, None] + tried * criterion.distance_mm
    matrix = np.linalg.inv(evaluated.grid.index_to_patient)
    found = map_coordinates(evaluated.values, (points @ matrix[:3, :3].T + matrix[:3, 3]).T[::-1], order=1, cval=1e9)
    wanted = reference.values[where]
    gaps = (found - wanted) / (criterion.dose_percent / 100 * (wanted if criterion.local else 1))
    return np.sqrt((gaps**2 + (tried**2).sum(1)[:, None]).min(0))


@pytest.mark.parametrize("criterion", [Criterion(1, 1), Criterion(3, 3), Criterion(2, 2, local=True)], ids=str)
def test_the_pruned_search_finds_what_trying_every_offset_does(criterion):
    random = np.random.default_rng(0)
    rough = gaussian_filter(random.random(GRID.shape), 1) + 0.1 * (random.random(GRID.shape) > 0.97)
    turn = np.eye(4)
    turn[:3, :3], turn[:3, 3] = Rotation.from_rotvec([0.02, -0.03, 0.04]).as_matrix(), 0.6 * criterion.distance_mm
    reference, evaluated = Dose(rough.astype("f4"), GRID), Dose((1.03 * rough).astype("f4"), GRID.moved(turn))
    where = np.zeros(GRID.shape, bool)
    where[3:-3:4, 3:-3:5, 3:-3:7] = True
    expected = by_trying_every_offset(reference, evaluated, where, criterion, 2)
    assert 0.1 < (expected <= 1).mean() < 0.95
    assert gamma_values(reference, evaluated, where, criterion, 1) == pytest.approx(expected.clip(0, 2), abs=1e-3)
    assert pass_rate(reference, evaluated, where, criterion, 1) == pytest.approx(100 * (expected <= 1).mean())


def test_gamma_on_a_slope_is_the_distance_to_the_line():
    x = coordinates(GRID)[0].astype("f4")
    where = (abs(coordinates(GRID)) < 3).all(0)
    found = gamma_values(Dose(50 + x, GRID), Dose(52 + x, GRID), where, Criterion(1, 2), 100)
    assert found == pytest.approx(2 / np.hypot(1, 2), abs=0.01)


def test_a_shift_of_just_the_distance_criterion_passes_and_a_longer_one_does_not():
    dose = peak(GRID)
    assert rate(dose, Dose(dose.values, shifted(GRID, (1, 0, 0))), 1, 1) == 100
    assert rate(dose, Dose(dose.values, shifted(GRID, (2, 0, 0))), 1, 1) < 70


def test_local_gamma_is_stricter_in_the_low_dose():
    steps = np.where(coordinates(GRID)[0] > 0, 100, 20).astype("f4")
    reference, evaluated = Dose(steps, GRID), Dose(steps + 1, GRID)
    assert rate(reference, evaluated, 2, 2) == 100
    assert rate(reference, evaluated, 2, 2, True) == pytest.approx(50)


def test_a_grid_that_holds_part_of_the_dose_is_reported_and_one_that_holds_little_is_refused():
    dose = peak(GRID)

    def upper_slices(first):
        box = slice(first, 24), slice(0, 28), slice(0, 32)
        return Dose(dose.values[box], GRID.cropped(box))

    assert 60 < DosePair.of(dose, upper_slices(9)).covered_percent < 95
    with pytest.raises(Refused, match="holds only"):
        DosePair.of(dose, upper_slices(16))
