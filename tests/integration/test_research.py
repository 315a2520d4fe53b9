"""NIfTI and MetaImage through `convert` and `convert_image`, and whole cohorts."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from typer.testing import CliRunner

import scans
from sctmodels.design import Preprocessing
from sctnode.cli import build_app
from sctnode.cohorts import running
from sctnode.conversion.images import convert_image
from sctnode.demo.examples import Patient, write_example
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.errors import Refused
from sctnode.image_files import NOTE, image_of, read_image, volume_of, write_image
from sctnode.imaging.volume import Volume


def sctnode(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def pair(elekta_example):
    """The CBCT and the planning CT of files without a REG."""
    cbct = read_cbct(scans.open_series(elekta_example.cbct_dir))
    return image_of(cbct), image_of(read_planning_ct(scans.open_series(elekta_example.planning_dir)))


@pytest.fixture(scope="module")
def aligned(tiny_fraction):
    cbct = Volume(tiny_fraction.cbct.hu, tiny_fraction.cbct.grid.moved(tiny_fraction.cbct_to_planning))
    return image_of(cbct), image_of(tiny_fraction.planning)


@pytest.fixture
def uncalibrated(starter_model, monkeypatch):
    model = replace(starter_model, card=replace(starter_model.card, preprocessing=Preprocessing(calibrate=False)))
    monkeypatch.setattr("sctmodels.inference.load_model", lambda *_: model)
    return model


def test_files_of_any_layout_give_the_dicom_result(pair, elekta_example, tmp_path):
    planning = sitk.DICOMOrient(pair[1], "LAI")
    write_image(tmp_path / "cbct.mha", sitk.DICOMOrient(pair[0], "SRA"))
    write_image(tmp_path / "ct.nii.gz", planning)
    dicom = elekta_example.cbct_dir, "--planning", elekta_example.planning_dir, "--out", tmp_path / "dicom.mha"
    files = tmp_path / "cbct.mha", "--planning", tmp_path / "ct.nii.gz", "--out", tmp_path / "sct.nii.gz"
    by_dicom, by_files = (json.loads(sctnode("convert", *paths, "--json").stdout) for paths in (dicom, files))
    assert (by_files["alignment"], by_files["field_of_view_only"]) == ("own registration", False)
    np.testing.assert_allclose(by_files["cbct_to_planning"], by_dicom["cbct_to_planning"], atol=1e-3)
    expected, found = (read_image(tmp_path / name, name) for name in ("dicom.mha", "sct.nii.gz"))
    assert np.abs(found.hu - expected.hu).max() <= 1
    assert np.abs(found.hu - volume_of(pair[1], "").hu).max() > 500
    written = sitk.ReadImage(tmp_path / "sct.nii.gz")
    assert written.IsSameImageGeometryAs(planning, 1e-4)
    assert written.GetMetaData(NOTE).startswith("NONCLINICAL")


def test_a_cbct_that_was_resampled_onto_the_ct_is_held_for_an_offset_and_not_moved(aligned, starter_model):
    resampled = sitk.Resample(*aligned, sitk.TranslationTransform(3, (14, 0, 0)), sitk.sitkLinear, -1000)
    result = convert_image(resampled[:, :, 2:], aligned[1], starter_model)
    assert result.alignment == "shared frame"
    assert "offset of the bones" in [each.check for each in result.findings if each.problem]


def changed(image, **geometry):
    image = sitk.Image(image)
    for name, value in geometry.items():
        getattr(image, f"Set{name}")(value)
    return image


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda cbct, ct: (sitk.GetImageFromArray(sitk.GetArrayFromImage(cbct)), ct), "CBCT has no usable geometry"),
        (lambda cbct, ct: (cbct, changed(ct, Direction=(1, 0, 0, 0, 1, 0.3, 0, 0, 0.95))), "planning CT is sheared"),
        (lambda cbct, ct: (changed(cbct, Spacing=(0.004, 0.004, 0.4)), ct), "spacing outside"),
        (lambda cbct, ct: (sitk.JoinSeries([cbct, cbct]), ct), "4 dimensions"),
        (lambda cbct, ct: (sitk.Compose(cbct, cbct), ct), "vectors"),
        (lambda cbct, ct: (cbct / 3000, ct), "normalised"),
        (lambda cbct, ct: (cbct, ct + 1024), "not in HU"),
        (lambda cbct, ct: (ct, ct), "same image"),
        (lambda cbct, ct: (cbct, None), "calibrated against a planning CT, and none was given"),
    ],
)
def test_images_that_cannot_be_converted_name_the_cause(spoil, cause, pair, starter_model):
    with pytest.raises(Refused, match=cause):
        convert_image(*spoil(*pair), starter_model)


@pytest.mark.parametrize(
    ("planning", "out", "options", "cause"),
    [
        (".", "sct.mha", [], "both as DICOM"),
        ("ct.mha", "sct", [], "DICOM is written only"),
        ("ct.mha", "sct.mha", ["--companion", "contours"], "need DICOM output"),
        ("ct.mha", "sct.mha", [], "no such file"),
    ],
)
def test_paths_that_do_not_go_together(planning, out, options, cause, tmp_path):
    with pytest.raises(Refused, match=cause):
        sctnode("convert", tmp_path / "cbct.mha", "--planning", tmp_path / planning, "--out", tmp_path / out, *options)
    assert not list(tmp_path.iterdir())


def test_without_a_planning_ct_the_result_is_the_field_of_view_and_says_so(aligned, uncalibrated, tmp_path):
    write_image(tmp_path / "cbct.mha", aligned[0])
    said = sctnode("convert", tmp_path / "cbct.mha", "--out", tmp_path / "sct.mha")
    written = sitk.ReadImage(tmp_path / "sct.mha")
    assert "field of view only" in said.stdout
    assert "field of view only" in written.GetMetaData(NOTE)
    assert written.IsSameImageGeometryAs(aligned[0])
    raw, hu = sitk.GetArrayFromImage(aligned[0]), sitk.GetArrayFromImage(written)
    assert (hu[:, 0, 0] == -1000).all()
    assert (hu[raw > -200] > -700).mean() > 0.99
    assert 5 < np.abs(hu - raw)[raw > -200].mean() < 200
    assert "off water" in convert_image(aligned[0] * 2 + 1000, None, uncalibrated).hold_reasons[0]


def table(out):
    with (out / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_synthrad_cohort_lists_everyone_goes_on_and_resumes(aligned, tmp_path, monkeypatch):
    source, out = tmp_path / "Task2", tmp_path / "Task2" / "out"
    for name, image in zip(("cbct.nii.gz", "ct.nii.gz"), aligned, strict=True):
        write_image(tmp_path / "kept elsewhere" / name, image)
    for folder in ("brain/damaged", "brain/no ct", "brain/no cbct", "pelvis/=1+1"):
        shutil.copytree(tmp_path / "kept elsewhere", source / folder)
    (source / "brain/=1+1").symlink_to(tmp_path / "kept elsewhere")
    (source / "brain/empty").mkdir()
    (source / "brain/damaged/ct.nii.gz").write_bytes(b"?")
    (source / "brain/no ct/ct.nii.gz").unlink()
    (source / "brain/no cbct/cbct.nii.gz").unlink()
    tried, convert = [], running.convert_paths

    def dying_at_first(cbct, *rest):
        tried.append(cbct.parent.relative_to(source).as_posix())
        if len(tried) == 1 and tried[0] == "brain/=1+1":
            raise KeyboardInterrupt
        return convert(cbct, *rest)

    monkeypatch.setattr(running, "convert_paths", dying_at_first)
    sctnode("cohort", source, "--out", out)
    assert [row["status"] for row in table(out)].count("pending") == 4
    assert sctnode("cohort", source, "--out", out).exit_code == 4
    assert tried[0] == tried[-1] == "brain/=1+1"
    rows = {row["case"]: row for row in table(out)}
    assert {name: row["status"] for name, row in rows.items()} == {
        **dict.fromkeys(["brain/=1+1", "pelvis/=1+1"], "passed"),
        **dict.fromkeys(["brain/damaged", "brain/no ct", "brain/no cbct", "brain/empty"], "refused"),
    }
    good = rows["pelvis/=1+1"]
    assert (good["patient"], good["alignment"]) == ("'=1+1", "shared frame")
    assert float(good["level of soft tissue (HU)"]) < 40
    assert read_image(out / good["output"], "It").hu.shape == aligned[1].GetSize()[::-1]

    tried.clear()
    shutil.copy(source / "pelvis/=1+1/ct.nii.gz", source / "pelvis/=1+1/cbct.nii.gz")
    again = {row["case"]: row for row in json.loads(sctnode("cohort", source, "--out", out, "--json").stdout)}
    assert tried == ["brain/damaged", "brain/no ct"]
    assert [again[f"{site}/=1+1"]["status"] for site in ("brain", "pelvis")] == ["passed", "outdated"]
    with pytest.raises(Refused, match="another --alignment"):
        sctnode("cohort", source, "--out", out, "--alignment", "given")
    with pytest.raises(Refused, match="something else"):
        sctnode("cohort", source, "--out", source / "pelvis")


def test_a_dicom_cohort_has_a_row_for_every_cbct_and_every_patient_without_one(tiny_fraction, tmp_path):
    source, out = tmp_path / "export", tmp_path / "out"
    ids = "../=A", "NO-CBCT", "NO-CT", "SHORT"
    whole, no_cbct, no_ct, short = (
        write_example(source / str(number), tiny_fraction, patient=Patient(name)) for number, name in enumerate(ids)
    )
    (whole.cbct_dir / "lost.dcm").write_bytes(b"")
    shutil.rmtree(no_cbct.cbct_dir)
    shutil.rmtree(no_ct.planning_dir)
    for path in short.cbct[4:]:
        path.unlink()
    assert sctnode("cohort", source, "--out", out).exit_code == 4
    rows = table(out)
    assert [(row["patient"], row["status"]) for row in rows] == [
        (ids[0], "held"),
        *((name, "refused") for name in (*ids[1:], "")),
    ]
    for row, cause in zip(
        rows, ("is damaged", "no CBCT", "no planning CT", "Export it again", "lost.dcm"), strict=True
    ):
        assert cause in row["reason"]
    assert [dcmread(path).PatientID for path in (out / rows[0]["output"]).iterdir()] == [ids[0]] * len(whole.planning)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "out"]
