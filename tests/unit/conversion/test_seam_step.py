import torch

from sctnode.conversion.checks.seam import step_in_outline
from sctnode.conversion.coarse_volumes import CoarseVolumes
from sctnode.imaging.volume import Grid

GRID = Grid.axial((30, 60, 60), (3, 3, 3))
Z, Y, X = torch.meshgrid([3 * (torch.arange(size) - size / 2) for size in GRID.shape], indexing="ij")
COUCH = (Y > 66) & (Y < 80)


def hu_of(mask):
    return torch.where(mask, 0.0, -1000)


def step_of(todays_radius_mm):
    """The couch is so thick that it counts as body, though the registration has left it out."""
    planned, today = torch.hypot(Y, X) < 50, torch.hypot(Y, X) < todays_radius_mm
    synthetic = hu_of(today | COUCH)
    coarse = CoarseVolumes(
        GRID,
        planning=hu_of(planned | COUCH),
        synthetic=synthetic,
        answer=synthetic,
        cbct=synthetic,
        in_view=(Z.abs() < 30).float(),
        unusable=torch.zeros(GRID.shape),
        planned_body=planned | COUCH,
        body=today | COUCH,
        bent=hu_of(planned),
        unbent=~planned,
        near_supports=torch.zeros_like(planned),
    )
    return step_in_outline(coarse)


def test_a_thick_couch_is_no_step_in_the_skin_and_hides_none():
    assert step_of(50).value == 0
    assert step_of(45).problem
    assert step_of(55).problem
