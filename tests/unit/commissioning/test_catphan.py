"""Finding and measuring a Catphan, and `sctnode qa`."""

import json

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

import catphans
import scans
from sctnode.cli import build_app
from sctnode.commissioning.catphan.locating import locate
from sctnode.commissioning.catphan.measuring import distances_mm, inserts_hu, uniformity
from sctnode.demo.examples import Patient, planning_ct_slices, save
from sctnode.dicom.reading import read_cbct
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid, Volume


@pytest.mark.parametrize(
    ("model", "roll", "facing", "offset_mm", "pitch"),
    [
        ("503", 3.5, 1, (12, -9, 41), 0),
        ("503", 178, -1, (0, 5, -38), 0),
        ("504", -31, -1, (-14, 11, -6), 1.5),
        ("604", 92, 1, (3.3, 0.7, 13), 0),
        ("604", -0.8, -1, (-8, -15, -9), 0),
    ],
)
def test_any_model_is_found_in_any_pose_and_grey_scale(model, roll, facing, offset_mm, pitch):
    volume = catphans.scan(model, roll, facing, offset_mm, pitch)
    volume.hu[:, round(80 + (offset_mm[1] + 100) / 1.6) :][:, :8] = -200  # it lies on a couch
    found = locate(Volume(0.6 * volume.hu + 700, volume.grid))
    assert (found.phantom.model, found.facing) == (model, facing)
    assert found.roll_degrees == pytest.approx(roll, abs=0.15)
    np.testing.assert_allclose(found.phantom_to_patient[:2, 3], offset_mm[:2], atol=0.2)
    assert found.phantom_to_patient[2, 3] == pytest.approx(offset_mm[2], abs=1.5)
    nominal = {insert.name: 0.6 * insert.nominal_hu + 700 for insert in found.phantom.inserts}
    assert inserts_hu(found) == pytest.approx(nominal, abs=5)
    assert list(distances_mm(found).values()) == pytest.approx([50] * 4, abs=0.25)
    means, noise = uniformity(found)
    assert (list(means.values()), noise) == (pytest.approx([715] * 5, abs=1), pytest.approx(4.8, abs=0.5))


def test_a_distortion_and_a_shading_are_measured():
    volume = catphans.scan(stretch=1.03)
    volume.hu[:] += np.linspace(-80, 80, 160, dtype=np.float32)
    found = locate(volume)
    assert distances_mm(found) == pytest.approx({"Top": 51.5, "Right": 50, "Bottom": 51.5, "Left": 50}, abs=0.25)
    assert uniformity(found)[0] == pytest.approx(
        {"Centre": 25, "Top": 25, "Right": 58, "Bottom": 25, "Left": -8}, abs=2
    )


def without(volume, slices):
    volume.hu[slices] = volume.hu[0]
    return volume


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda patient: patient.cbct, "too coarse"),
        (lambda patient: Volume(patient.planning.hu, Grid.axial(patient.planning.grid.shape, (3, 2, 2))), "round body"),
        (lambda _: Volume(np.zeros((9, 64, 64), np.float32), Grid.axial((9, 64, 64), (1, 1, 1))), "round body"),
        (lambda _: without(catphans.scan(), slice(15, 28)), "no slice shows the circle of inserts"),
        (lambda _: without(catphans.scan(), slice(27, 33)), "no line pairs"),
        (lambda _: catphans.scan(offset_mm=(0, 0, -80)), "both ends of the inserts"),
    ],
)
def test_what_cannot_be_analysed_is_refused_with_the_cause(make, cause, tiny_fraction):
    with pytest.raises(Refused, match=cause):
        locate(make(tiny_fraction))


def test_the_command_keeps_a_baseline_and_catches_what_the_conversion_hides(tmp_path):
    def qa(name, volume, *options):
        save(catphans.slices_of(volume), tmp_path / name)
        arguments = ["qa", tmp_path / name, "--history", tmp_path / "history", *options]
        return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)

    save(planning_ct_slices(catphans.scan(roll=20, facing=-1, slices=22), Patient()), tmp_path / "ct")
    first = qa("first", catphans.denser(catphans.scan(), 1.01), "--planning", tmp_path / "ct", "--set-baseline")
    assert (first.exit_code, "PASSED. Compared with nominal values" in first.stdout) == (0, True)

    short = catphans.denser(catphans.scan(offset_mm=(4, 0, 0), slices=22), 1.2)
    later = qa("later", short, "--json", "--sheet", tmp_path / "sheet.html")
    report = json.loads(later.stdout)
    assert (later.exit_code, report["verdict"]) == (3, "failed")
    readings = {(each["group"], each["name"]): (each["against"], each["passed"]) for each in report["readings"]}
    assert readings["Inserts, raw", "Teflon"] == ("baseline", False)
    assert readings["Inserts, synthetic", "Delrin"] == ("drawn CT", True)
    assert readings["Geometry", "Top"] == ("baseline", True)
    assert readings["Uniformity", "Centre"] == ("baseline", None)
    sheet = (tmp_path / "sheet.html").read_text()
    assert ("Catphan QA: failed" in sheet, sheet.count("data:image/"), "Signature" in sheet) == (True, 2, True)


# By pylinac 3.49, as tests/benchmarks/catphan.py runs it.
@pytest.mark.parametrize(
    ("folder", "model", "peer_hu", "peer_mm"),
    [
        ("obi-catphan/head", "504", (-995, -191.5, -100, -42, 114, 336, 990), (49.87, 49.93, 49.87, 49.95)),
        ("obi-catphan/pelvis", "504", (-997, -183, -87, -37, 128, 343, 999), (49.68, 49.52, 49.62, 49.69)),
        ("truebeam-catphan/", "604", (-1000, -187, -94, -37, 119, 358, 963, 250, 731), (49.91, 50.03, 49.9, 50.01)),
    ],
)
def test_real_scans_agree_with_the_peer_whichever_way_they_lie(folder, model, peer_hu, peer_mm, unpacked):
    archive, _, series = folder.partition("/")
    volume = read_cbct(scans.open_series(unpacked(f"linac/{archive}") / series))
    turned = Volume(np.ascontiguousarray(np.rot90(volume.hu[::-1, :, ::-1], axes=(1, 2))), volume.grid)
    for scan, facing in ((volume, 1), (turned, -1)):
        found = locate(scan)
        assert (found.phantom.model, found.facing) == (model, facing)
        assert list(inserts_hu(found).values()) == pytest.approx(peer_hu, abs=5)
        assert list(distances_mm(found).values()) == pytest.approx(peer_mm, abs=0.2)


def test_a_stack_of_an_elektas_real_slices_is_a_503(unpacked):
    paths = sorted(unpacked("linac/objects").glob("elekta-*"))
    inserts, gauge, uniform = (pydicom.pixels.apply_rescale(ds.pixel_array, ds) for ds in map(pydicom.dcmread, paths))
    hu = np.stack([inserts if abs(z) < 13 else gauge if z == -32 else uniform for z in range(-120, 24, 4)])
    found = locate(Volume(hu.astype(np.float32), Grid.axial(hu.shape, (4, 0.5, 0.5))))
    assert (found.phantom.model, found.facing) == ("503", 1)
    assert list(distances_mm(found).values()) == pytest.approx([50] * 4, abs=0.2)
