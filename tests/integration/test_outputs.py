"""What one conversion writes for several destinations: series, companions and review images."""

from dataclasses import dataclass, replace
from typing import get_args

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from pydicom import dcmread
from scipy.ndimage import binary_dilation, binary_opening, distance_transform_edt

import scans
from sctnode.conversion import Conversion, convert
from sctnode.conversion.review import review_of
from sctnode.conversion.synthesis import synthesise
from sctnode.demo.examples import Patient, cbct_slices, planning_ct_slices, structure_set
from sctnode.demo.trial import RODS_HU, write_trial
from sctnode.dicom.attributes import item
from sctnode.dicom.exports import CtSeries, open_instances
from sctnode.dicom.headers import Scan
from sctnode.dicom.profiles import Companion, Equipment, Profile
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.reg import read_transform
from sctnode.dicom.rois import Roi, contour_item
from sctnode.dicom.structures import read_structures
from sctnode.imaging.body import filled
from sctnode.imaging.resampling import resample
from sctnode.imaging.review import open_review
from sctnode.imaging.volume import Volume

EVERYTHING = frozenset({"rtstruct", "reg", "sr"})
OLD_SYSTEM = Profile(Equipment(model_name="sCT curve", kvp=140), (-1000, 1500), "Adapted {date}", frozenset({"sr"}))
PROFILES = {"plain": Profile(), "full": Profile(companions=EVERYTHING), "old": OLD_SYSTEM}


@dataclass
class Case:
    result: Conversion
    planning: Volume
    masks: dict
    cbct: list
    folder: object
    steps: list

    def companion(self, modality):
        (path,) = (path for path in self.result.outputs["full"].companions if path.name.startswith(f"{modality}."))
        return path

    def value(self, check):
        (finding,) = (finding for finding in self.result.findings if finding.check == check)
        assert (finding.problem, finding.limit) == (None, None)
        return finding.value


def volume_of(output):
    return read_planning_ct(CtSeries("output", tuple(open_instances(output.slices, "output"))))


@pytest.fixture(scope="module")
def case(tiny_fraction, starter_model, tmp_path_factory):
    """A feet-first patient with a Latin-1 name, who was one pixel (4 mm) thicker all round at planning."""

    folder, grid, today = tmp_path_factory.mktemp("outputs"), tiny_fraction.today.grid, tiny_fraction.today.hu
    slim = binary_opening(filled(torch.from_numpy(today > -500)).numpy(), np.ones((1, 5, 5)))
    body = binary_dilation(slim, np.ones((1, 3, 3)))
    planning = Volume(np.where(body & ~slim, 0, today).astype(np.float32), grid)
    masks = {name: np.zeros(grid.shape, bool) for name in ("PTV_in", "PTV_half")} | {"BODY": body}
    masks["PTV_in"][24:28, 34:40, 40:48] = masks["PTV_half"][:12, 36:42, 40:48] = True
    patient = Patient(name="Müller^Zoë")
    ct, cbct = planning_ct_slices(planning, patient), cbct_slices(tiny_fraction.cbct, patient, "elekta")
    scans.reposition(ct, "FFS")
    scans.set_all(cbct, PatientPosition="FFS", StudyInstanceUID="1.2.3.4")
    drawn = [Roi(name, "EXTERNAL" if name == "BODY" else "PTV", Roi.around(m, grid)) for name, m in masks.items()]
    structures = structure_set(ct, [*drawn, Roi("Łącze ősi", "ISOCENTER", [])])
    structures.ROIContourSequence[-1].ContourSequence = [contour_item("POINT", np.array([[1.0, 2.0, 4.0]]), None)]
    structures.RTROIObservationsSequence[0].ROIPhysicalPropertiesSequence = [
        item(ROIPhysicalProperty="REL_ELEC_DENSITY", ROIPhysicalPropertyValue="1.1")
    ]
    structures.ApprovalStatus = "APPROVED"
    for dataset in ct:
        dataset.decode()
        dataset.SpecificCharacterSet, dataset.PatientName = "ISO_IR 100", patient.name
    steps = []
    result = convert(
        scans.store(cbct, folder / "cbct"),
        scans.store([*ct, structures], folder / "planning"),
        folder / "out",
        starter_model,
        version=2,
        profiles=PROFILES,
        review=folder / "out/review",
        on_step=steps.append,
    )
    return Case(result, planning, masks, cbct, folder, steps)


def test_weight_loss_is_reported_and_not_held(case):
    assert case.result.hold_reasons == ()
    assert case.steps == list(case.result.timings_s)
    assert -22 < case.value("change in body volume") < -8
    assert -5 < case.value("PTV_in: mean change in path length") < -2
    assert case.value("PTV_in: largest change in path length") < case.value("PTV_in: mean change in path length")


