from dataclasses import replace

import pytest
import torch

from sctmodels.errors import ModelError
from sctmodels.training.recipe import load_recipe


@pytest.mark.parametrize(("name", "in_the_paper"), [("resunet", 21.2e6), ("unet", 7.6e6)])
def test_a_network_has_the_size_that_its_paper_gives(name, in_the_paper):
    with torch.device("meta"):
        networks = load_recipe(name).design.networks()
    assert list(networks) == ["axial", "coronal", "sagittal"]
    assert sum(weight.numel() for weight in networks["axial"].parameters()) == pytest.approx(in_the_paper, rel=0.05)


def test_a_recipe_changes_only_the_keys_that_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text("extends = 'unet'\nsteps = 9\n[design]\nplanes = ['axial']\n", "utf-8-sig")
    unet = load_recipe("unet")
    expected = replace(unet, name="mine", steps=9, epochs=0, design=replace(unet.design, planes=("axial",)))
    assert load_recipe(str(tmp_path / "mine.toml")) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("steps = 5\nspeed = 1", "`speed` is not a known key"),
        ("", "either `steps` or `epochs`"),
        ("steps = 5\nepochs = 5", "either `steps` or `epochs`"),
        ("steps = 5.5", "steps"),
        ("steps = 5\npatch_pixels = 50", "multiples"),
        ("steps = 5\nlearning_rate = '1'", "learning_rate"),
        ("steps = 5\nlearning_rate = nan", "learning_rate"),
        ("steps = 5\ndata_fraction = 50", "data_fraction"),
        ("steps = 5\ncalibrate = 'no'", "calibrate"),
        ("steps = 5\noptimiser = 'sgd'", "only muon, adam"),
        ("steps = 5\nl1_loss = 0\nshading_loss = 0\nadversarial_loss = 1", "above zero"),
        ("steps = 5\ntrust_hu = 100", "fine_tune"),
        ("steps = 5\ndesign = 3", "design"),
        ("steps = 5\n[design]\nwidths = [1]", "two to four"),
        ("steps = 5\n[design]\nwidths = [1, 2, 3, 4.5]", "widths"),
        ("steps = 5\n[design]\nplanes = 'axial'", "planes"),
        ("steps = 5\n[design]\nclip_hu = [5, 1]", "clip_hu"),
        ("steps = 5\n[design]\nnetwork = 'onnx'", "cannot be trained"),
        ("extends = 'fine-tune'\n[design]\nneighbours = 1", "model that it starts from"),
        ("extends = 'resnet'", "Built in are: .*resunet"),
        ("steps =", "line 1"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "mine.toml").write_text(text + "\n")
    with pytest.raises(ModelError, match=cause):
        load_recipe(str(tmp_path / "mine.toml"))
