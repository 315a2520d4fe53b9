"""The dose of a held-out patient, in a water tank whose errors are known."""

import numpy as np
import pytest
import torch

from rt import coordinates, squares, tank, write
from sctnode.commissioning.cases import Case
from sctnode.commissioning.evaluation.dose_scores import OWN_PLAN, DoseScorer
from sctnode.commissioning.evaluation.planned import Planned
from sctnode.config.dose import DoseSettings
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import Patient, planning_ct_slices, structure_set
from sctnode.dicom.rois import Roi
from sctnode.dicom.structures import read_structures
from sctnode.dose.plans import read_plan
from sctnode.imaging.volume import Volume

WATER, BOX = tank(spacing_mm=5), np.s_[4:20, 0:32, 0:32]  # the scan reaches 40 mm from the middle


def scorer(planned):
    hu = torch.from_numpy(WATER.hu[BOX])
    case = Case(WATER, WATER, BOX, hu, hu, hu, hu > -500, hu > -500, hu > 9000)
    return DoseScorer.of(case, WATER, planned, DoseSettings(), torch.device("cpu"))


def planned_at(z_mm, folder):
    slices = planning_ct_slices(WATER, Patient())
    structures = structure_set(slices, [Roi("PTV", "PTV", squares(10, np.arange(z_mm - 7.5, z_mm + 8, 5)))])
    plan = rtplan([beam(isocentre=(0, 0, z_mm))], slices[0], structures)
    return Planned(read_plan(write(plan, folder / "RP.dcm")), read_structures(write(structures, folder / "RS.dcm")), "")


def test_two_centimetres_of_tissue_that_an_image_lacks_before_the_target_show_in_its_dose(tmp_path):
    own, (_, y, _) = scorer(planned_at(0, tmp_path)), coordinates(WATER.grid)
    assert own.plan_note == OWN_PLAN
    assert own.score(WATER) == {"target_dose_percent": 0, "gamma_1_1_percent": 100, "gamma_2_2_percent": 100}
    thinner = own.score(Volume(np.where(y < -45, -1000, WATER.hu).astype(np.float32), WATER.grid))
    assert thinner["target_dose_percent"] == pytest.approx(7, abs=2)  # about 3.5% for each cm at 6 MV
    assert thinner["gamma_2_2_percent"] < 70


def test_a_target_beyond_the_scan_would_always_pass_so_the_standard_plan_takes_its_place(tmp_path):
    standard = scorer(planned_at(48, tmp_path))
    assert standard.plan_note.startswith("The standard plan. The plan treats no target")
    (target,), dose = standard.targets, standard.reference.values
    assert dose[target].min() > 0.85 * dose.max()
