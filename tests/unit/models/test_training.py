from dataclasses import replace

import pytest
import torch

from sctmodels.design import PLANES, Design, Preprocessing
from sctmodels.errors import ModelError
from sctmodels.inference import load_model
from sctmodels.metrics import path_error_mm
from sctmodels.sampling import positions
from sctmodels.training import patches
from sctmodels.training.loop import CHECKPOINT, train
from sctmodels.training.pairs import Pair, TrainingSet
from sctmodels.training.recipe import Recipe, load_recipe

CPU = torch.device("cpu")
QUICK = Recipe(
    "quick",
    40,
    Design(widths=(8, 8, 8, 8)),
    batch=2,
    patch_pixels=24,
    patch_slices=16,
    learning_rate=0.02,
    validations=2,
)


def pair_of(hu, target_hu, region):
    return Pair(hu, target_hu, region, region.clone(), torch.zeros(3), torch.tensor([6.0, 4, 4]))


@pytest.fixture
def noisy_set(tiny_fraction, tmp_path):
    pairs = TrainingSet(tmp_path / "set", Preprocessing(), {"credit": "generated"})
    pairs.create()
    truth = torch.from_numpy(tiny_fraction.today.hu)
    for seed, split in enumerate(("train", "train", "validation")):
        noise = 150 * torch.randn(truth.shape, generator=torch.Generator().manual_seed(seed))
        pair_of(truth + noise, truth, truth > -900).write(pairs.path(split, str(seed)))
    return TrainingSet.open(pairs.folder)


def test_training_lowers_the_error_and_writes_a_bundle_that_loads(noisy_set, tmp_path):
    card = train(noisy_set, QUICK, tmp_path / "model", CPU, lambda *_: None)
    assert card.scores["validation"]["mae_hu"] < 0.9 * card.scores["validation"]["input_mae_hu"]
    assert load_model(tmp_path / "model", "cpu").sha256 == card.sha256
    assert not (tmp_path / "model" / CHECKPOINT).exists()


def test_interrupted_training_goes_on_from_its_checkpoint(noisy_set, tmp_path):
    recipe, steps = replace(QUICK, steps=6), []

    def interrupt(step, _):
        if step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(noisy_set, recipe, tmp_path / "model", CPU, interrupt)
    with pytest.raises(ModelError, match="something else"):
        train(noisy_set, replace(recipe, seed=1), tmp_path / "model", CPU, interrupt)
    train(noisy_set, recipe, tmp_path / "model", CPU, lambda step, _: steps.append(step))
    assert steps == [4, 5, 6]
    with pytest.raises(ModelError, match="something else"):
        train(noisy_set, recipe, tmp_path / "model", CPU, interrupt)


@pytest.mark.parametrize("plane", PLANES)
def test_a_patch_matches_its_target_and_lies_in_its_plane(plane, tmp_path):
    coordinate = positions((10, 20, 30), CPU)
    hu = coordinate[0] * 1000 + coordinate[1] * 30 + coordinate[2]
    pair_of(hu, hu + 1, hu > 500).write(tmp_path / "pair")
    pool = patches.Pool([tmp_path / "pair"], CPU)
    pool.refill()
    batch = pool.draw(plane, 50, (3, 16, 16))
    assert torch.equal(batch.target_hu[batch.mask], batch.slices_hu[:, 1][batch.mask] + 1)
    assert batch.target_hu[batch.mask].min() > 501
    assert batch.slices_hu.diff(dim=1).abs().max() == (1000, 30, 1)[PLANES[plane][0]]


def test_a_set_larger_than_the_pool_is_streamed(noisy_set, monkeypatch):
    monkeypatch.setattr(patches, "_CPU_POOL_VOXELS", 1)
    pool = patches.Pool(noisy_set.paths("train"), CPU)
    pool.refill()
    assert not pool.holds_all
    assert pool.draw("axial", 2, (1, 8, 8)).mask.any()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("steps = 5\nspeed = 1", "speed"),
        ("", "steps"),
        ("steps = 5\npatch_pixels = 50", "multiples"),
        ("steps = 5\nlearning_rate = '1'", "learning_rate"),
        ("steps = 5\n[design]\nwidths = [1]", "four"),
        ("steps =", "line 1"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "mine.toml").write_text(text + "\n")
    with pytest.raises(ModelError, match=cause):
        load_recipe(str(tmp_path / "mine.toml"))


def test_path_error_worked_out_on_paper():
    water = torch.zeros(1, 40, 60)
    # 10% less dense: 6 mm on each of 40 lateral rays, and 4 mm on each of 60 vertical ones.
    assert path_error_mm(water - 100, water, water == 0, (3, 1, 1)) == pytest.approx((40 * 6 + 60 * 4) / 100)
