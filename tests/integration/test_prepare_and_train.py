"""From CT files to a bundle that converts, through the command line."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from sctnode.cli import build_app
from sctnode.commissioning.sources.catalogue import all_files
from sctnode.commissioning.sources.ct_files import read_cts, split
from sctnode.errors import Refused

RECIPE = (
    "steps = 100\nbatch = 1\npatch_pixels = 32\npatch_slices = 16\nvalidations = 1\n[design]\nwidths = [4, 4, 4, 4]\n"
)


def sctnode(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in (0, 3), result.output
    return result.output


@pytest.fixture
def cts(tiny_fraction, tmp_path):
    folder = tmp_path / "cts"
    folder.mkdir()
    image = sitk.GetImageFromArray(tiny_fraction.planning.hu[10:30, 10:62, 22:66].astype(np.int16))
    image.SetSpacing((4, 4, 3))
    sitk.WriteImage(image, folder / "Doe.mha")
    sitk.WriteImage(sitk.DICOMOrient(image, "RAS"), folder / "Roe.nii.gz")
    return folder


def test_a_model_is_prepared_trained_and_used(cts, varian_example, tmp_path):
    pairs, bundle, recipe = tmp_path / "set", tmp_path / "bundle", tmp_path / "narrow.toml"
    recipe.write_text(RECIPE)
    prepare = ("prepare", cts, "--out", pairs, "--pairs", 1, "--validation-pairs", 1, "--credit", "Generated")
    prepare += ("--processes", 1)
    assert "1 training and 1 validation" in sctnode(*prepare)
    written = {path: path.stat().st_mtime_ns for path in pairs.rglob("*.safetensors")}
    sctnode(*prepare)
    assert written == {path: path.stat().st_mtime_ns for path in pairs.rglob("*.safetensors")}

    assert "Step 3" in sctnode("train", pairs, "--recipe", recipe, "--out", bundle, "--max-steps", 3)
    card = (bundle / "card.json").read_text()
    assert "Generated" in card
    assert "Doe" not in card
    said = sctnode(
        "convert",
        varian_example.cbct_dir,
        "--planning",
        varian_example.planning_dir,
        "--out",
        tmp_path / "sct",
        "--model",
        bundle,
    )
    assert json.loads(card)["sha256"][:12] in said

    assert "say nothing about a real linac" in sctnode(
        "evaluate", pairs, "--model", bundle, "--out", tmp_path / "report"
    )
    assert json.loads((tmp_path / "report/report.json").read_text())["data"]["simulated"]


def test_cts_are_read_along_the_patients_axes_and_kept_apart(cts):
    first, second = read_cts(all_files(cts))
    assert np.array_equal(first.hu, second.hu)
    assert first.spacing_mm == (3, 4, 4)
    assert [[ct.name for ct in part] for part in split([first, second], ["Roe"])] == [["Doe"], ["Roe"]]
    with pytest.raises(Refused, match="no CT named Poe"):
        split([first, second], ["Poe"])


def test_what_is_not_a_ct_is_refused(cts, tmp_path):
    sitk.WriteImage(sitk.Image(20, 20, 20, sitk.sitkUInt8), cts / "mask.mha")
    with pytest.raises(Refused, match=r"mask\.mha is not a CT"):
        read_cts(all_files(cts))
    (cts / "mask.mha").write_text("nothing")
    with pytest.raises(Refused, match="cannot be read"):
        read_cts(all_files(cts))
    with pytest.raises(Refused, match="at least two"):
        split([], [])
