"""A network trained elsewhere, from its ONNX file to a conversion."""

import os
import warnings

import onnx
import pytest
import SimpleITK as sitk
import torch
import typer
from torch import nn
from typer.testing import CliRunner

from sctmodels.bundle import Card, bundle_files, write_bundle
from sctmodels.design import Design, Preprocessing
from sctmodels.errors import ModelError
from sctmodels.inference import load_model
from sctnode.cli.model_import import import_model
from sctnode.conversion import convert
from sctnode.errors import Refused

STATED = {"--pixel-mm": [4], "--clip-hu": [-1000, 3000], "--hu-per-unit": [2000], "--zero-hu": [1000]}
STATED["--covers"] = ["head and neck"]


class Foreign(nn.Module):
    """Near the identity, but it minds scaling, orientation and cropping, and takes only multiples of 4."""

    def __init__(self, seed=0, channels=1):
        super().__init__()
        torch.manual_seed(seed)
        self.body = nn.Sequential(
            nn.Conv2d(channels, 4, 4, 4), nn.InstanceNorm2d(4), nn.Tanh(), nn.ConvTranspose2d(4, 1, 4, 4)
        ).eval()

    def forward(self, slices):
        middle = slices.shape[1] // 2
        return slices[:, middle : middle + 1] + 0.05 * self.body(slices) * (slices[:, :1] + 1)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, slices):
        return self.function(slices)


