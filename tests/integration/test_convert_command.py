"""`sctnode convert`: its exit codes and what it says."""

import re
import shutil
import sys

import pytest
from pydicom import dcmread

import scans
from sctmodels.density import GENERIC_CURVE
from sctnode.cli import main


@pytest.fixture
def run(varian_example, tmp_path, monkeypatch, capsys):
    def run(cbct, *options):
        arguments = ["convert", cbct, "--planning", varian_example.planning_dir, "--out", tmp_path / "out", *options]
        monkeypatch.setattr(sys, "argv", ["sctnode", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr(), list(tmp_path.glob("out/*"))

    return run


def test_exit_0_when_written(run, varian_example):
    code, said, files = run(varian_example.cbct_dir, "--device", "cpu")
    assert (code, said.err, len(files)) == (0, "", len(varian_example.planning))
    assert "NONCLINICAL" in said.out


def test_a_destinations_options_and_further_companions(run, varian_example, tmp_path):
    config = tmp_path / "node.toml"
    destination = 'name = "tps"\nae_title = "TPS"\nhost = "127.0.0.1"\nport = 1\ndescription = "Adapted"'
    config.write_text(f'data_dir = "{tmp_path / "data"}"\n[[destinations]]\n{destination}\n')
    code, said, files = run(varian_example.cbct_dir, "--config", config, "--destination", "tps", "--companion", "sr")
    assert (code, len(files)) == (0, len(varian_example.planning) + 1)
    assert {dcmread(path).SeriesDescription for path in files} == {"NONCLINICAL Adapted"}
    assert "change in body volume" in said.out


def test_exit_3_when_written_but_held(run, varian_example, tmp_path):
    objects = [dcmread(path) for path in varian_example.cbct_dir.iterdir()]
    scans.set_all(objects, PatientBirthDate="19991231")
    code, said, files = run(scans.store(objects, tmp_path / "cbct"))
    assert (code, len(files)) == (3, len(varian_example.planning))
    assert "birth date" in said.err


def test_exit_2_when_refused(run, tmp_path):
    code, said, files = run(tmp_path)
    assert (code, files) == (2, [])
    assert "No CT images" in said.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "no-such-bundle"], "bundle"),
        (["--device", "x"], "cuda"),
        (["--companion", "dose"], "rtstruct, contours, deformation, reg, sr"),
        (["--destination", "tps"], "--config"),
    ],
)
def test_exit_2_for_options_that_cannot_be_used(options, cause, run, varian_example):
    code, said, files = run(varian_example.cbct_dir, *options)
    assert (code, files) == (2, [])
    assert cause in said.err


def test_a_second_run_leaves_the_first_result_alone(run, varian_example):
    _, _, first = run(varian_example.cbct_dir)
    code, said, files = run(varian_example.cbct_dir)
    assert (code, files) == (2, first)
    assert "not empty" in said.err


def test_changes_in_path_length_follow_the_sites_density_curve(run, varian_example, tmp_path):
    def largest_change_mm(*options):
        _, said, _ = run(varian_example.cbct_dir, *options)
        shutil.rmtree(tmp_path / "out")
        return float(re.search(r"largest change in path length: (\S+) mm", said.out)[1])

    doubled = [[hu, 2 * density] for hu, density in GENERIC_CURVE]
    (config := tmp_path / "node.toml").write_text(f'data_dir = "{tmp_path / "data"}"\ndose.density_curve = {doubled}')
    generic = largest_change_mm()
    assert abs(generic) > 0.5
    assert largest_change_mm("--config", config) == pytest.approx(2 * generic, abs=0.2)
