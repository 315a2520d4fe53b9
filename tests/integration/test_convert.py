"""From files to files, through the Python function."""

import copy

import numpy as np
import pytest
from pydicom import dcmread, uid
from scipy import ndimage

import scans
from sctnode.conversion import convert
from sctnode.demo.examples import online_match, structure_set
from sctnode.dicom.exports import CtSeries, open_instances
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.rois import Roi
from sctnode.errors import IncompleteSeries, Refused


class Study:
    """The Varian example in memory, for a test to change and then convert."""

    def __init__(self, example, model, folder):
        self.cbct, self.planning = (list(map(dcmread, paths)) for paths in (example.cbct, example.planning))
        self.companions = [dcmread(example.reg)]
        self.model, self.folder, self.out = model, folder, folder / "out"

    def convert(self):
        cbct = scans.store(self.cbct + self.companions, self.folder / "cbct")
        return convert(cbct, scans.store(self.planning, self.folder / "planning"), self.out, self.model)


@pytest.fixture
def study(varian_example, starter_model, tmp_path):
    return Study(varian_example, starter_model, tmp_path)


@pytest.fixture(scope="module")
def clean(varian_example, starter_model, tmp_path_factory):
    files = [*varian_example.cbct, varian_example.reg]
    return convert(files, varian_example.planning, tmp_path_factory.mktemp("out"), starter_model, version=2)


def volume_of(conversion):
    return read_planning_ct(CtSeries("output", tuple(open_instances(conversion.files, "output"))))


def difference_hu(conversion, reference):
    """The mean difference in the reference's body."""
    expected = volume_of(reference)
    return np.abs(scans.values_at(volume_of(conversion), expected.grid) - expected.hu)[expected.hu > -500].mean()


def problem(conversion, check):
    (finding,) = (finding for finding in conversion.findings if finding.check == check)
    assert finding.problem is None or finding.problem in conversion.hold_reasons
    return finding.problem or ""


def test_a_clean_case_is_written_and_not_held(clean, starter_model, varian_example):
    assert (clean.alignment, clean.hold_reasons, clean.model_hash) == ("reg", (), starter_model.sha256)
    assert len(clean.files) == len(varian_example.planning)
    assert set(clean.timings_s) == {"read", "align", "synthesise", "write"}
    first = dcmread(clean.files[0])
    assert first.SeriesInstanceUID == clean.series_uid
    assert first.SeriesDescription.startswith("NONCLINICAL")
    assert " v2 " in first.SeriesDescription
    assert scans.dciodvfy_errors(clean.files[0]) == []


def test_it_shows_today_in_the_field_of_view_and_the_planning_ct_beyond(study, tiny_fraction):
    grid, planning = tiny_fraction.planning.grid, tiny_fraction.planning.hu.copy()
    depth_mm = ndimage.distance_transform_edt(np.abs(tiny_fraction.today.hu) < 150, grid.spacing_mm)
    depth_mm[:12] = depth_mm[-12:] = 0
    cavity = depth_mm > depth_mm.max() - 10  # there at planning, and filled since
    planning[cavity] = -1000
    for dataset, hu in zip(study.planning, planning, strict=True):
        scans.set_pixels(dataset, (hu + 1024).astype("<u2"))
    hu = scans.values_at(volume_of(study.convert()), grid)
    assert abs(hu[cavity].mean()) < 150
    np.testing.assert_array_equal(hu[[0, -1]], planning[[0, -1]])


@pytest.mark.parametrize("position", ["HFP", "FFS", "HFDL", "FFDL"])
def test_the_patient_position_does_not_change_the_result(position, study, clean):
    scans.reposition(study.cbct + study.planning, position)
    result = study.convert()
    assert result.hold_reasons == ()
    assert dcmread(result.files[0]).ImageOrientationPatient == list(scans.ORIENTATIONS[position])
    assert difference_hu(result, clean) < 5


def test_enhanced_ct_gives_the_same_result(study, tiny_fraction, clean):
    study.cbct, study.planning = [scans.as_enhanced(study.cbct)], [scans.as_enhanced(study.planning)]
    study.companions = [online_match(study.cbct, study.planning, tiny_fraction.cbct_to_planning)]
    result = study.convert()
    assert result.hold_reasons == ()
    assert difference_hu(result, clean) == 0


