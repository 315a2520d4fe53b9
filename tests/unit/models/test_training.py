import csv
import shutil
from dataclasses import replace

import pytest
import torch

from sctmodels.bundle import STARTER, read_bundle
from sctmodels.design import Design
from sctmodels.errors import ModelError
from sctmodels.inference import load_model
from sctmodels.training import loop, patches
from sctmodels.training.checkpoint import CHECKPOINT
from sctmodels.training.curves import CURVES
from sctmodels.training.objective import Objective
from sctmodels.training.plan import make_plan
from sctmodels.training.process_group import ProcessGroup
from sctmodels.training.recipe import Recipe, load_recipe
from sctmodels.training.stream import PairStream
from sctmodels.training.validation import validate
from small_sets import noisy_set, random_vgg

ALONE = ProcessGroup(torch.device("cpu"))
NARROW = Design((8, 8, 8, 8), ("axial",), neighbours=0, dense_layers=(2, 2), growth=4)
QUICK = Recipe("quick", 30, NARROW, batch=2, patch_pixels=24, patch_slices=16, learning_rate=0.02, validations=1)
NO_L1 = {"l1_loss": 0, "shading_loss": 0}


@pytest.fixture(scope="module")
def pairs(tiny_fraction, tmp_path_factory):
    return noisy_set(tmp_path_factory.mktemp("set"), tiny_fraction)


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    return random_vgg(tmp_path_factory.mktemp("vgg") / "model.safetensors")


@pytest.fixture(autouse=True)
def few_centres(monkeypatch):
    monkeypatch.setattr(patches, "_CENTRES", 4096)


def train(pairs, recipe, out, progress=lambda *_: None, **options):
    return loop.train(make_plan(pairs, recipe, **options), out, ALONE, progress)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({}, id="resunet"),
        pytest.param({"design": replace(NARROW, network="unet")}, id="unet"),
        pytest.param({"design": replace(NARROW, network="fc-densenet")}, id="fc-densenet"),
        pytest.param({"design": replace(NARROW, planes=Design.planes, sharing="none")}, id="2.5D"),
        pytest.param({"design": replace(NARROW, correction=False)}, id="whole image"),
        pytest.param({"shading_loss": 0}, id="l1"),
        pytest.param({"l1_loss": 0}, id="shading"),
        pytest.param(NO_L1 | {"ssim_loss": 1}, id="ssim"),
        pytest.param(NO_L1 | {"perceptual_loss": 1}, id="perceptual"),
        pytest.param({"adversarial_loss": 0.05, "discriminator_width": 4}, id="adversarial"),
        pytest.param({"optimiser": "adam", "schedule": "constant", "learning_rate": 0.003}, id="adam"),
        pytest.param({"rotation_degrees": 20, "blur_pixels": 0.5}, id="augmented"),
        pytest.param({"precision": "float16", "adversarial_loss": 0.01, "discriminator_width": 2}, id="float16"),
        pytest.param({"calibrate": False}, id="uncalibrated"),
    ],
)
def test_training_lowers_the_error_and_writes_the_model_that_it_scored(change, pairs, vgg, tmp_path):
    recipe = replace(QUICK, **change)
    card = train(pairs, recipe, tmp_path, vgg=vgg)
    scores, model = card.scores["validation"], load_model(tmp_path, "cpu")
    assert scores["mae_hu"] < 0.85 * scores["input_mae_hu"]
    assert (model.sha256, model.card.preprocessing.calibrate) == (card.sha256, recipe.calibrate)
    again = validate(model, PairStream(tuple(pairs.paths("validation")), recipe.calibrate), ALONE)
    assert again["mae_hu"] == pytest.approx(scores["mae_hu"], abs=1)
    assert not (tmp_path / CHECKPOINT).exists()


def test_the_seed_and_the_adversarial_loss_change_the_model(pairs, tmp_path):
    base = replace(QUICK, steps=2, discriminator_width=2, adversarial_loss=1)
    recipes = base, base, replace(base, seed=1), replace(base, adversarial_loss=100)
    hashes = [train(pairs, recipe, tmp_path / str(number)).sha256 for number, recipe in enumerate(recipes)]
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3


def interrupt(step, _):
    if step == 5:
        raise KeyboardInterrupt


def test_interrupted_training_ends_as_if_it_had_not_been(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "_STEPS_FOR_EACH_POOL", 3)
    design, steps = replace(NARROW, network="fc-densenet"), []
    recipe = replace(QUICK, steps=8, design=design, checkpoint_steps=4, pool_gb=0)
    recipe = replace(recipe, adversarial_loss=0.1, discriminator_width=2)
    with pytest.raises(KeyboardInterrupt):
        train(pairs, recipe, tmp_path / "broken", interrupt)
    with pytest.raises(ModelError, match="another recipe"):
        train(pairs, replace(recipe, seed=1), tmp_path / "broken")
    resumed = train(pairs, recipe, tmp_path / "broken", lambda step, _: steps.append(step))
    assert steps == [5, 6, 7, 8]
    assert resumed == train(pairs, recipe, tmp_path / "whole")
    assert (tmp_path / "broken" / CURVES).read_text() == (tmp_path / "whole" / CURVES).read_text()
    with pytest.raises(ModelError, match="something else"):
        train(pairs, recipe, tmp_path / "broken")