def test_each_targets_share_in_the_stitched_part_is_reported(case):
    review = open_review(case.folder / "out/review")
    (half,) = (each for each in review.structures if each.name == "PTV_half")
    outside = 100 * (~review.field_of_view[half.mask(review.grid)]).mean()
    assert 20 < outside < 80
    assert case.value("PTV_half: share in the stitched part") == pytest.approx(outside, abs=3)
    assert case.value("PTV_in: share in the stitched part") < 0.5


def test_destinations_share_a_series_only_if_their_images_are_the_same(case):
    plain, full, old = case.result.outputs.values()
    assert (plain.files, plain.series_uid) == (full.slices, full.series_uid)
    assert old.series_uid != plain.series_uid
    assert (len(full.companions), len(old.companions)) == (3, 1)
    assert {*full.files, *old.files} == set((case.folder / "out").glob("*.dcm"))
    assert len({dcmread(path).SOPInstanceUID for path in full.files + old.files}) == len(full.files + old.files)


def test_a_profile_sets_equipment_range_and_description(case):
    plain, old = (case.result.outputs[name] for name in ("plain", "old"))
    first = dcmread(old.slices[0])
    assert (first.Manufacturer, first.ManufacturerModelName, first.KVP) == ("Example", "sCT curve", 140)
    assert first.SeriesDescription.startswith("NONCLINICAL Adapted 20")
    assert first.SeriesDescription.endswith(" v2")
    assert volume_of(plain).hu.max() > 1500
    np.testing.assert_array_equal(volume_of(old).hu, volume_of(plain).hu.clip(-1000, 1500))


def test_every_object_is_valid_ours_and_the_same_patients(case):
    full = case.result.outputs["full"]
    for path in (full.slices[0], *full.companions):
        assert scans.dciodvfy_errors(path) == []
        assert scans.read_header(path).own_output
        dataset = dcmread(path)
        assert dataset.get_item("PatientName").value == "Müller^Zoë".encode("latin-1")
        assert (dataset.SpecificCharacterSet, dataset.PatientID) == ("ISO_IR 100", "PHANTOM-001")
        assert dataset.SeriesDescription.startswith("NONCLINICAL")


def test_the_structure_set_is_the_planned_one_unapproved_on_the_new_slices(case):
    dataset, found = dcmread(case.companion("RTSTRUCT")), read_structures(case.companion("RTSTRUCT"))
    names = ["PTV_in", "PTV_half", "BODY_plan", "_acze osi", "Body_today", "CBCT_FOV"]
    assert ([each.name for each in found.structures], dataset.ApprovalStatus) == (names, "UNAPPROVED")
    assert [each.name for each in found.structures if each.kind == "EXTERNAL"] == ["Body_today"]
    np.testing.assert_array_equal(found.structures[0].mask(case.planning.grid), case.masks["PTV_in"])
    assert dataset.RTROIObservationsSequence[0].ROIPhysicalPropertiesSequence[0].ROIPhysicalPropertyValue == 1.1
    assert dataset.ROIContourSequence[3].ContourSequence[0].ContourData == [1, 2, 4]
    heights = {image.SOPInstanceUID: image.ImagePositionPatient[2] for image in map(dcmread, case.result.files)}
    assert scans.read_header(case.companion("RTSTRUCT")).listings[0].instance_uids == set(heights)
    for contour in (each for index in (0, 2, 4, 5) for each in dataset.ROIContourSequence[index].ContourSequence):
        assert heights[contour.ContourImageSequence[0].ReferencedSOPInstanceUID] == contour.ContourData[2]


def test_the_body_is_todays_where_the_image_has_changed_and_the_planners_elsewhere(case):
    grid = case.planning.grid
    body, seen = (each.mask(grid) for each in read_structures(case.companion("RTSTRUCT")).structures[-2:])
    hu, planned = scans.values_at(volume_of(case.result.outputs["full"]), grid), case.masks["BODY"]
    lost = planned & ~body & seen
    assert 0.08 < lost.sum() / (planned & seen).sum() < 0.22
    assert (hu[lost] > -300).mean() < 0.02
    unchanged = (np.abs(hu - case.planning.hu) < 1).all((1, 2))
    assert unchanged[0] and not (body != planned)[0].any()
    bent_away = planned & ~seen & (hu < -700) & (case.planning.hu > -300)
    assert body[bent_away].mean() < 0.2
    beyond = distance_transform_edt(~seen, grid.spacing_mm) > 50
    assert (hu != case.planning.hu)[beyond].mean() < 0.01 < (hu != case.planning.hu)[seen].mean()


def test_plastimatch_draws_the_structures_where_we_do(case, tmp_path):
    files = *case.result.outputs["full"].slices, case.companion("RTSTRUCT")
    folder = scans.store(map(dcmread, files), tmp_path / "in")
    done = scans.run_tool("plastimatch", "convert", "--input", folder, "--output-prefix", tmp_path / "masks")
    assert done.returncode == 0
    image = sitk.DICOMOrient(sitk.ReadImage(tmp_path / "masks/PTV_in.mha"), "LPS")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image) > 0, case.masks["PTV_in"])


