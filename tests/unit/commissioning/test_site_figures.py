"""From the patients' scores to the figures of a verdict."""

from dataclasses import replace

from clinic.reports import VARIAN, an_outcome
from sctnode.commissioning.evaluation.inserted_changes import CHANGES, Survival
from sctnode.commissioning.evaluation.site_figures import site_figures
from sctnode.commissioning.verdict import ProtocolFigures
from sctnode.dose.records import CRITERIA, Agreement, Comparison, PassRate

EXACT = CHANGES[1]


def test_dose_is_that_of_the_worst_patient_who_would_be_sent_and_a_loss_counts_unless_it_is_held():
    outcomes = [
        an_outcome("p001", {EXACT: Survival(100, 80, False)}, target_dose_percent=-1.5, mae_hu=30),
        an_outcome("p002", {EXACT: Survival(100, 70, False)}, gamma_2_2_percent=96, mae_hu=30),
        an_outcome("p003", {EXACT: Survival(100, 0, True)}, mae_hu=30),
        an_outcome("p004", holds=("Look.",), target_dose_percent=9, gamma_2_2_percent=50, mae_hu=70),
    ]
    found = site_figures("pelvis", outcomes, "ours", [])
    assert (found.patients, found.protocols, found.held_percent) == (4, (ProtocolFigures(VARIAN, 3, 40, 1, 50),), 25)
    assert (found.mae_hu, found.target_dose_percent, found.gamma_percent) == (40, 1.5, 96)
    assert found.surviving_changes_percent == 50
    assert site_figures("pelvis", outcomes[3:], "ours", []).gamma_percent is None


def test_a_planning_systems_dose_counts_for_the_patient_that_it_names():
    agreement = Agreement(tuple(map(PassRate, CRITERIA, (70, 80))), 10, 1000, 100, 0.1, 0.3)
    for name, worst in (("p001", 80), ("p009", 100)):
        comparison = Comparison("Gy", 70, 0.1, agreement, (), (), label=name)
        assert site_figures("pelvis", [an_outcome("p001")], "ours", [comparison]).gamma_percent == worst


def test_each_protocol_has_its_own_figures():
    other = replace(an_outcome("p002", mae_hu=95), protocol=replace(VARIAN, kv="125"))
    found = site_figures("pelvis", [an_outcome("p001"), other], "ours", [])
    assert (found.mae_hu, [each.mae_hu for each in found.protocols]) == (65, [35, 95])


def test_one_dose_that_was_not_measured_leaves_the_worst_unknown():
    outcomes = [an_outcome("p001"), an_outcome("p002", target_dose_percent=None)]
    assert site_figures("pelvis", outcomes, "ours", []).target_dose_percent is None
