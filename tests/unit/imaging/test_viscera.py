import torch

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.sampling import positions, sample
from sctmodels.simulation.canvas import Canvas, ellipsoid, paint
from sctmodels.simulation.random_source import RandomSource
from sctnode.imaging.deformable import Patient
from sctnode.imaging.deformable.viscera import with_viscera_followed
from sctnode.imaging.volume import Grid

GRID = Grid.axial((40, 70, 70), (4, 4, 4))
CANVAS = Canvas(GRID.shape, GRID.spacing_mm, RandomSource(0))
Z, Y, X = torch.broadcast_tensors(*CANVAS.axes_mm())
BODY, SPINE, STILL = torch.hypot(Y, X) < 130, torch.hypot(Y - 95, X) < 18, torch.zeros(3, *GRID.shape)


def organ(radius_mm, x_mm=0):
    return CANVAS.fill(ellipsoid(CANVAS.axes_mm(), (0, 0, x_mm), (radius_mm,) * 3))


def abdomen(seed, share, hu=30):
    """Loops of bowel in fat, which lie as the seed has it, around an organ."""
    loops = CANVAS.fill(RandomSource(seed).field(GRID.shape, (2, 2, 2)) * 8 - 5)
    tissue = paint(paint(torch.full(GRID.shape, -110.0), 60, loops), hu, share)
    tissue = torch.where(SPINE, 600, torch.where(BODY, tissue, -1000))
    return Patient.of(gaussian(tissue, (0.4,) * 3), BODY, GRID)


def followed_mm(planned, today):
    return with_viscera_followed(STILL, planned, today, torch.ones(GRID.shape))


def test_an_organ_is_followed_among_churned_bowel_and_the_spine_stays():
    planned, today = organ(28), organ(40, 8)
    shift_mm = followed_mm(abdomen(1, planned), abdomen(2, today))
    carried = sample(planned, positions(GRID.shape, shift_mm.device) + shift_mm / 4)
    before, after = (2 * (each * today).sum() / (each + today).sum() for each in (planned, carried))
    assert after > 0.75 > 0.55 > before
    assert shift_mm.norm(dim=0)[SPINE].mean() < 1


def test_new_gas_moves_nothing_where_the_rest_matches():
    assert not followed_mm(abdomen(1, organ(30)), abdomen(1, organ(30), -1000)).any()