def test_our_reg_links_the_cbct_to_the_new_series(case, tiny_fraction):
    ct = [scans.read_header(path) for path in case.result.files]
    match = read_transform(scans.read_header(case.companion("REG")), Scan.of(scans.headers_of(case.cbct)), Scan.of(ct))
    np.testing.assert_allclose(match[:3, 3], tiny_fraction.cbct_to_planning[:3, 3], atol=1.5)
    assert sorted(len(each.instance_uids) for each in scans.read_header(case.companion("REG")).listings) == sorted(
        [len(ct), len(case.cbct)]
    )


def test_our_own_reg_is_never_taken_for_the_treatments(case, starter_model, tmp_path):
    again = convert([case.folder / "cbct", case.companion("REG")], case.folder / "planning", tmp_path, starter_model)
    assert again.alignment == "own registration"


def test_there_is_no_reg_of_ours_where_the_treatment_had_one(varian_example, starter_model, tmp_path):
    profiles = {"tps": Profile(companions=frozenset({"reg", "rtstruct"}))}
    result = convert(varian_example.cbct_dir, varian_example.planning_dir, tmp_path, starter_model, profiles=profiles)
    (path,) = result.outputs["tps"].companions
    assert [each.name for each in read_structures(path).structures] == ["Body_today", "CBCT_FOV"]


def test_the_report_holds_every_finding(case):
    report = highdicom.sr.srread(case.companion("SR"))
    groups = [each.ContentSequence for each in report.ContentSequence if each.ValueType == "CONTAINER"]
    entries = [{entry.name.meaning: entry.value for entry in group} for group in groups]
    assert [entry["Name"] for entry in entries] == [finding.check for finding in case.result.findings]
    for entry, finding in zip(entries, case.result.findings, strict=True):
        assert entry.get("Value") == pytest.approx(finding.value, abs=1e-3)
        assert entry.get("Lower limit" if finding.at_least else "Upper limit") == finding.limit


def test_the_review_images_are_upright_and_on_one_grid(case):
    review = open_review(case.folder / "out/review")
    assert (np.diag(review.grid.index_to_patient) > 0).all()
    box, grid = review.planning_box, review.grid.cropped(review.planning_box)
    np.testing.assert_array_equal(review.planning[box], scans.values_at(case.planning, grid))
    written = scans.values_at(volume_of(case.result.outputs["plain"]), grid)
    np.testing.assert_allclose(review.synthetic[box], written, atol=1)
    soft, air = (review.field_of_view & (abs(review.synthetic - hu) < 60) for hu in (0, -1000))
    assert np.median(review.cbct[soft]) == pytest.approx(review.cbct_water, abs=80)
    assert np.median(review.cbct[air]) == pytest.approx(review.cbct_air, abs=80)
    assert review.disagreement[soft].mean() > 0 == review.disagreement[[0, -1]].max()


def test_the_review_shows_the_cbct_beyond_the_end_of_the_planning_ct(tiny_fraction, starter_model):
    day, short = (
        tiny_fraction,
        np.s_[0:30, 0 : tiny_fraction.planning.hu.shape[1], 0 : tiny_fraction.planning.hu.shape[2]],
    )
    planning = Volume(day.planning.hu[short], day.planning.grid.cropped(short))
    synthesis = synthesise(day.cbct, planning, day.cbct_to_planning, starter_model)
    review = review_of(synthesis, day.aligned_cbct, ())
    beyond = np.s_[review.planning_box[0].stop :]
    cbct, seen, synthetic = (
        np.stack([*each])[beyond] for each in (review.cbct, review.field_of_view, review.synthetic)
    )
    expected = resample(day.aligned_cbct, review.grid).hu[beyond]
    assert len(seen) > 3 and (synthetic == -1000).all()
    assert np.corrcoef(cbct[seen > 0], expected[seen > 0])[0, 1] > 0.98


def test_the_trial_series_has_its_rods_and_companions(tmp_path):
    output = write_trial(tmp_path, replace(OLD_SYSTEM, companions=frozenset(get_args(Companion))))
    assert set(np.unique(volume_of(output).hu)) == {0, *np.clip(RODS_HU, -1000, 1500)}
    assert [scans.dciodvfy_errors(path) for path in output.files[-6:]] == [[]] * 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"description": "{patient}"}, "may use only"),
        ({"description": "x" * 45 + "{date}"}, "characters"),
        ({"description": "Tägliches CT"}, "ASCII"),
        ({"hu_range": (0, 3071)}, "hu_range"),
        ({"companions": frozenset({"dose"})}, "companions"),
    ],
)
def test_a_profile_that_cannot_be_written_cannot_be_made(options, cause):
    with pytest.raises(ValueError, match=cause):
        Profile(**options)
