"""The dose of the day in a real database. The recalculation itself is in the test's hands."""

from dataclasses import replace
from datetime import timedelta

import pytest

from clinic import scans
from courses import plan_rtdose
from rt import peak
from sctnode.config.dose import DoseSettings
from sctnode.course.daily_doses import DoseResult, claim_dose, finish_dose, queue, retry
from sctnode.course.dose_views import doses_of
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import structure_set
from sctnode.dose.alerts import alerts_for
from sctnode.dose.records import Agreement, DoseChange, StructureChange
from sctnode.errors import Refused, SctnodeError
from sctnode.imaging.volume import Grid
from sctnode.workers import dose_task

TARGET, CORD = StructureChange("PTV", "target", 90, -4.2, -1, 0), StructureChange("Cord", "organ", 9, -9, 1, 2)
CHANGE = DoseChange(Agreement((), 10, 1, 100, 0, 0), (TARGET, CORD), ())


class Task:
    def __init__(self, bench):
        self.bench, self.outcome, self.asked, self.meanwhile = bench, CHANGE, [], lambda: None
        self.task = dose_task.DoseTask(bench.database, bench.config, lambda: bench.now)

    def recalculate(self, compute, config, inputs, out, stopping):
        self.asked.append(inputs)
        self.meanwhile()
        return DoseResult(CHANGE) if self.outcome is CHANGE else self.outcome

    def run(self):
        self.task.run()
        with self.bench.database.reading() as session:
            return doses_of(session, [1]).get(1)


@pytest.fixture
def task(bench, monkeypatch):
    task = Task(bench)
    monkeypatch.setattr(dose_task, "in_child", task.recalculate)
    return task


def planned(planning):
    structures = structure_set(planning)
    return structures, rtplan([beam()], planning[0], structures)


@pytest.fixture
def delivered(bench):
    planning, _ = bench.push_fraction()
    bench.push(*planned(planning))
    bench.deliver()
    return planning


def test_the_dose_is_computed_once_after_delivery_and_leaves_the_job_alone(bench, task):
    planning, _ = bench.push_fraction()
    structures, plan = planned(planning)
    bench.push(structures, plan)
    bench.convert()
    assert task.run() is None
    bench.send()
    history = len(bench.history())
    dose = task.run()
    assert (dose.state, dose.figures) == ("done", CHANGE)
    assert dose.alerts == ("PTV: D95 is down by 4.2% of the planned target dose; the threshold is 3%.",)
    task.run()
    assert [(each.plan.plan, each.plan.structures) for each in task.asked] == [
        (plan.SOPInstanceUID, structures.SOPInstanceUID)
    ]
    assert {*task.asked[0].sums, *task.asked[0].plan.sums} == {
        *bench.job.result.files,
        *(x.SOPInstanceUID for x in (plan, structures, *planning)),
    }
    assert (bench.states, len(bench.history())) == (["delivered"], history)


def test_a_plan_and_structures_that_come_later_revive_it(bench, task):
    planning, _ = bench.push_fraction()
    bench.deliver()
    structures, plan = planned(planning)
    assert "A plan on the planning CT has not come" in task.run().reason
    bench.push(plan)
    assert "structure set that the plan names has not come" in task.run().reason
    bench.push(structures)
    assert task.run().state == "done"


def test_of_two_plans_on_one_ct_none_is_guessed(bench, task, delivered):
    bench.push(planned(delivered)[1])
    assert "2 plans" in task.run().reason and not task.asked


def test_a_second_plan_that_comes_later_withdraws_the_dose_and_a_rejected_one_does_not(bench, task, delivered):
    task.run()
    structures, rejected = planned(delivered)
    rejected.ApprovalStatus = "REJECTED"
    bench.push(structures, rejected)
    assert (task.run().state, len(task.asked)) == ("done", 1)
    bench.push(*planned(delivered))
    dose = task.run()
    assert ("2 plans" in dose.reason, dose.figures, dose.alerts) == (True, None, ())