def test_training_stops_when_validation_stops_improving_and_keeps_the_best(pairs, tmp_path, monkeypatch):
    recipe = replace(QUICK, validations=30, patience=2, keep="best", schedule="constant")
    until_the_best = train(pairs, replace(recipe, steps=3, keep="last"), tmp_path / "short")
    errors = iter([90, 95, 80, 85, 80, 10])
    monkeypatch.setattr(loop, "validate", lambda *_: {"mae_hu": next(errors)})
    card = train(pairs, recipe, tmp_path / "long")
    assert (card.training["stopped_at_step"], card.training["kept_step"]) == (5, 3)
    assert card.sha256 == until_the_best.sha256
    rows = list(csv.DictReader((tmp_path / "long" / CURVES).read_text().splitlines()))
    assert [row["mae_hu"] for row in rows] == ["90", "95", "80", "85", "80"]
    assert all(float(row["training_loss"]) > 0 for row in rows)


def test_a_run_that_diverges_writes_no_model(pairs, tmp_path):
    with pytest.raises(ModelError, match="diverged"):
        train(pairs, replace(QUICK, optimiser="adam", learning_rate=1, schedule="constant"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_run_that_diverges_late_keeps_its_best_weights(pairs, tmp_path, monkeypatch):
    errors = iter([90, 80, float("nan")])
    monkeypatch.setattr(loop, "validate", lambda *_: {"mae_hu": next(errors)})
    card = train(pairs, replace(QUICK, validations=30, keep="best"), tmp_path)
    assert (card.training["diverged"], card.training["kept_step"]) == (True, 2)


FINE_TUNE = replace(load_recipe("fine-tune"), steps=10, validations=1, batch=1, patch_pixels=32, patch_slices=16)


def test_fine_tuning_starts_from_the_starter_and_beats_it(pairs, tmp_path):
    card, starter = train(pairs, replace(FINE_TUNE, learning_rate=0.002), tmp_path), read_bundle(STARTER)[0]
    assert card.training["fine_tuned_from"]["sha256"] == starter.sha256
    assert (card.design, card.covers) == (starter.design, starter.covers)
    assert card.scores["validation"]["mae_hu"] < 0.9 * card.scores["before_fine_tuning"]["mae_hu"]


def test_fine_tuning_that_does_harm_keeps_the_first_weights(pairs, tmp_path):
    first = train(pairs, replace(QUICK, calibrate=False), tmp_path / "first")
    card = train(pairs, replace(FINE_TUNE, steps=2, learning_rate=0.3), tmp_path / "second", start=tmp_path / "first")
    assert (card.training["kept_step"], card.sha256) == (0, first.sha256)


@pytest.mark.parametrize(("trust_hu", "learns_from_gas"), [(FINE_TUNE.trust_hu, False), (0, True)])
def test_fine_tuning_learns_from_shading_but_not_from_gas_that_the_ct_lacks(trust_hu, learns_from_gas, pairs):
    plan = make_plan(pairs, replace(FINE_TUNE, trust_hu=trust_hu))
    objective, gassy = Objective(plan, ALONE.device, torch.float32), torch.zeros(1, 5, 32, 32)
    gassy[..., 8:20, 8:20] = -1000
    answer = plan.recipe.design.apply(plan.start["axial"], gassy, torch.zeros(1, 3), torch.float32).detach()

    def loss(target_hu):
        batch = patches.Batch(gassy, torch.zeros(1, 3), target_hu, torch.ones_like(answer, dtype=torch.bool))
        return objective(plan.start, "axial", batch)[0].item()

    assert loss(answer + 100) == pytest.approx(1.5 * 100 / 500, rel=0.01)
    assert (loss(answer.masked_fill(answer < -500, 0)) > 1e-4) == learns_from_gas


def test_a_fraction_of_the_data_is_whole_patients_and_shortens_an_epoch(tiny_fraction, tmp_path):
    pairs = noisy_set(tmp_path, tiny_fraction, [f"p{number}{again}" for number in range(4) for again in ("", "-2")])
    recipe = replace(QUICK, steps=0, epochs=3, patch_pixels=32)
    quarter, half, whole = (make_plan(pairs, replace(recipe, data_fraction=part)) for part in (0.25, 0.5, 1))
    assert len({path.stem[:2] for path in quarter.training.paths}) == 1
    assert set(quarter.training.paths) < set(half.training.paths) < set(whole.training.paths)
    assert [plan.recipe.steps for plan in (quarter, half, whole)] == [3 * count * 16 // 2 for count in (2, 4, 8)]


def test_what_cannot_work_is_refused_before_training(pairs, tmp_path):
    with pytest.raises(ModelError, match="use `fine-tune`"):
        make_plan(pairs, QUICK, start=STARTER)
    with pytest.raises(ModelError, match="without calibration"):
        make_plan(replace(pairs, preprocessing=replace(pairs.preprocessing, calibrate=False)), FINE_TUNE)
    with pytest.raises(ModelError, match="VGG16 weights"):
        make_plan(pairs, replace(QUICK, perceptual_loss=1), vgg=pairs.paths("train")[0])
    (tmp_path / CHECKPOINT).write_text("nothing")
    with pytest.raises(ModelError, match="damaged"):
        train(pairs, QUICK, tmp_path)
    pairs = replace(pairs, folder=shutil.copytree(pairs.folder, tmp_path / "set"))
    shutil.rmtree(pairs.folder / "validation" / "uncalibrated")
    with pytest.raises(ModelError, match="no uncalibrated input"):
        make_plan(pairs, replace(QUICK, calibrate=False))
    pairs.paths("train")[1].write_text("cut short")
    with pytest.raises(ModelError, match=r"1\.safetensors cannot be read"):
        make_plan(pairs, QUICK)