def test_blank_end_slices_are_not_taken_for_air(study, clean):
    padding = study.cbct[0].pixel_array[0, 0]
    for dataset in study.cbct[:4] + study.cbct[-4:]:
        scans.set_pixels(dataset, np.full_like(dataset.pixel_array, padding))
    result = study.convert()
    assert result.hold_reasons == ()
    assert (volume_of(result).hu[volume_of(clean).hu > -100] < -700).mean() < 0.001


def test_without_a_reg_we_register(elekta_example, starter_model, clean, tmp_path):
    result = convert(elekta_example.cbct_dir, str(elekta_example.planning_dir), tmp_path, starter_model)
    assert (result.alignment, result.hold_reasons) == ("own registration", ())
    assert difference_hu(result, clean) < 40


def test_a_shared_frame_is_the_alignment_when_there_is_no_reg(study, tiny_fraction, clean):
    rotation, shift = tiny_fraction.cbct_to_planning[:3, :3], tiny_fraction.cbct_to_planning[:3, 3]
    for dataset in study.cbct:
        dataset.FrameOfReferenceUID = study.planning[0].FrameOfReferenceUID
        dataset.ImagePositionPatient = list((rotation @ dataset.ImagePositionPatient + shift).round(4))
        dataset.ImageOrientationPatient = list(rotation.T[:2].ravel().round(8))
    study.companions = [structure_set(study.cbct)]
    result = study.convert()
    assert (result.alignment, result.hold_reasons) == ("shared frame", ())
    assert difference_hu(result, clean) < 5


def test_a_reg_comes_before_a_shared_frame(study, tiny_fraction, clean):
    scans.set_all(study.cbct, FrameOfReferenceUID=study.planning[0].FrameOfReferenceUID)
    study.companions = [online_match(study.cbct, study.planning, tiny_fraction.cbct_to_planning)]
    result = study.convert()
    assert result.alignment == "reg"
    assert difference_hu(result, clean) < 1


def test_of_two_regs_that_disagree_the_newest_is_used_and_the_job_held(study, tiny_fraction, clean):
    shifted = tiny_fraction.cbct_to_planning + 12 * np.eye(4, k=3)
    study.companions.append(online_match(study.cbct, study.planning, shifted))
    study.companions[-1].ContentDate = "20200101"
    result = study.convert()
    assert "12.0 mm apart" in problem(result, "alignment")
    assert difference_hu(result, clean) < 1


def test_of_two_regs_with_the_same_times_that_disagree_none_is_used(study, tiny_fraction):
    study.companions.append(online_match(study.cbct, study.planning, tiny_fraction.cbct_to_planning + np.eye(4, k=3)))
    result = study.convert()
    assert (result.alignment, "which is the newest" in problem(result, "alignment")) == ("own registration", True)


@pytest.mark.parametrize(("label", "source"), [("OFFLINEREVIEW_1", "offline REG"), ("FUSION", "other REG")])
def test_a_reg_that_is_not_the_online_match_is_called_what_it_is(study, clean, label, source):
    study.companions[0].ContentLabel = label
    result = study.convert()
    assert (result.alignment, result.hold_reasons) == (source, ())
    assert dcmread(result.files[0]).SeriesDescription.endswith(source)
    assert dcmread(clean.files[0]).SeriesDescription.endswith("treatment REG")


def test_our_series_under_new_uids_is_a_reference_only_with_the_real_ct_for_the_grey_scale(study, tiny_fraction, clean):
    ours, real = list(map(dcmread, clean.files)), study.planning
    for series in (ours, study.cbct):
        scans.set_all(series, SeriesInstanceUID=uid.generate_uid())
        for image in series:
            image.SOPInstanceUID = uid.generate_uid()
            image.pop("ContributingEquipmentSequence", None)
    scans.set_all(ours, RescaleIntercept=ours[0].RescaleIntercept + 60)
    study.companions, study.planning = [online_match(study.cbct, ours, tiny_fraction.cbct_to_planning)], ours
    with pytest.raises(Refused, match="itself a synthetic CT"):
        study.convert()
    study.planning = real
    result = study.convert()  # the folder now has both
    assert result.alignment == "reg"
    first, second = volume_of(clean).hu, volume_of(result).hu
    middle = len(first) // 2
    soft = (np.abs(first[middle]) < 150) & ndimage.binary_opening(first[middle] > -500, np.ones((5, 5)))  # no couch
    assert abs(np.median((second - first)[middle][soft])) < 10, "its error was carried on"
    assert np.median(second[0] - first[0]) == 60, "beyond the field of view, it is the synthetic CT"
    assert real[0].SeriesInstanceUID in dcmread(result.files[0]).DerivationDescription