def test_the_plan_that_the_linacs_structure_set_names_is_not_replaced_by_the_stored_one(bench, task):
    planning, cbct = bench.push_fraction()
    structures, stored = planned(planning)
    scans.plan_for(structures, [isocentres := structure_set(cbct)])
    bench.push(structures, stored, isocentres)
    bench.deliver()
    assert "The plan that the CBCT names has not come" in task.run().reason and not task.asked


def test_a_plan_on_another_ct_does_not_count(bench, task, delivered):
    bench.push(*planned(scans.planning_ct()))
    assert task.run().state == "done"


def test_the_plan_that_the_cbct_names_is_used_and_no_other(bench, task):
    planning, cbct = scans.planning_ct(), scans.varian_cbct()
    structures, other = planned(planning)
    named = scans.plan_for(structures, cbct)
    bench.push(*planning, structures, other, *cbct, scans.reg(cbct, planning))
    bench.deliver()
    assert "The plan that the CBCT names has not come" in task.run().reason
    bench.push(named)
    assert (task.run().state, task.asked[0].plan.uid) == ("done", named.SOPInstanceUID)


@pytest.mark.parametrize(("error", "state"), [(Refused("A wedge."), "unavailable"), (SctnodeError("Broke."), "failed")])
def test_a_problem_is_shown_and_not_repeated_until_a_person_retries(bench, task, delivered, error, state):
    task.outcome = error
    task.run()
    dose = task.run()
    assert (dose.state, len(task.asked)) == (state, 1) and str(error) in dose.reason
    task.outcome = CHANGE
    with bench.database.writing() as session:
        retry(session, 1, bench.now, "maria")
        with pytest.raises(SctnodeError, match="no delivered job 2"):
            retry(session, 2, bench.now, "maria")
    assert task.run().state == "done"


def test_a_node_that_stops_puts_it_back(task, delivered):
    task.outcome, task.meanwhile = None, task.task.stopping.set
    dose = task.run()
    assert (dose.state, dose.attempts) == ("queued", 0)


def test_a_lease_keeps_others_off_until_it_ends_and_three_deaths_fail_it(bench, task, delivered):
    with bench.database.writing() as session:
        queue(session, [1], bench.config, bench.now)
        claims = []
        for _ in range(3):
            claims.append(claim_dose(session, bench.config, bench.now))
            assert claim_dose(session, bench.config, bench.now) is None
            bench.now += timedelta(seconds=31)
        finish_dose(session, claims[0], DoseResult(CHANGE), bench.config, bench.now)
    assert "died 3 times" in task.run().reason


def test_a_planned_dose_that_comes_later_has_it_computed_again_and_a_sum_of_ours_does_not(bench, task):
    planning, _ = bench.push_fraction()
    structures, plan = planned(planning)
    bench.push(structures, plan)
    bench.deliver()
    task.run()
    dose = peak(Grid.axial((2, 2, 2), (3, 3, 3)))
    bench.push(plan_rtdose(dose, plan, DoseComment="ESTIMATE delivered in 2 of 5 fractions"))
    task.run()
    bench.push(theirs := plan_rtdose(dose, plan))
    task.run()
    assert [each.plan.doses for each in task.asked] == [(), (theirs.SOPInstanceUID,)]


def test_old_jobs_are_left_alone(bench, task, delivered):
    bench.now += timedelta(days=8)
    assert task.run() is None


def test_each_threshold_watches_its_own_figure():
    hot = replace(CHANGE, structures=(replace(TARGET, d95_change=4, max_change=6), CORD))
    assert [alert.split(" by")[0] for alert in alerts_for(hot, DoseSettings())] == ["PTV: the maximum is up"]
    strict = DoseSettings(organ_mean_rise_percent=0.5, organ_max_rise_percent=1.5, hot_spot_rise_percent=10)
    assert [alert.split(" by")[0] for alert in alerts_for(hot, strict)] == [
        "Cord: the mean is up",
        "Cord: the maximum is up",
    ]
