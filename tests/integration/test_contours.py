"""The companions `contours` and `deformation`, read as the standard says."""

from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from pydicom import dcmread
from scipy.ndimage import map_coordinates
from typer.testing import CliRunner

import scans
from drawn import GRID, X, Y, Z, plain_head, scanned
from sctnode.cli import build_app
from sctnode.conversion import contour_checks, convert
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, structure_set
from sctnode.dicom.attributes import item
from sctnode.dicom.profiles import Profile
from sctnode.dicom.rois import Roi, contour_item
from sctnode.dicom.structures import read_structures
from sctnode.imaging.body import filled
from sctnode.imaging.review import open_review
from sctnode.imaging.structure_rules import StructureRule
from sctnode.imaging.volume import Volume
from shapes import ball_polygons, heights_of, points_of

BOTH = {"tps": Profile(companions=frozenset({"contours", "deformation"}))}
SHIFT_MM, MIDDLE = np.array([3.0, -2.0, 0.0]), (0, 0, 10)
SEED = np.array([[1.0, 2.0, 10.0]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A feet-first head that lies SHIFT_MM from where the online match says."""
    folder, hu, heights = tmp_path_factory.mktemp("contours"), plain_head(), heights_of(GRID)
    axes = zip((Z, Y, X), SHIFT_MM[::-1], GRID.spacing_mm, strict=True)
    today = map_coordinates(hu, [(at - mm - at.min()) / step for at, mm, step in axes], order=1, mode="nearest")
    patient = Patient()
    ct, cbct = planning_ct_slices(Volume(hu, GRID), patient), cbct_slices(scanned(today), patient)
    scans.reposition(ct, "FFS")
    scans.set_all(cbct, PatientPosition="FFS")
    tilt = np.array([[1, 0, 0], [0, 0.96, 0.28], [0, -0.28, 0.96]])
    drawn = [
        Roi("Skin", "EXTERNAL", Roi.around(filled(torch.from_numpy(hu > -500)).numpy(), GRID, 200)),
        Roi("GTV", "GTV", ball_polygons(15, MIDDLE, heights), (1, 2, 3)),
        Roi("PTV", "PTV", ball_polygons(20, MIDDLE, heights)),
        Roi(
            "From MR", "ORGAN", [each @ tilt + MIDDLE for each in ball_polygons(12, (0, 0, 0), np.arange(-20, 20, 1.5))]
        ),
        Roi("Scratch", "ORGAN", ball_polygons(9, MIDDLE, heights)),
        *(Roi(name, kind, []) for name, kind in (("Empty", "ORGAN"), ("Iso", "ISOCENTER"), ("Seed", "MARKER"))),
        Roi("On the PET", "GTV", ball_polygons(9, MIDDLE, heights)),
    ]
    structures = structure_set(ct, drawn)
    structures.ApprovalStatus, structures.StructureSetROISequence[-1].ReferencedFrameOfReferenceUID = (
        "APPROVED",
        "1.2.3",
    )
    for drawing in structures.ROIContourSequence[6:8]:
        drawing.ContourSequence = [contour_item("POINT", SEED, None)]
    code = item(CodeValue="228791009", CodingSchemeDesignator="SCT", CodeMeaning="Gross tumor volume")
    structures.RTROIObservationsSequence[1].RTROIIdentificationCodeSequence = [code]
    scans.store([*cbct, online_match(cbct, ct, np.eye(4))], folder / "cbct")
    scans.store([*ct, structures], folder / "planning")
    return folder


def converted(folder, out, model, **options):
    result = convert(folder / "cbct", folder / "planning", out, model, profiles=BOTH, **options)
    paths = {each.name: each.path for each in result.outputs["tps"].companion_files}
    found = read_structures(paths["contours"])
    return SimpleNamespace(
        result=result,
        paths=paths,
        dataset=found.dataset,
        structures={each.name: each for each in found.structures},
        reports={each.name: each for each in result.contours.structures},
        reg=dcmread(paths["deformation"]),
    )


@pytest.fixture(scope="module")
def case(folder, starter_model):
    rules = StructureRule("omit", name="scr*"), StructureRule("deform", "MARKER")
    return converted(folder, folder / "out", starter_model, structure_rules=rules, review=folder / "review")


def test_both_objects_are_valid_and_known_as_ours(case):
    for path in case.paths.values():
        assert scans.dciodvfy_errors(path) == []
        assert scans.read_header(path).own_output


def test_names_types_colours_and_codes_are_kept_and_nothing_is_approved(case):
    assert list(case.structures) == ["Skin", "GTV", "PTV", "From MR", "Empty", "Iso", "Seed"]
    assert (case.structures["GTV"].kind, case.structures["GTV"].colour) == ("GTV", (1, 2, 3))
    assert case.dataset.RTROIObservationsSequence[1].RTROIIdentificationCodeSequence[0].CodeValue == "228791009"
    assert (case.dataset.ApprovalStatus, case.dataset.StructureSetLabel[:4]) == ("UNAPPROVED", "Auto")
    assert [roi.ROIGenerationAlgorithm for roi in case.dataset.StructureSetROISequence[1:3]] == ["AUTOMATIC", ""]
    assert "Scratch is left out. A rule says so. On the PET is left out." in case.dataset.StructureSetDescription


def test_organs_follow_the_anatomy_and_the_ptv_and_the_isocentre_stay(case):
    for name in ("GTV", "From MR"):
        np.testing.assert_allclose(case.structures[name].centre_mm, SHIFT_MM + MIDDLE, atol=0.8)
        np.testing.assert_allclose(case.reports[name].shift_mm, SHIFT_MM, atol=0.8)
        assert case.reports[name].today_cc == pytest.approx(case.structures[name].volume_cc, rel=0.01)
    planned = np.concatenate(ball_polygons(20, MIDDLE, heights_of(GRID)))
    np.testing.assert_allclose(points_of(case.structures["PTV"]), planned, atol=0.001)
    iso, seed = (drawing.ContourSequence[0].ContourData for drawing in case.dataset.ROIContourSequence[-2:])
    np.testing.assert_allclose([iso, seed], [SEED[0], SEED[0] + SHIFT_MM], atol=0.8)
    assert iso == SEED[0].tolist()


def test_every_contour_names_the_slice_that_it_lies_on(case):
    heights = {image.SOPInstanceUID: image.ImagePositionPatient[2] for image in map(dcmread, case.result.files)}
    for contour in (each for drawing in case.dataset.ROIContourSequence[:4] for each in drawing.ContourSequence):
        assert set(contour.ContourData[2::3]) == {heights[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]}
        assert contour.NumberOfContourPoints * 3 == len(contour.ContourData)


def test_the_body_holds_todays_tissue(case, folder):
    review = open_review(folder / "review")
    body, planned = (each.mask(review.grid) for each in (case.structures["Skin"], review.structures[0]))
    tissue = review.field_of_view & (review.synthetic > -300)
    assert (~body[tissue]).mean() < (~planned[tissue]).mean() / 3
    assert body.sum() == pytest.approx(planned.sum(), rel=0.05)


def test_the_deformation_leads_from_the_planning_ct_to_the_synthetic_ct(case):
    planning, source = case.reg.DeformableRegistrationSequence
    ours = {dcmread(path).SOPInstanceUID for path in case.result.files}
    assert {each.ReferencedSOPInstanceUID for each in source.ReferencedImageSequence} == ours
    assert len(planning.ReferencedImageSequence) == len(ours) and "DeformableRegistrationGridSequence" not in planning
    (grid,) = source.DeformableRegistrationGridSequence
    assert grid.ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    field = sitk.GetImageFromArray(
        np.frombuffer(grid.VectorGridData, "<f4").reshape(*grid.GridDimensions[::-1], 3).astype(float), True
    )
    field.SetOrigin(list(map(float, grid.ImagePositionPatient)))
    field.SetSpacing(list(grid.GridResolution))
    seed = case.dataset.ROIContourSequence[-1].ContourSequence[0].ContourData
    np.testing.assert_allclose(sitk.DisplacementFieldTransform(field).TransformPoint(SEED[0]), seed, atol=0.01)


def test_the_review_has_both_contours_and_the_deformation(case, folder):
    review = open_review(folder / "review")
    assert [each.structure.name for each in review.todays] == ["Skin", "GTV", "From MR"]
    gtv = review.todays[1].structure
    np.testing.assert_allclose(points_of(gtv), points_of(case.structures["GTV"]), atol=0.001)
    x, y, z = np.rint(np.linalg.inv(review.grid.index_to_patient) @ [*gtv.centre_mm, 1]).astype(int)[:3]
    np.testing.assert_allclose([each[y, x] / 10 for each in review.shift_on_slice(0, z)], SHIFT_MM[::-1], atol=0.8)


def test_a_doubtful_deformation_is_marked_everywhere_and_leaves_the_image_alone(
    case, folder, starter_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(contour_checks, "_LEAST_MATCH_OVERALL", 1.01)
    doubted = converted(folder, tmp_path, starter_model)
    assert doubted.result.hold_reasons == case.result.hold_reasons
    for ours, theirs in zip(doubted.result.files, case.result.files, strict=True):
        assert dcmread(ours).PixelData == dcmread(theirs).PixelData
    assert doubted.result.contours.doubtful_names == ("GTV", "From MR", "Scratch")
    assert list(doubted.structures)[:4] == ["Skin", "GTV", "DOUBTFUL GTV", "PTV"]
    assert doubted.dataset.StructureSetROISequence[1].ROIDescription.startswith("DOUBTFUL: The deformed planning CT")
    assert "DOUBTFUL: GTV, From MR, Scratch." in doubted.dataset.StructureSetDescription
    assert (doubted.dataset.StructureSetLabel[:5], doubted.reg.ContentLabel) == ("CHECK", "SCT_DOUBTFUL")
    assert case.reg.ContentLabel == "SCT_DEFORMATION"
    assert scans.dciodvfy_errors(doubted.paths["contours"]) == []


def test_the_command_takes_rules_and_adds_a_body_where_none_was_planned(varian_example, tmp_path):
    ct = list(map(dcmread, varian_example.planning))
    ball = ball_polygons(20, (0, 0, 0), sorted(float(image.ImagePositionPatient[2]) for image in ct))
    planning = scans.store(
        [*ct, structure_set(ct, [Roi("PTV", "PTV", ball), Roi("Eye", "ORGAN", ball)])], tmp_path / "ct"
    )
    command = [
        "convert",
        varian_example.cbct_dir,
        "--planning",
        planning,
        "--out",
        tmp_path / "out",
        "--companion",
        "contours",
    ]

    def run(*rules):
        return CliRunner().invoke(build_app(), [*map(str, command), *(f"--structure={rule}" for rule in rules)])

    assert "deform, rigid, omit" in str(run("PTV=move").exception)
    said = run("type:PTV=deform", "e*=omit").output
    assert "Deformed by software. Volume" in said.partition("Today's contours")[2].partition("Eye: Left out.")[0]
    found = read_structures(next((tmp_path / "out").glob("RTSTRUCT.*")))
    assert (found.structures[0].name, found.body.name) == ("PTV", "Body_today")