def export(network, path, shape=(1, 1, 32, 32), free=(0, 2, 3)):
    with warnings.catch_warnings(action="ignore"):  # the newer exporter needs one more library
        axes = {"x": {axis: f"size{axis}" for axis in free}}
        torch.onnx.export(network, (torch.zeros(shape),), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return path


def run_import(files, out, *more, **changed):
    stated = STATED | {f"--{key.replace('_', '-')}": value for key, value in changed.items()}
    arguments = [*files, "--out", out, *(word for key, values in stated.items() for word in (key, *values)), *more]
    app = typer.Typer()
    app.command()(import_model)
    planes = [] if "--plane" in more else ["--plane", "axial"]
    result = CliRunner().invoke(app, [*map(str, arguments), *planes], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def network_file(tmp_path_factory):
    return export(Foreign(), tmp_path_factory.mktemp("onnx") / "clinic.onnx")


@pytest.fixture(scope="module")
def scan_hu(tiny_fraction):
    return torch.from_numpy(tiny_fraction.today.hu[12:32, 8:64, 16:72].copy())


@torch.no_grad()
def own_pipeline(network, hu, axis=0):
    slices = (hu.clamp(-1000, 3000).movedim(axis, 0)[:, None] - 1000) / 2000
    return (network(slices)[:, 0] * 2000 + 1000).movedim(0, axis)


def parity(folder, cbct_hu, sct_hu):
    for name, hu in (("cbct.nii", cbct_hu), ("sct.nii", sct_hu)):
        image = sitk.GetImageFromArray(hu.numpy())
        image.SetSpacing((4, 4, 6))
        sitk.WriteImage(sitk.DICOMOrient(image, "RAS"), folder / name)
    return "--parity", folder / "cbct.nii", folder / "sct.nii"


def test_an_imported_network_matches_its_source_and_converts(network_file, scan_hu, varian_example, tmp_path):
    expected = own_pipeline(Foreign(), scan_hu)
    assert "Parity" in run_import([network_file], tmp_path / "ours", *parity(tmp_path, scan_hu, expected))
    model, region = load_model(tmp_path / "ours"), scan_hu > -500
    assert (model.predict(scan_hu, region, (0.0,) * 3).hu - expected)[region].abs().max() < 0.01
    assert sorted(bundle_files(model.card)) == sorted(path.name for path in (tmp_path / "ours").iterdir())
    conversion = convert(varian_example.cbct_dir, varian_example.planning_dir, tmp_path / "sct", model)
    assert conversion.files
    assert (conversion.model_hash, model.name) == (model.sha256, "ours")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_each_plane_gets_its_own_network(scan_hu, tmp_path):
    files = [export(Foreign(seed), tmp_path / f"{seed}.onnx") for seed in range(3)]
    expected = torch.stack([own_pipeline(Foreign(axis), scan_hu, axis) for axis in range(3)]).median(0).values
    options = "--plane", "sagittal", "--plane", "axial", "--plane", "coronal", "--slice-mm", 6, "--median"
    options += (*parity(tmp_path, scan_hu, expected), "--tolerance-hu", 0.01)
    with pytest.raises(ModelError, match="parity test failed"):
        run_import(files, tmp_path / "ours", *options)
    run_import([files[2], files[0], files[1]], tmp_path / "ours", *options)
    assert load_model(tmp_path / "ours").card.scores["parity"]["largest_difference_hu"] < 0.01


def test_parity_finds_a_wrong_scaling_orientation_or_spacing(network_file, scan_hu, tmp_path):
    sample = parity(tmp_path, scan_hu, own_pipeline(Foreign(), scan_hu))
    with pytest.raises(ModelError, match="parity test failed"):
        run_import([network_file], tmp_path / "ours", *sample, zero_hu=[0])
    with pytest.raises(ModelError, match="spacing of 4 mm"):
        run_import([network_file], tmp_path / "ours", *sample, pixel_mm=[1])
    sample = parity(tmp_path, scan_hu, own_pipeline(Foreign(), scan_hu.mT).mT)
    with pytest.raises(ModelError, match="parity test failed"):
        run_import([network_file], tmp_path / "ours", *sample)
    assert not (tmp_path / "ours").exists()


@pytest.mark.parametrize(
    ("function", "shape", "free", "options"),
    [
        (lambda x: x + 0.05, (1, 1, 24, 80), (), ()),
        (lambda x: x + 0.05, (1, 64, 64, 1), (0,), ()),
        (lambda x: x[:, 1] + 0.05, (1, 3, 8, 8), (2, 3), ("--neighbours", 1, "--slice-mm", 6)),
        (lambda x: x * 2000 + 1100, (1, 1, 8, 8), (2, 3), ("--output-scaling", 0, 1)),
        (lambda x: x * 0 + 0.05, (1, 1, 8, 8), (2, 3), ("--correction",)),
        (nn.Sequential(nn.PixelUnshuffle(32), Function(lambda x: x + 0.05), nn.PixelShuffle(32)), None, (2, 3), ()),
    ],
    ids=["fixed size", "channels last", "neighbours", "output in HU", "correction", "multiples of 32"],
)
def test_networks_of_every_form_take_any_slice_and_keep_metal(function, shape, free, options, scan_hu, tmp_path):
    run_import([export(Function(function), tmp_path / "n", shape or (1, 1, 32, 32), free)], tmp_path / "ours", *options)
    hu = scan_hu[:3, :53, :51].clamp(max=2000)
    expected = hu + 100
    hu[1, 20, 20] = expected[1, 20, 20] = 20000
    found = load_model(tmp_path / "ours").predict(hu, hu > -2000, (0.0,) * 3).hu
    assert found[1, 20, 20] >= 20000
    assert (found - expected)[hu < 20000].abs().max() < 0.01


def test_a_network_that_cannot_be_served_is_refused_with_its_cause(network_file, tmp_path):
    def refused(file, cause, *options, **changed):
        with pytest.raises((ModelError, Refused), match=cause):
            run_import([file], tmp_path / "ours", *options, **changed)
        assert not (tmp_path / "ours").exists()

    other = tmp_path / "other.onnx"
    refused(other, "cannot be read")
    other.write_text("no network")
    refused(other, "not ONNX")
    onnx.save(onnx.load(network_file), other, save_as_external_data=True, size_threshold=0)
    refused(other, "external data")
    custom = onnx.load(network_file)
    custom.graph.node[0].domain = "org.example"
    onnx.save(custom, other)
    refused(other, "custom operator")
    refused(export(Function(lambda x: x[..., 1:]), other), "not with one slice")
    refused(export(Function(lambda x: x + torch.rand_like(x) / 50), other), "random")
    refused(export(Function(lambda x: x + 1), other, (1, 1, 8, 8, 8)), "2D slices")
    refused(network_file, "3 channel", "--neighbours", 1, "--slice-mm", 3)
    refused(network_file, "--slice-mm", "--plane", "coronal")
    refused(network_file, "turns air, water and bone", "--output-scaling", 0, 2000)
    refused(network_file, "spacing must lie", pixel_mm=[0])
    refused(network_file, "covers", "--covers", "head")
    refused(network_file, "cannot be read as a 3D image", "--parity", network_file, network_file)


def test_a_bundle_s_onnx_file_is_checked_on_every_load(network_file, tmp_path):
    run_import([network_file], tmp_path / "ours")
    export(Foreign(1), tmp_path / "ours" / "all.onnx")
    with pytest.raises(ModelError, match="hash"):
        load_model(tmp_path / "ours")
    onnx.save(onnx.load(network_file), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    networks = nn.ModuleDict({"all": nn.Module()})
    networks["all"].content = (tmp_path / "split.onnx").read_bytes()
    write_bundle(tmp_path / "made", Card("made", Design(network="onnx", sharing="all"), Preprocessing()), networks)
    with pytest.raises(ModelError, match="external data"):
        load_model(tmp_path / "made")
