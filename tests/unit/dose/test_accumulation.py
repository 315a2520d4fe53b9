"""Courses in a water tank, whose planned dose rises by 0.2 Gy a millimetre along x, from 60 Gy in the middle."""

from datetime import date

import numpy as np
import pytest
from pydantic import ValidationError
from pydicom import dcmread

from courses import plan_rtdose
from rt import coordinates, squares, tank, write
from sctnode.config.dose import DoseSettings
from sctnode.config.goals import Goal, Metric
from sctnode.demo.example_plans import beam, course_plan
from sctnode.demo.examples import Patient, planning_ct_slices, save, structure_set
from sctnode.dicom.attributes import item
from sctnode.dicom.headers import SOFTWARE_NAME
from sctnode.dicom.rois import Roi
from sctnode.dose import planning as planning_module
from sctnode.dose.accumulation import accumulate
from sctnode.dose.anatomy import Anatomy, DeformedStructure
from sctnode.dose.day import day_and_change, dose_of_the_day
from sctnode.dose.distribution import Dose
from sctnode.dose.planning import PatientScan, Planning
from sctnode.dose.prescription import read_prescription
from sctnode.dose.rtdose import read_dose
from sctnode.dose.stored_doses import ARRAYS
from sctnode.dose.summing import ComputedDay, CourseSum, GivenFraction
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid, Volume

GRID = Grid.axial((16, 36, 36), (4, 4, 4))
RAMP = (60 + 0.2 * coordinates(GRID)[0]).astype(np.float32)
HEIGHTS = range(-10, 11, 4)
DRAWN = (
    Roi("PTV", "PTV", squares(10, HEIGHTS)),
    Roi("Gland", "ORGAN", squares(6, HEIGHTS, at=(-30, 0))),
    Roi("Cord", "ORGAN", squares(4, range(-50, 51, 4), at=(0, 30))),
)


class Clinic:
    def __init__(self, folder, volume=None, drawn=DRAWN):
        self.folder, self.count, self.images = folder, 0, planning_ct_slices(volume or tank(), Patient())
        self.ct, self.structures = self.scan(self.images), structure_set(self.images, drawn)

    def path(self):
        self.count += 1
        return self.folder / str(self.count)

    def scan(self, images):
        for image in images:
            image.FrameOfReferenceUID = self.images[0].FrameOfReferenceUID
        return PatientScan.among(save(images, self.path()), "CT")

    def planning(self, fractions=10, doses=None, name=None, approved=False, **keys):
        """`doses` are the dose and further attributes of each RTDOSE."""
        plan = course_plan([beam(), beam(gantry=20)], self.images[0], self.structures, fractions, **keys)
        files = [
            plan_rtdose(dose, plan, **more) for dose, more in ([(Dose(RAMP, GRID), {})] if doses is None else doses)
        ]
        plan.PatientName = name or plan.PatientName
        plan_file, structures, *dose_files = (write(each, self.path()) for each in (plan, self.structures, *files))
        cache = self.folder / "cache"
        return Planning(plan_file, self.ct, structures, DoseSettings(), tuple(dose_files), approved, cache)

    def day(self, planning, moved_mm, doubts=()):
        """The tissue has moved along x, through a dose that has stayed as it was."""
        gland = DeformedStructure(planning.structures[1], doubts)
        anatomy = Anatomy(lambda points: points + np.array([moved_mm, 0, 0]), {gland.structure.number: gland})
        day, folder = dose_of_the_day(planning, self.ct, anatomy, planning.dose_files), self.path()
        folder.mkdir()
        (folder / ARRAYS).write_bytes(day.dose.encoded())
        return ComputedDay(folder, day.figures)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return Clinic(tmp_path_factory.mktemp("tank"))


def given(planning, *days):
    return [GivenFraction(date(2026, 3, 2), planning, day, day is not None) for day in days]


