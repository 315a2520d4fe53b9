"""The measurement of inserted changes, on stand-in methods whose right answer is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from clinic.reports import an_outcome
from sctmodels.design import Preprocessing
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.cases import Case
from sctnode.commissioning.evaluation import running
from sctnode.commissioning.evaluation.inserted_changes import CHANGES, changed_scans
from sctnode.commissioning.evaluation.results import Results
from sctnode.config.commissioning import CommissioningSettings
from sctnode.imaging.findings import Finding
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import Grid, Volume

GRID, BOX = Grid.axial((44, 80, 110), (4.0, 3.0, 3.0)), np.s_[2:42, 2:78, 3:107]
CONTRAST = 0.6


def shading(grid):
    return -400 + np.linspace(-60, 60, grid.shape[2], dtype=np.float32)


def chest(lungs=True):
    """Its CBCT has another grid, 60% of the contrast, and shading."""
    _, y, x = (axis - axis.mean() for axis in np.indices(GRID.shape) * 3.0)
    body = (x / 150) ** 2 + (y / 105) ** 2 < 1
    hu = np.where(body, 40, -1000).astype(np.float32)
    hu[np.hypot(x, y - 70) < 15] = 700
    hu[((abs(x) - 85) / 40) ** 2 + (y / 60) ** 2 < lungs] = -760
    planning, cbct_grid = Volume(hu, GRID), Grid.axial((88, 96, 132), (2.0, 2.5, 2.5))
    cbct = Volume(CONTRAST * resample(planning, cbct_grid).hu + shading(cbct_grid), cbct_grid)
    truth, raw, body = (torch.from_numpy(each[BOX]) for each in (hu, resample(cbct, GRID).hu, body))
    return Case(cbct, planning, BOX, truth, truth, raw, torch.ones_like(body), body, torch.zeros_like(body))


def keeping(cbct, planning):
    return resample(Volume((cbct.hu - shading(cbct.grid)) / CONTRAST, cbct.grid), planning.grid), ()


def erasing(cbct, planning):
    return planning, ()


def halving(cbct, planning):
    return Volume((keeping(cbct, planning)[0].hu + planning.hu) / 2, planning.grid), ()


def survivals(case, method, seed=0):
    unchanged = method(case.cbct, case.planning)
    found = (scans.survivals(unchanged, method(scans.cbct, scans.planning)) for scans in changed_scans(case, seed))
    return {change: survival for group in found for change, survival in group.items()}


@pytest.mark.parametrize(("method", "percent"), [(keeping, 100), (halving, 50), (erasing, 0)])
def test_the_share_that_a_method_keeps_is_measured(method, percent):
    found = survivals(chest(), method)
    assert set(found) == set(CHANGES)
    for change, survival in found.items():
        assert survival.inserted_hu == pytest.approx(change.hu or 120, rel=0.1), change.key
        assert survival.percent == pytest.approx(percent, abs=8 if change.scan == "CBCT" else 0.1), change.key


def test_a_network_that_wipes_lesions_out_of_the_cbct_shows():
    def wiping(cbct, planning):
        hu = keeping(cbct, planning)[0].hu
        return Volume(np.where(abs(hu - 40) < 200, 40, hu), planning.grid), ()

    shares = {change.key: survival.percent for change, survival in survivals(chest(), wiping).items()}
    assert (shares["new_lesion"], shares["brighter_tissue"]) == pytest.approx((0, 100))


def test_a_patient_without_lung_gets_the_other_changes_and_the_scans_are_left_alone():
    case = chest(lungs=False)
    before = case.cbct.hu.copy(), case.planning.hu.copy()
    keys = {change.key for change in survivals(case, erasing)}
    assert keys == {"new_lesion", "brighter_tissue", "darker_tissue", "contrast_gone"}
    assert np.array_equal(case.cbct.hu, before[0]) and np.array_equal(case.planning.hu, before[1])


def test_only_a_check_that_the_changes_make_fail_counts_as_holding_them():
    case = chest()
    scans, before = next(changed_scans(case, 0)), (case.planning, {"noise"})
    for failed, held in (({"noise"}, False), ({"noise", "correction"}, True)):
        assert {each.held for each in scans.survivals(before, (case.planning, failed)).values()} == {held}


@pytest.mark.parametrize(
    ("method", "failed", "warns"), [(keeping, (), False), (erasing, (), True), (erasing, ("correction",), False)]
)
def test_the_report_warns_of_a_change_that_is_lost_unless_a_check_holds_it(
    tmp_path, monkeypatch, starter_model, method, failed, warns
):
    case = chest()

    def synthesise(cbct, planning, *_):
        findings = [Finding(check, "Look.") for check in failed if planning is not case.planning]
        return SimpleNamespace(volume=method(cbct, planning)[0], findings=findings)

    monkeypatch.setattr(running, "synthesise", synthesise)
    pairs, models = TrainingSet(tmp_path, Preprocessing(), {}), {"ours": starter_model}
    found = running.inserted_change_survivals("p001", case, models, {"ours": method(case.cbct, case.planning)})
    results = Results(pairs, models, [an_outcome("p001", found["ours"])], {"ours": []}, CommissioningSettings(), b"")
    assert any("One lung twice as dense: 0%" in each for each in results.warnings()) == warns
    assert any("changes were lost" in each for each in results.warnings()) == warns
