"""The deformed planning CT as a target: it must follow today's posture, and not stand for what has changed."""

import pytest
import torch

from sctmodels.arrays.filters import gaussian
from sctmodels.arrays.sampling import positions, sample
from sctmodels.design import Preprocessing
from sctmodels.training.pairs import Pair, TrainingSet
from sctnode.commissioning.deformation import changed_anatomy, deform
from sctnode.commissioning.registering import PENDING, Registration
from sctnode.commissioning.sources.candidates import Candidate, Scans
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.imaging.volume import Volume

CPU = torch.device("cpu")
Z, Y, X = positions((24, 64, 64), CPU)
RADIUS = torch.stack([(Z - 12) * 2, Y - 32, X - 32]).norm(dim=0)
WATER = torch.zeros(RADIUS.shape)


@pytest.fixture(scope="module")
def cbct(tiny_fraction):
    return Volume(tiny_fraction.cbct.hu, tiny_fraction.cbct.grid.moved(tiny_fraction.cbct_to_planning))


def bent(volume, most_mm):
    at = positions(volume.grid.shape, CPU)
    at[1] += most_mm / volume.grid.spacing_mm[1] * torch.sin(at[0] / 8)
    return Volume(sample(torch.from_numpy(volume.hu), at).numpy(), volume.grid)


def test_a_bent_neck_is_straightened(tiny_fraction, cbct):
    planning = bent(tiny_fraction.today, 7)
    calibrated = calibrate_cbct(aligned_inputs(cbct, planning, Preprocessing(), CPU))
    deformed, truth = deform(planning, calibrated), torch.from_numpy(tiny_fraction.today.hu[calibrated.inputs.box])
    rigid, body = torch.from_numpy(planning.hu[calibrated.inputs.box]), truth > -500
    assert (deformed.hu - truth)[body].abs().mean() < 0.7 * (rigid - truth)[body].abs().mean()
    assert 5 < deformed.shift_mm < 10


@pytest.mark.parametrize(("hu", "radius_mm"), [(-1000, 4), (1500, 3), (150, 9)])
def test_gas_markers_and_lesions_are_changes_whichever_scan_has_them(hu, radius_mm):
    lump = WATER.masked_fill(radius_mm > RADIUS, hu)
    for scans in ((lump, WATER), (WATER, lump)):
        changed = changed_anatomy(*scans, (2, 1, 1))
        assert changed[radius_mm > RADIUS].all()
        assert not changed[radius_mm + 10 < RADIUS].any()


def test_noise_streaks_and_blur_are_not_changes():
    planned = WATER.masked_fill(X > 40, 1000).masked_fill(X < 10, -1000)
    noise = 60 * torch.randn(WATER.shape, generator=torch.Generator().manual_seed(0))
    today = gaussian(planned, (0, 1.2, 1.2)) + noise + 100 * torch.sin(X + Y)
    assert not changed_anatomy(today, planned, (2, 1, 1)).any()


def registered(cbct, planning, folder):
    out = TrainingSet(folder, Preprocessing(), {})
    return Registration("p001", Candidate("A", folder, lambda: Scans(cbct, planning)), out, CPU).run(), out


def test_gas_of_the_planning_day_is_not_taught(tiny_fraction, cbct, tmp_path):
    planning = Volume(tiny_fraction.today.hu.copy(), tiny_fraction.today.grid)
    brain = planning.hu[26:30, 32:39, 36:43]
    assert (abs(brain) < 150).mean() > 0.9
    brain[:] = -1000
    _, with_gas = registered(cbct, planning, tmp_path / "gas")
    _, without = registered(cbct, tiny_fraction.today, tmp_path / "none")
    pair, true = (Pair.read(each.path(PENDING, "p001"), CPU) for each in (with_gas, without))
    assert not ((pair.target_hu < -500) & (true.target_hu.abs() < 100)).any()
    assert (true.region & ~pair.region).sum() > brain.size


def test_another_posture_is_rejected_with_a_picture(tiny_fraction, cbct, tmp_path):
    record, out = registered(cbct, bent(tiny_fraction.planning, 35), tmp_path)
    assert "posture" in record.reason
    assert not out.paths(PENDING)
    assert (tmp_path / "pictures/p001.jpg").exists()