def test_a_drifting_gland_misses_its_goal_from_the_fraction_that_shows_it(clinic, tmp_path):
    planning = clinic.planning(prescribed_gy=60)
    still, near, far = clinic.day(planning, 0), clinic.day(planning, 4), clinic.day(planning, 10, ("Poor match.",))
    goals = [
        Goal(structure="gl*", metric="mean", at_most=55),
        Goal(structure="Gland", metric="V40Gy", at_most=50),
        Goal(structure="Gland", metric="max", at_most=1, plan="Lung*"),
        Goal(structure="Cord", metric="mean", at_most=70),
        Goal(structure="Cord", metric="max", at_most=80),
        Goal(structure="Cord", metric="D1cc", at_most=70),
        Goal(structure="Cord", metric="V50Gy[cc]", at_most=1),
        Goal(structure="Parotid*", metric="mean", at_most=26),
        Goal(structure="Heart", metric="mean", at_most=20, plan="Lung*"),
    ]
    summed = accumulate(CourseSum(given(planning, still, near, far, far)), goals)
    course, (ptv, gland, _) = summed.figures, summed.figures.structures
    means = [dvh.figures.mean_gy for dvh in (gland.planned, gland.so_far, gland.projected)]
    assert means == pytest.approx([54, 5.4 + 5.48 + 2 * 5.6, 5.4 + 5.48 + 8 * 5.6], abs=0.01)
    assert gland.rigid_projected.mean_gy == pytest.approx(54, abs=0.01)
    assert ptv.projected.figures.mean_gy == pytest.approx(60, abs=0.01), "a margin stays in the room"
    assert course.assumptions[-1].endswith("so they are not judged: Parotid*.")
    assert np.interp(55.68, course.dose_axis_gy, gland.projected.volume_percent) == pytest.approx(50, abs=3)
    assert {(goal.structure, goal.metric): goal.status for goal in course.goals} == {
        ("Gland", "mean"): "missed",
        ("Gland", "V40Gy"): "missed as planned",
        ("PTV", "D95%"): "met",
        ("Cord", "mean"): "unknown",  # it is longer than the dose grid
        ("Cord", "D0.03cc"): "met",
        ("Cord", "D1cc"): "unknown",  # it has nearly that dose where it leaves the grid
        ("Cord", "V50Gy"): "missed as planned",
    }
    assert course.replanning == (
        "Gland: mean at most 55 Gy will be missed by 0.68 Gy (55.68 projected, 54.00 planned), since fraction 3.",
    )
    assert course.goals[0].doubts == ("Its dose is doubtful in fractions 3 to 4. Compare the rigid figure.",)
    assert next(goal.limit for goal in course.goals if goal.structure == "PTV") == 57
    (tmp_path / "sum").write_bytes(summed.rtdose)
    read = read_dose(tmp_path / "sum", "sum")
    assert read.header.label == "ESTIMATE delivered in 4 of 10 fractions"
    np.testing.assert_allclose(read.dose.values[..., :-4], (0.4 * RAMP + 0.48)[..., :-4], atol=0.01)


@pytest.mark.parametrize(("fractions", "total"), [(8, 10), (10, 10), (3, 5)])
def test_a_replan_is_for_the_rest_or_for_the_whole_course(clinic, fractions, total):
    replan = clinic.planning(fractions, [(Dose(RAMP * fractions / 10, GRID), {})], prescribed_gy=6 * fractions)
    course = accumulate(CourseSum([*given(clinic.planning(), None, None), *given(replan, None)])).figures
    assert (course.given, course.total) == (3, total)
    assert course.structures[0].planned.figures.mean_gy == pytest.approx(6 * total, abs=0.01)
    assert (course.goals[0].limit, course.goals[0].status) == (pytest.approx(5.7 * total, abs=0.03), "met")


def test_a_replan_does_not_shorten_a_course_whose_fractions_may_be_missing(clinic):
    fractions = [*given(clinic.planning(), None), *given(clinic.planning(5), None)]
    assert [CourseSum(fractions, total, count_is_known=False).total for total in (None, 10)] == [None, 10]