def test_regs_that_agree_or_concern_other_scans_change_nothing(study, tiny_fraction):
    other = scans.slices_of(scans.noise_volume((3, 4, 4)))
    study.companions.append(online_match(study.cbct, study.planning, tiny_fraction.cbct_to_planning))
    study.companions.append(online_match(other, study.planning, np.diag([2, 2, 2, 1])))
    assert study.convert().hold_reasons == ()


def test_a_reg_onto_another_planning_ct_holds_the_job(study):
    study.companions = [online_match(study.cbct, scans.slices_of(scans.noise_volume((3, 4, 4))), np.eye(4))]
    result = study.convert()
    assert result.alignment == "own registration"
    assert "not on this planning CT" in problem(result, "alignment")


def test_a_reg_for_other_images_in_the_same_frame_holds_the_job(study):
    scans.set_all(study.cbct, SeriesInstanceUID=uid.generate_uid())
    for dataset in study.cbct:
        dataset.SOPInstanceUID = uid.generate_uid()
    assert "other images" in problem(study.convert(), "alignment")


@pytest.mark.parametrize(
    ("attributes", "field"),
    [({"PatientName": "Other^Person"}, "name"), ({"PatientPosition": "FFS"}, "patient position")],
)
def test_a_conflict_under_one_id_is_converted_and_held(attributes, field, study):
    scans.set_all(study.cbct, **attributes)
    result = study.convert()
    assert f"{field} (one in the CBCT; another in the planning CT" in problem(result, "identity")
    assert "Other" not in problem(result, "identity")
    assert dcmread(result.files[0]).PatientName == study.planning[0].PatientName


def test_a_planning_ct_shorter_than_its_structure_set_is_converted_and_held(study, tiny_fraction):
    structures = structure_set(study.planning)
    del study.planning[-2:]
    study.companions = [online_match(study.cbct, study.planning, tiny_fraction.cbct_to_planning), structures]
    result = study.convert()
    assert "2 of the" in problem(result, "completeness")
    assert len(result.files) == len(study.planning)


def test_the_planning_ct_of_an_earlier_plan_is_held_and_so_is_a_damaged_structure_set(study):
    replanned = structure_set(scans.slices_of(scans.noise_volume((3, 4, 4))))
    damaged = structure_set(study.planning, [Roi("PTV", "PTV", [np.full((3, 3), np.nan)])])
    study.companions += [replanned, scans.plan_on(replanned, study.cbct), damaged]
    result = study.convert()
    assert "another planning CT" in problem(result, "plan")
    assert "damaged" in problem(result, "structure set")


def scale_the_reg(study):
    study.companions = [online_match(study.cbct, study.planning, np.diag([1.2, 1.2, 1.2, 1]))]


def make_the_reg_deformable(study):
    (reg,) = study.companions
    reg.SOPClassUID = uid.DeformableSpatialRegistrationStorage
    reg.DeformableRegistrationSequence = copy.deepcopy(reg.RegistrationSequence)
    del reg.RegistrationSequence


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (lambda study: study.cbct.pop(9), IncompleteSeries, "CBCT has a gap"),
        (lambda study: study.cbct.pop(), IncompleteSeries, "CBCT is incomplete"),
        (lambda study: study.planning.pop(9), IncompleteSeries, "planning CT has a gap"),
        (lambda study: scans.set_all(study.planning, PatientID="OTHER"), Refused, "different PatientIDs"),
        (lambda study: scans.set_all(study.cbct[7:8], PatientID="OTHER"), Refused, "different PatientIDs"),
        (lambda study: scans.set_all(study.companions, PatientID="OTHER"), Refused, "different PatientIDs.*REG"),
        (lambda study: scans.set_all(study.cbct + study.planning, PatientID=""), Refused, "empty"),
        (lambda study: scans.set_all(study.planning, FrameOfReferenceUID=""), Refused, "frame of reference"),
        (lambda study: study.companions[0].pop("RegistrationSequence"), Refused, "cut short"),
        (scale_the_reg, Refused, "not rigid"),
        (make_the_reg_deformable, Refused, "not rigid"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(damage, error, cause, study):
    damage(study)
    with pytest.raises(error, match=cause) as refusal:
        study.convert()
    assert "phantom" not in str(refusal.value).lower()
    assert sorted(path.name for path in study.folder.iterdir()) == ["cbct", "planning"]
