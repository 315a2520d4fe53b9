"""From a clinic's folders to a commissioned model, through the command line. All patients are one tiny phantom."""

import csv
import json
import re
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from pydicom import dcmread
from typer.testing import CliRunner

from rt import squares
from sctmodels.errors import ModelError
from sctmodels.training.pairs import Pair, TrainingSet
from sctnode.cli import build_app
from sctnode.commissioning.cases import Case
from sctnode.commissioning.records import case_path
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import Patient, planning_ct_slices, save, structure_set, write_example
from sctnode.dicom.rois import Roi
from sctnode.dose.records import CRITERIA, Agreement, Comparison, PassRate
from sctnode.errors import Refused, SctnodeError
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import Volume

CPU = torch.device("cpu")


def sctnode(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in (0, 3), result.output
    return result.output


def prepare(source, out, *options):
    return sctnode("prepare", source, "--out", out, "--processes", 1, *options)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def add_patient(export, fraction, number):
    return write_example(export / f"Secret{number}", fraction, patient=Patient(f"Secret{number}", "Secret^Name"))


@pytest.fixture(scope="module")
def clinic(tiny_fraction, tmp_path_factory):
    """Four good patients whose plans lie apart, one with a gap, and one with two different files under one UID."""
    folder = tmp_path_factory.mktemp("clinic")
    examples = [add_patient(folder / "export", tiny_fraction, number) for number in range(6)]
    for example in examples[:4]:
        planning = list(map(dcmread, example.planning))
        structures = structure_set(planning, [Roi("PTV Secret", "PTV", squares(15, range(-9, 10, 6)))])
        save([structures, rtplan([beam(gantry=90)], planning[0], structures)], folder / "export/plans")
    examples[4].cbct[9].unlink()
    twin = dcmread(examples[5].cbct[9])
    twin.PixelData = twin.PixelData[::-1]
    twin.save_as(examples[5].cbct_dir / "Secret.dcm")
    (folder / "said.txt").write_text(prepare(folder / "export", folder / "set", "--split", 1, 1, 3))
    return folder


@pytest.fixture(scope="module")
def report(clinic):
    sctnode("train", clinic / "set", "--recipe", "fine-tune", "--out", clinic / "ours", "--max-steps", 3)
    sctnode("train", clinic / "set", "--recipe", "starter", "--out", clinic / "new<b>", "--max-steps", 1)
    agreement = Agreement(tuple(map(PassRate, CRITERIA, (97.25, 99.5))), 10, 1000, 100, 0.1, 0.3)
    comparison = Comparison("Gy", 70, 0.1, agreement, (), (), card(clinic / "ours")["sha256"])
    (clinic / "p1.json").write_text(json.dumps(asdict(comparison)))
    models = "--model", clinic / "ours", "--model", clinic / "new<b>"
    more = "--dose", clinic / "p1.json", "--dicom", clinic / "series"
    said = sctnode("evaluate", clinic / "set", *models, *more, "--out", clinic / "report")
    (clinic / "evaluated.txt").write_text(said)
    return json.loads((clinic / "report/report.json").read_text())


def height(image):
    return image.ImagePositionPatient[2]


def card(bundle):
    return json.loads((bundle / "card.json").read_text())


def test_the_key_tells_who_was_rejected_and_why(clinic):
    key = {row["patient_id"]: row for row in rows(clinic / "set-key.csv")}
    assert sorted(row["use"] for row in key.values()) == ["rejected"] * 2 + ["test"] * 2 + ["train", "validation"]
    assert "has a gap" in key["Secret4"]["reason"]
    assert f"Rejected {key['Secret4']['name']}: The CBCT has a gap" in (clinic / "said.txt").read_text()
    assert "has a gap" in (clinic / "set/contact-sheet.html").read_text()
    for use, folder in (("train", "train"), ("validation", "validation"), ("test", "cases")):
        files = {path.stem for path in (clinic / "set" / folder).glob("*.safetensors")}
        assert files == {row["name"] for row in key.values() if row["use"] == use}


def test_a_pair_serves_models_with_and_without_calibration(clinic, tiny_fraction):
    pairs = TrainingSet.open(clinic / "set")
    calibrated, raw = (Pair.read(pairs.paths("train")[0], CPU, wanted) for wanted in (True, False))
    errors = [(pair.hu - pair.target_hu)[pair.body].float().abs().mean() for pair in (calibrated, raw)]
    assert errors[0] < errors[1]
    assert not raw.conditions.any()
    assert pairs.regions() == ("head and neck",)


def test_nothing_that_is_passed_on_names_a_patient(clinic, report):
    for path in (
        clinic / "said.txt",
        *(each for name in ("set", "ours", "report") for each in (clinic / name).rglob("*")),
    ):
        content = path.read_bytes() if path.is_file() else b""
        assert not re.search(rb"Secret|2\.25\.\d{9}|19700101", path.name.encode() + content), path


def test_the_report_holds_every_figure_for_the_held_out_patients(clinic, report):
    held_out = {row["name"] for row in rows(clinic / "set-key.csv") if row["use"] == "test"}
    ours, other = report["models"]
    assert ours["sha256"] == card(clinic / "ours")["sha256"]
    assert set(ours["patients"]) == set(report["cbct"]["patients"]) == held_out
    assert ours["summary"]["mae_hu"]["mean"] < report["cbct"]["summary"]["mae_hu"]["mean"]
    assert all(ours["summary"][key]["n"] == 2 for key in ("me_hu", "psnr_db", "ssim", "path_error_mm", "me_bone_hu"))
    assert [each["dose"]["summary"]["gamma_1_1"]["mean"] for each in (ours, other)] == [97.25, None]
    assert not any("outside this set" in warning for warning in report["warnings"])
    mean = next(row for row in rows(clinic / "report/report.csv") if (row["image"], row["patient"]) == ("ours", "mean"))
    assert float(mean["mae_hu"]) == pytest.approx(ours["summary"]["mae_hu"]["mean"], abs=1e-3)
    page = (clinic / "report/report.html").read_text()
    assert all(words in page for words in ("best for", "median for", "worst for", "97.25", "ours less new&lt;b&gt;"))
    assert all(source == "data:" for source in re.findall(r'(?:src|href)="(.{5})', page))


def test_the_report_opens_with_a_verdict_that_has_the_dose_of_each_patients_own_plan(clinic, report):
    (site,), ours = report["models"][0]["sites"], report["models"][0]
    assert {each["plan"] for each in report["scans"].values()} == {"The patient's plan."}
    assert site["figures"]["gamma_percent"] == min(each["gamma_2_2_percent"] for each in ours["patients"].values())
    assert site["figures"]["gamma_percent"] > report["cbct"]["summary"]["gamma_2_2_percent"]["mean"]
    assert (ours["passed"], site["figures"]["site"], site["figures"]["patients"]) == (False, "head and neck", 2)
    page = (clinic / "report/report.html").read_text()
    assert page.index("count in no figure: 2") < page.index("do not count in the verdict: 1")
    assert page.index("ours, head and neck: FAIL") < page.index("Mean ± SD")


def test_the_report_says_how_much_of_each_inserted_change_survives(clinic, report):
    changes = report["models"][0]["changes"]
    brighter, (name, measured) = changes["brighter_tissue"], next(iter(changes["brighter_tissue"]["patients"].items()))
    assert (brighter["summary"]["percent"]["n"], changes["denser_lung"]["patients"]) == (2, {})
    assert measured["inserted_hu"] == pytest.approx(100, abs=10)
    row = next(row for row in rows(clinic / "report/report.csv") if (row["image"], row["patient"]) == ("ours", name))
    assert float(row["brighter_tissue_surviving_hu"]) == pytest.approx(measured["surviving_hu"], abs=1e-3)
    for path in (clinic / "report/report.html", clinic / "evaluated.txt"):
        assert "Inserted changes with ours" in path.read_text()


def test_what_is_scored_is_what_convert_writes(clinic, report, tmp_path):
    row = next(row for row in rows(clinic / "set-key.csv") if row["use"] == "test")
    patient = clinic / "export" / row["patient_id"]
    sctnode(
        "convert", patient / "cbct", "--planning", patient / "planning", "--out", tmp_path, "--model", clinic / "ours"
    )
    served, scored, reference = (
        sorted(map(dcmread, folder.glob("CT*.dcm")), key=height)
        for folder in (tmp_path, *(clinic / "series" / row["name"] / label for label in ("ours", "reference")))
    )
    assert np.array_equal([image.pixel_array for image in served], [image.pixel_array for image in scored])
    planned, ours, bent = (
        np.array([image.pixel_array + image.RescaleIntercept for image in images])
        for images in (sorted(map(dcmread, (patient / "planning").iterdir()), key=height), scored, reference)
    )
    beyond = Case.read(case_path(clinic / "set", row["name"])).box[0]
    seam = np.r_[: beyond.start, beyond.stop : len(ours)]
    assert np.abs(bent - ours)[seam].sum() < 0.7 * np.abs(planned - ours)[seam].sum()
    assert reference[0].SeriesDescription.startswith("NONCLINICAL reference")
    assert (reference[0].PatientID, reference[0].FrameOfReferenceUID) == (
        row["patient_id"],
        served[0].FrameOfReferenceUID,
    )


def test_a_report_on_too_few_patients_commissions_the_model_only_with_an_override(clinic, report, tmp_path):
    config = tmp_path / "sctnode.toml"
    config.write_text('data_dir = "data"\n')
    options = "--report", clinic / "report", "--by", "A Physicist", "--activate", "--config", config
    with pytest.raises(SctnodeError, match="head and neck: Held-out patients is 2, and must be at least 10"):
        sctnode("model", "commission", clinic / "ours", *options)
    said = sctnode("model", "commission", clinic / "ours", *options, "--override", "A pilot on two patients")
    assert "covers: head and neck (Patient Verification / 100 kV), by the override" in said
    assert "A Physicist" in sctnode("model", "list", "--config", config)


def test_dose_of_another_model_is_refused(clinic, report, tmp_path):
    with pytest.raises(Refused, match="not among those given"):
        sctnode("evaluate", clinic / "set", "--dose", clinic / "p1.json", "--out", tmp_path / "report")


def test_a_second_run_keeps_what_is_done_and_takes_up_what_was_put_right(clinic, tiny_fraction, tmp_path):
    for name in ("export", "set"):
        shutil.copytree(clinic / name, tmp_path / name)
    again = tmp_path / "export", tmp_path / "set", "--key", shutil.copy(clinic / "set-key.csv", tmp_path / "key.csv")
    before = {row["name"]: row["use"] for row in rows(tmp_path / "key.csv") if row["use"] != "rejected"}
    excluded = next(name for name, use in before.items() if use == "test")
    (kept,), (lost,) = ((tmp_path / "set" / name).glob("*.safetensors") for name in ("train", "validation"))
    written = kept.stat().st_mtime_ns
    lost.unlink()
    (tmp_path / "export/Secret5/cbct/Secret.dcm").unlink()

    assert "2 training, 1 validation and 1 held-out pairs; 2 rejected" in prepare(*again, "--exclude", excluded)
    after = {row["name"]: row["use"] for row in rows(tmp_path / "key.csv")}
    assert (before | {excluded: "rejected"}).items() <= after.items()
    assert (kept.stat().st_mtime_ns, lost.exists()) == (written, True)
    assert not list((tmp_path / "set").rglob(f"{excluded}.safetensors"))
    with pytest.raises(Refused, match="needs the set's key"):
        prepare(*again[:2])
    with pytest.raises(Refused, match="outside the set"):
        prepare(*again[:3], tmp_path / "set/key.csv")
    with pytest.raises(ModelError, match="other options"):
        prepare(*again, "--spacing-mm", 3, 1, 1)


def test_a_nodes_received_scans_are_paired_by_its_own_rules(clinic, tmp_path):
    config, received = tmp_path / "sctnode.toml", tmp_path / "data/received/2026-01-01"
    config.write_text('data_dir = "data"\n[[scanners]]\nmakes = "cbct"\nmodel = "Ring"\n')
    for number, path in enumerate((clinic / "export/Secret4").rglob("*.dcm")):
        received.mkdir(parents=True, exist_ok=True)
        image = dcmread(path)
        if path.parent.name == "cbct":
            image.Manufacturer, image.ManufacturerModelName = "Acme", "Ring 2"
        image.save_as(received / f"{number}.dcm")
    with pytest.raises(Refused, match="at least two patients"):
        prepare(config, tmp_path / "set")
    assert "The CBCT has a gap" in rows(tmp_path / "set-key.csv")[0]["reason"]


def test_both_years_of_synthrad_give_the_same_pair_within_the_mask_and_are_scored_as_it_does(tiny_fraction, tmp_path):
    day, grid = tiny_fraction, tiny_fraction.planning.grid
    cbct = resample(Volume(day.cbct.hu, day.cbct.grid.moved(day.cbct_to_planning)), grid).hu.round()
    mask = np.ones(grid.shape, np.uint8)
    mask[:, :25] = 0  # as a face is removed
    for patient, suffix, offset in (("2BA001", ".nii.gz", 1024), ("2HNA002", ".mha", 0)):
        (folder := tmp_path / "Task2/HN" / patient).mkdir(parents=True)
        for name, array in (("cbct", cbct + offset), ("ct", day.planning.hu), ("mask", mask)):
            image = sitk.GetImageFromArray(array)
            image.SetSpacing(grid.spacing_mm[::-1])
            sitk.WriteImage(image, folder / f"{name}{suffix}")
    assert "1 training, 1 validation and 0 held-out" in prepare(tmp_path / "Task2", tmp_path / "set")
    pairs = TrainingSet.open(tmp_path / "set")
    first, second = (Pair.read(pairs.paths(split)[0], CPU) for split in ("train", "validation"))
    assert (first.hu - second.hu).float().abs().mean() < 1
    assert (first.target_hu[:, :8] > -500).any()
    assert not first.region[:, :8].any()
    with pytest.raises(Refused, match="no held-out patients"):
        sctnode("evaluate", tmp_path / "set", "--out", tmp_path / "report")

    shutil.copytree(folder, folder.with_name("2HNA003"))
    prepare(tmp_path / "Task2", tmp_path / "set")
    images = "--images", tmp_path / "images", "--image-format", "mha"
    assert "leaderboard" in sctnode("evaluate", tmp_path / "set", "--out", tmp_path / "report", *images)
    saved, given = sitk.ReadImage(tmp_path / "images/p003/starter.mha"), sitk.ReadImage(folder / "ct.mha")
    assert (saved.GetOrigin(), saved.GetSpacing()) == (given.GetOrigin(), given.GetSpacing())
    report = json.loads((tmp_path / "report/report.json").read_text())
    error_hu = np.abs(sitk.GetArrayFromImage(saved) - day.planning.hu)[mask > 0].mean()
    assert report["models"][0]["patients"]["p003"]["synthrad_mae_hu"] == pytest.approx(error_hu, abs=1e-3)
    assert report["scans"]["p003"]["protocol"] is None
    assert report["scans"]["p003"]["plan"].startswith("The standard plan")


def test_an_export_of_cts_alone_is_simulated_from(tiny_fraction, tmp_path, monkeypatch):
    for name in "AB":
        save(planning_ct_slices(tiny_fraction.planning, Patient(name)), tmp_path / "export")
    used = {}
    monkeypatch.setattr(
        "sctnode.commissioning.preparing.simulate_pairs", lambda _, use, cts, *__: used.update({use: cts}) or ()
    )
    assert "So CBCTs are simulated" in prepare(tmp_path / "export", tmp_path / "set", "--validate-on", "B")
    (training,), (validation,) = used["train"], used["validation"]
    assert (training.name, validation.name, training.spacing_mm) == ("A", "B", pytest.approx((6, 4, 4)))
    assert training.hu.size < tiny_fraction.planning.hu.size
    assert training.hu.max() == tiny_fraction.planning.hu.max()