def test_a_target_with_a_low_prescription_of_its_own_has_a_goal(clinic):
    beside_a_hot_spot = np.where(RAMP > 70, 3 * RAMP, RAMP)
    planning = clinic.planning(doses=[(Dose(beside_a_hot_spot, GRID), {})], prescribed_gy=62)
    plan = dcmread(planning.plan_file)
    plan.DoseReferenceSequence[0].ReferencedROINumber = 1
    plan.save_as(planning.plan_file)
    (goal,) = accumulate(CourseSum(given(planning, None))).figures.goals
    assert (goal.structure, goal.limit, goal.status) == ("PTV", 58.9, "missed as planned")


def test_a_planned_dose_of_our_own_is_called_an_estimate(clinic):
    ours = parts(None, share=1, ContributingEquipmentSequence=[item(ManufacturerModelName=SOFTWARE_NAME)])
    course = accumulate(CourseSum(given(clinic.planning(doses=ours), None))).figures
    assert "this software's own estimate" in course.assumptions[0]


def test_plans_that_alternate_are_summed_and_not_projected(clinic):
    first, second = clinic.planning(), clinic.planning()
    course = accumulate(CourseSum([*given(first, None), *given(second, None), *given(first, None)])).figures
    assert (course.total, course.structures[0].projected, course.goals[0].status) == (None, None, "unknown")
    assert course.structures[0].so_far.figures.mean_gy == pytest.approx(18, abs=0.01)


def test_a_replan_in_another_frame_gets_the_earlier_dose_where_the_tissue_now_lies(tiny_fraction, tmp_path, clinic):
    head, moved = tiny_fraction.planning, np.eye(4)
    moved[:3, 3] = 24, -12, 6
    first = Clinic(tmp_path / "first", head).planning()
    drawn = [Roi("Gland", "ORGAN", squares(6, (-3, 3, 9), at=(24 - 30, -12)))]
    second = Clinic(tmp_path / "second", Volume(head.hu, head.grid.moved(moved)), drawn)
    replan = second.planning(8, [(Dose(np.full(GRID.shape, 8, np.float32), GRID.moved(moved)), {})])
    (gland,) = accumulate(CourseSum([*given(first, None, None), *given(replan, None)])).figures.structures
    assert gland.so_far.figures.mean_gy == pytest.approx(2 * 5.4 + 1, abs=0.04) and not gland.doubts
    with pytest.raises(Refused, match="do not show the same anatomy"):
        accumulate(CourseSum([*given(clinic.planning(), None), *given(replan, None)]))


def parts(*numbers, share=0.5, **attributes):
    return [(Dose(RAMP * np.float32(share), GRID), {"beam": number, **attributes}) for number in numbers]


@pytest.mark.parametrize(
    "doses",
    [
        parts(1, 2),
        parts(1, 2, 2),
        parts(None, None, share=1),
        parts(1, 2, share=0.05, DoseSummationType="BEAM_SESSION"),
        parts(None, share=1, DoseSummationType="FRACTION"),
        parts(None, share=0.1, DoseSummationType="FRACTION_SESSION"),
    ],
)
def test_doses_by_beam_and_by_session_add_up_to_the_plans(clinic, doses):
    np.testing.assert_allclose(clinic.planning(doses=doses).planned_dose.values, RAMP, atol=1e-3)


@pytest.mark.parametrize(
    ("doses", "message"),
    [
        (parts(1), "lacks beam 2"),
        (parts(1, 2) + parts(2, share=0.4), "beam 2 more than once"),
        (parts(None, share=1) + parts(None, share=0.9), "nothing says which"),
        (parts(None, share=0.1), "may be that of one fraction"),
        (parts(None, share=1, DoseUnits="RELATIVE"), "not a physical dose in Gy"),
        (parts(None, share=1, FrameOfReferenceUID="1.2.3"), "frame of reference"),
        (parts(None, share=1, PatientID="other"), "different PatientIDs"),
    ],
)
def test_doses_that_do_not_add_up_to_the_plans_are_refused(clinic, doses, message):
    with pytest.raises(Refused, match=message):
        _ = clinic.planning(doses=doses, prescribed_gy=60).planned_dose


