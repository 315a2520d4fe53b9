"""`sctnode train` with the built-in recipes at their full size, and under torchrun."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from sctmodels.inference import load_model
from sctmodels.training.recipe import BUILT_IN
from sctnode.cli import build_app
from sctnode.demo.examples import write_example
from sctnode.imaging.volume import Volume
from small_sets import noisy_set, random_vgg

NARROW = """steps = 12
validations = 2
batch = 1
patch_pixels = 16
adversarial_loss = 0.01
discriminator_width = 2
learning_rate = 0.02
[design]
network = "fc-densenet"
dense_layers = [1, 1]
growth = 4
planes = ["axial"]
"""
# The command, with each member noting its weights and its own loss at every step.
MEMBER = """
import hashlib, os
from sctmodels.training.trainer import Trainer
from sctnode.cli import main

def step(self, number, step=Trainer.step):
    loss = step(self, number)
    weights = b"".join(weight.detach().numpy().tobytes() for weight in self.networks.parameters())
    with open(f"member{os.environ['RANK']}", "a") as file:
        print(number, hashlib.sha256(weights).hexdigest(), float(loss), file=file)
    return loss

Trainer.step = step
main()
"""


@pytest.fixture(scope="module")
def pairs(tiny_fraction, tmp_path_factory):
    return noisy_set(tmp_path_factory.mktemp("set"), tiny_fraction, box=(slice(18, 26), slice(28, 44), slice(36, 52)))


@pytest.fixture(scope="module")
def short_scan(tiny_fraction, tmp_path_factory):
    cbct = tiny_fraction.cbct
    box = slice(12, 28), *(slice(0, size) for size in cbct.grid.shape[1:])
    day = replace(tiny_fraction, cbct=Volume(cbct.hu[box], cbct.grid.cropped(box)))
    return write_example(tmp_path_factory.mktemp("scan"), day)


def sctnode(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.parametrize("recipe", sorted(path.stem for path in BUILT_IN.glob("*.toml")))
def test_a_built_in_recipe_trains_and_its_bundle_converts(recipe, pairs, short_scan, tmp_path):
    bundle, vgg = tmp_path / "bundle", random_vgg(tmp_path / "vgg.safetensors")
    assert "Step 2" in sctnode(
        "train", pairs.folder, "--recipe", recipe, "--out", bundle, "--max-steps", 2, "--vgg", vgg
    )
    assert "<svg" in (bundle / "curves.svg").read_text()
    card = json.loads((bundle / "card.json").read_text())
    assert card["preprocessing"]["calibrate"] == (recipe in ("starter", "fine-tune"))
    scans = short_scan.cbct_dir, "--planning", short_scan.planning_dir
    assert card["sha256"][:12] in sctnode("convert", *scans, "--out", tmp_path / "sct", "--model", bundle)
    assert len(list((tmp_path / "sct").glob("*.dcm"))) == len(short_scan.planning)


def test_two_processes_under_torchrun_train_one_model(pairs, tmp_path):
    (tmp_path / "narrow.toml").write_text(NARROW)
    (tmp_path / "member.py").write_text(MEMBER)
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-conf=is_host=1"
    command = "member.py", "train", pairs.folder, "--recipe", "narrow.toml", "--out", "bundle", "--device", "cpu"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ran = subprocess.run(
        [*torchrun, *meeting, *command], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
    )
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("Wrote the model") == 1
    first, second = (np.loadtxt(tmp_path / f"member{rank}", str) for rank in range(2))
    assert len(set(first[:, 1])) == 12
    assert (first[:, 1] == second[:, 1]).all()
    assert (first[:, 2] != second[:, 2]).all()
    card = load_model(tmp_path / "bundle").card
    assert card.training["processes"] == 2
    assert card.scores["validation"]["mae_hu"] < card.scores["validation"]["input_mae_hu"]
