from functools import partial

import numpy as np
import pytest
from pydicom.uid import ExplicitVRLittleEndian, RTIonPlanStorage

from rt import write
from sctnode.config.beams import BeamModel
from sctnode.demo.example_plans import beam, openings, rtplan
from sctnode.dicom.attributes import item
from sctnode.dose.beam_frame import Direction
from sctnode.dose.fluence import fluences as fluences_of
from sctnode.dose.plans import read_plan
from sctnode.errors import Refused

MODEL = BeamModel(energy_mv=6, tpr_20_10=0.67, leaf_gap_mm=0, head_scatter=0)
fluences = partial(fluences_of, model=MODEL)


@pytest.fixture
def read(tmp_path):
    return lambda plan: read_plan(write(plan, tmp_path / "plan.dcm")).beams


def at(fluence, x, z):
    return fluence[len(fluence) // 2 + z, len(fluence) // 2 + x]


def changed(dataset, **attributes):
    dataset.update(item(**attributes))
    return dataset


def ending(**attributes):
    field = beam()
    changed(field.ControlPointSequence[1], **attributes)
    return field


def varian_mode(name):
    field, mode = beam(), item()
    for each in (field, mode):
        each.add_new(0x32850010, "LO", "Varian Medical Systems VISION 3285")
    mode.add_new(0x32851001, "CS", "NON_STANDARD")
    mode.add_new(0x32851002, "SH", name)
    field.add_new(0x32851000, "SQ", [mode])
    return field


@pytest.mark.parametrize(
    ("plan", "name"),
    [
        (changed(rtplan([beam()]), SOPClassUID=RTIonPlanStorage), "protons"),
        (changed(rtplan([]), ApplicationSetupSequence=[item(ApplicationSetupNumber=1)]), "brachytherapy"),
        (rtplan([changed(beam(), RadiationType="PROTON")]), "Beam 1 is of protons"),
        (rtplan([beam(), changed(beam(), RadiationType="ELECTRON")]), "Beam 2 is of electrons"),
        (rtplan([changed(beam(), NumberOfWedges=1)]), "a wedge"),
        (rtplan([changed(beam(), NumberOfBlocks=1)]), "a block"),
        (rtplan([changed(beam(), NumberOfBoli=1)]), "a bolus"),
        (rtplan([changed(beam(), ApplicatorSequence=[item(ApplicatorID="7mm")])]), "cone"),
        (rtplan([changed(beam(), PrimaryDosimeterUnit="MINUTE")]), "tomotherapy"),
        (rtplan([ending(PatientSupportAngle=20)]), "turns the couch while it is on"),
        (rtplan([ending(IsocenterPosition=[0, 0, 30])]), "moves the couch"),
        (rtplan([ending(TableTopLongitudinalPosition=30)]), "moves the couch while"),
        (rtplan([varian_mode("SRS")]), "fluence mode 'SRS'"),
        (changed(rtplan([beam()]), RTPlanGeometry="TREATMENT_DEVICE", FrameOfReferenceUID=None), "not placed"),
        (rtplan([ending(TableTopPitchAngle=2)]), "couch pitch"),
        (rtplan([beam()], position="HFDL"), "HFDL"),
        (rtplan([changed(beam(), NumberOfControlPoints=50)]), "lacks control points"),
        (rtplan([changed(beam(), TreatmentDeliveryType="SETUP")]), "no treatment beam"),
        (rtplan([beam(x=(-25, 25, 30))]), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_modelled_is_refused_by_name(read, plan, name):
    with pytest.raises(Refused, match=name):
        read(plan)


@pytest.mark.parametrize(
    ("gantry", "couch", "position", "towards_the_source"),
    [
        (0, 0, "HFS", (0, -1, 0)),
        (90, 0, "HFS", (1, 0, 0)),
        (270, 90, "HFS", (0, 0, 1)),  # a vertex field
        (90, 0, "FFS", (-1, 0, 0)),
        (0, 0, "HFP", (0, 1, 0)),
        (90, 0, "FFP", (1, 0, 0)),
        (270, 90, "FFP", (0, 0, -1)),
    ],
)
def test_the_source_is_where_iec_61217_puts_it(gantry, couch, position, towards_the_source):
    matrix = Direction((0, 0, 0), gantry, couch, position).beam_to_patient
    assert matrix[:3, :3] @ [0, -1, 0] == pytest.approx(towards_the_source, abs=1e-9)


def test_both_pairs_of_jaws_count_and_the_collimator_turns_x_towards_the_gantry(read):
    ((_, straight),), ((_, turned),) = (
        fluences(read(rtplan([beam(x=(10, 40), y=(-5, 15), collimator=angle)]))) for angle in (0, 90)
    )
    assert (straight.sum(), turned.sum()) == pytest.approx((100 * 30 * 20,) * 2)
    assert (at(straight, 30, 10), at(straight, 5, 10), at(straight, 30, -10)) == (100, 0, 0)
    assert (at(turned, -10, 30), at(turned, 10, 30), at(turned, -10, -30)) == (100, 0, 0)


def test_leaves_that_slide_between_control_points_make_a_ramp(read):
    field = ending(BeamLimitingDevicePositionSequence=openings(MLCX=(-20, 0, 20, 0)))
    field.BeamLimitingDeviceSequence.append(item(RTBeamLimitingDeviceType="MLCX", LeafPositionBoundaries=[-10, 0, 20]))
    field.ControlPointSequence[0].BeamLimitingDevicePositionSequence += openings(MLCX=(-20, 0, -20, 0))
    ((_, fluence),) = fluences(read(rtplan([field])))
    assert [at(fluence, x, -5) for x in (-10, 0, 10)] == pytest.approx([75, 50, 25], abs=4)
    ((_, gapped),) = fluences(read(rtplan([field])), model=MODEL.model_copy(update={"leaf_gap_mm": 2}))
    assert at(gapped, 0, 5) == pytest.approx(100) and at(fluence, 0, 5) < 2
    assert at(fluence, -10, 5) == pytest.approx(100 * MODEL.leaf_transmission)


@pytest.mark.parametrize(("direction", "end", "sectors"), [("CW", 20, 10), ("CC", 20, 80), ("CW", 340, 90)])
def test_an_arc_runs_the_way_that_it_says_through_zero(read, direction, end, sectors):
    arc = ending(GantryAngle=end)
    changed(arc.ControlPointSequence[0], GantryAngle=340, GantryRotationDirection=direction)
    found = [fluence.sum() for _, fluence in fluences(read(rtplan([arc])))]
    assert found == pytest.approx([100 * 50 * 50 / sectors] * sectors, rel=1e-4)


@pytest.mark.parametrize(
    ("archive", "name", "energies", "monitor_units", "directions"),
    [
        ("breast-imrt", "rtplan.dcm", [10, 6, 6, 10], 7 * 367, 4),
        ("vmat-plans", "eclipse-vmat.dcm", [10, 10], 25 * 578.853, 90),
        ("vmat-plans", "monaco-vmat.dcm", [6, 6], 2 * 316.021, 32),
    ],
)
def test_real_plans_are_read(unpacked, archive, name, energies, monitor_units, directions):
    beams = read_plan(unpacked(f"rt/{archive}") / name).beams
    assert [each.energy_mv for each in beams] == energies
    assert sum(each.monitor_units[-1] for each in beams) == pytest.approx(monitor_units, rel=1e-5)
    peaks = np.array([fluence.max() for _, fluence in fluences(beams)])
    assert len(peaks) == directions and (peaks > 0).all() and peaks.sum() <= monitor_units * 1.001


def test_a_setup_field_typed_as_treatment_is_left_out_but_a_beam_that_gives_dose_is_not(tmp_path):
    plan = rtplan([beam(), beam()])
    setup = plan.FractionGroupSequence[0].ReferencedBeamSequence[1]
    del setup.BeamMeterset
    found = read_plan(write(plan, tmp_path / "plan.dcm"))
    assert [each.number for each in found.beams] == [1] and "Beam 2 has no monitor units" in found.notes[0]
    setup.BeamDose = 1
    with pytest.raises(Refused, match="Beam 2 has no monitor units"):
        read_plan(write(plan, tmp_path / "plan.dcm"))


def test_pinnacles_geometry_and_a_missing_source_distance_are_read(tmp_path):
    plan = changed(rtplan([beam()]), RTPlanGeometry="TREATMENT_DEVICE", FrameOfReferenceUID="1.2.3")
    del plan.BeamSequence[0].SourceAxisDistance
    found = read_plan(write(plan, tmp_path / "plan.dcm"))
    assert found.beams[0].source_axis_mm == 1000 and "1000 mm is taken" in found.notes[0]


@pytest.mark.parametrize("status", [{"ApprovalStatus": "REJECTED"}, {"PlanIntent": "VERIFICATION"}])
def test_a_plan_that_is_not_treated_says_so(tmp_path, status):
    (note,) = read_plan(write(changed(rtplan([beam()]), **status), tmp_path / "plan.dcm")).notes
    assert "not one that is treated" in note


def test_fff_is_found_in_varians_private_sequence_in_either_encoding(read, tmp_path):
    plan = rtplan([varian_mode("FFF"), beam()])
    assert [each.unflattened for each in read(plan)] == [True, False]
    plan.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    plan.save_as(tmp_path / "explicit.dcm")
    assert read_plan(tmp_path / "explicit.dcm").beams[0].unflattened


@pytest.mark.parametrize(("direction", "end"), [("CC", 200), ("CW", -160), ("NONE", -160)])
def test_the_collimator_turns_the_way_that_it_says(read, direction, end):
    field = ending(BeamLimitingDeviceAngle=200)
    field.ControlPointSequence[0].BeamLimitingDeviceRotationDirection = direction
    assert read(rtplan([field]))[0].collimator_degrees.tolist() == [0, end]


def test_two_stacks_of_leaves_of_one_type_both_count(read):
    field = beam()
    for boundaries, leaves in (([-20, 20], (-20, 10)), ([-20, 0, 20], (-10, -10, 20, 20))):
        field.BeamLimitingDeviceSequence.append(
            item(RTBeamLimitingDeviceType="MLCX", LeafPositionBoundaries=boundaries)
        )
        field.ControlPointSequence[0].BeamLimitingDevicePositionSequence += openings(MLCX=leaves)
    ((_, fluence),) = fluences(read(rtplan([field])))
    assert [at(fluence, x, 5) for x in (-15, 0, 15)] == pytest.approx([0, 100, 0], abs=2)
    field.ControlPointSequence[1].BeamLimitingDevicePositionSequence = openings(MLCX=(0, 5))
    with pytest.raises(Refused, match="2 collimators of the type MLCX"):
        read(rtplan([field]))