def test_the_dose_of_the_day_is_the_planned_one_changed_as_the_engine_finds(clinic, monkeypatch):
    without = clinic.planning(doses=[])
    grid, body, _ = clinic.ct.dose_grid
    planning = clinic.planning(doses=[(Dose(1.1 * without.planned_engine_dose.values * body, grid), {})])
    water, planned = tank(), planning.fraction_dose.values
    assert (dose_of_the_day(planning, clinic.ct, Anatomy()).dose.today == planned).all()

    x, y, _ = coordinates(water.grid)
    thicker = Volume(np.where((abs(x) < 64) & (y > -72) & (y < 0), np.float32(0), water.hu), water.grid)
    scan, scans, engine = clinic.scan(planning_ct_slices(thicker, Patient())), [], planning_module.plan_dose
    monkeypatch.setattr(planning_module, "plan_dose", lambda *given: scans.append(given[1]) or engine(*given))
    again = Planning(**{name: getattr(planning, name) for name in planning.__dataclass_fields__})
    (day, change), (why, in_percent) = (day_and_change(each, scan, Anatomy()) for each in (again, without))
    assert scans == [scan.volume] * 2, "the planning CT's dose is computed once a plan"
    assert "has not come" in str(why) and not day.figures.doubts
    assert -5 < in_percent.structures[0].mean_change < -1.5
    assert change.structures[0].mean_change == pytest.approx(in_percent.structures[0].mean_change, abs=0.1)
    x, y, z = coordinates(grid)
    grown = (abs(x + 12) < 8) & (abs(z) < 8) & (y > -68) & (y < -65)
    assert planned[grown].max() == 0 and day.dose.today[grown].min() > 0.4 * planned.max()


def test_a_planned_dose_of_one_fraction_leaves_only_percentages(clinic):
    engine = clinic.planning(doses=[]).planned_engine_dose
    planning = clinic.planning(doses=[(Dose(engine.values / 10, engine.grid), {})])
    why, change = day_and_change(planning, clinic.ct, Anatomy())
    assert "0.10 times what the plan's monitor units give" in str(why) and change.structures[0].mean_change == 0


def test_a_fractions_own_rtdose_is_held_against_the_planned_one(clinic):
    one, half = (clinic.planning(doses=parts(None, share=share)).dose_files for share in (0.1, 0.5))
    with pytest.raises(Refused, match="is of all the fractions"):
        dose_of_the_day(clinic.planning(), clinic.ct, Anatomy(), one)
    assert "0.50 times" in dose_of_the_day(clinic.planning(), clinic.ct, Anatomy(), half).figures.doubts[0]


def test_several_fraction_groups_do_not_say_what_one_fraction_is(clinic):
    plan = course_plan([beam()], clinic.images[0], clinic.structures, 10)
    plan.FractionGroupSequence.append(plan.FractionGroupSequence[0])
    with pytest.raises(Refused, match="2 fraction groups"):
        read_prescription(write(plan, clinic.path()))


def test_a_name_that_differs_needs_a_physicists_approval(clinic):
    with pytest.raises(Refused, match="differ in name"):
        clinic.planning(name="Other^Spelling")
    assert clinic.day(clinic.planning(name="Other^Spelling", approved=True), 0).figures.structures


def test_metrics_are_read_as_a_clinic_writes_them(clinic):
    planning = clinic.planning()
    ptv = clinic.ct.samples_of(planning.structures[0], GRID).histogram(planning.planned_dose)
    figures = [ptv.value_of(Metric.parse(each)) for each in ("Dmean", "max", "D 25%", "D4.8cc", "V61Gy", "V61Gy[cc]")]
    assert figures[:4] == pytest.approx([60, 62, 61, 60], abs=0.1)
    assert figures[4:] == pytest.approx([25, 2.4], rel=0.04)
    for wrong in ({"metric": "D95", "at_least": 5}, {"metric": "V20Gy", "at_most": 700}, {"metric": "mean"}):
        with pytest.raises(ValidationError):
            Goal(structure="Lung", **wrong)
