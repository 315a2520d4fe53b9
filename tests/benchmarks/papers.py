"""The papers' comparisons, with narrow networks on a small simulated set. Prints them as a table.

    python tests/benchmarks/papers.py SET --out FOLDER [--steps 400] [--processes 2] [--vgg FILE]

Every row has the same steps, patches, optimiser and test pairs. Rows already in FOLDER are not run again.
"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from sctmodels import metrics
from sctmodels.design import PLANES
from sctmodels.inference import load_model
from sctmodels.training.loop import train
from sctmodels.training.pairs import Pair, TrainingSet
from sctmodels.training.plan import make_plan
from sctmodels.training.process_group import ProcessGroup
from sctmodels.training.recipe import load_recipe

CPU = torch.device("cpu")
TRAINING_PAIRS, TEST_PAIRS, TEST_SLICES = 20, 6, 24
NARROW = {
    "U-Net": ("unet", {"widths": (8, 16, 32, 64)}),
    "ResUNet": ("resunet", {"widths": (8, 16, 24, 56)}),
    "FC-DenseNet": ("fc-densenet", {"dense_layers": (2, 2, 2, 2), "growth": 8}),
}
LOSSES = {
    "L1": {},
    "L1 + adversarial": {"adversarial_loss": 0.01, "discriminator_width": 8},
    "L1 + perceptual": {"perceptual_loss": 0.025},
    "L1 + SSIM": {"ssim_loss": 0.3},
    "L1 + perceptual + SSIM": {"perceptual_loss": 0.025, "ssim_loss": 0.3},
}
# Network, planes, losses, percent of the data, seed. The first row is what the others are tested against.
ROWS = [
    ("ResUNet", "2D", "L1", 100, 0),
    ("ResUNet", "2D", "L1", 100, 1),
    ("U-Net", "2D", "L1", 100, 0),
    *((network, "2.5D", "L1", 100, 0) for network in NARROW),
    *((network, planes, "L1 + adversarial", 100, 0) for planes in ("2D", "2.5D") for network in ("U-Net", "ResUNet")),
    *(("FC-DenseNet", "2D", losses, 100, 0) for losses in LOSSES if "adversarial" not in losses),
    *((network, "2D", "L1", percent, 0) for network in ("U-Net", "ResUNet") for percent in (50, 25)),
]


def recipe_of(row, steps):
    network, planes, losses, percent, seed = row
    name, narrow = NARROW[network]
    planes = ("axial",) if planes == "2D" else tuple(PLANES)
    # With the papers' scaling and optimiser, so short a run may or may not leave its first plateau.
    quick = {"sharing": "none", "correction": True, "hu_per_unit": 500}
    design = replace(load_recipe(name).design, **narrow, **quick, planes=planes)
    short = {"epochs": 0, "steps": steps, "validations": 1, "learning_rate": 0.003, "schedule": "linear"}
    short |= {"optimiser": "muon", "gradient_limit": 1, "l1_loss": 0.25}
    small = {"patch_pixels": 48, "patch_slices": 48, "calibrate": True, "data_fraction": percent / 100}
    return replace(load_recipe("resunet"), design=design, seed=seed, **short, **small, **LOSSES[losses])


def middle_of(path):
    pair = Pair.read(path, CPU)
    first = max((len(pair.hu) - TEST_SLICES) // 2, 0)
    volumes = pair.hu.float(), pair.target_hu.float(), pair.region, pair.body
    return Pair(*(volume[first : first + TEST_SLICES] for volume in volumes), pair.conditions, pair.spacing_mm)


def scores(hu, pair):
    images = hu.clamp(-1000, 3500), pair.target_hu.clamp(-1000, 3500), pair.body
    measures = metrics.mean_absolute_error_hu, metrics.mean_error_hu, metrics.psnr_db, metrics.ssim
    return [measure(*images) for measure in measures]


def line(labels, found, first):
    mean, change = np.mean(found, 0), (np.array(found) - first)[:, 0]
    figures = f"{mean[0]:.1f} | {change.mean():+.1f} ± {change.std(ddof=1):.1f} | {mean[1]:+.1f} | {mean[2]:.2f}"
    return f"| {' | '.join(map(str, labels))} | {figures} | {mean[3]:.3f} |"


def predictions(row, few, tests, options):
    bundle = options.out / " ".join(map(str, (*row, options.steps)))
    if not (result := bundle / "predictions.pt").exists():
        started = time.process_time()
        if not (bundle / "card.json").exists():
            train(make_plan(few, recipe_of(row, options.steps), vgg=options.vgg), bundle, ProcessGroup(CPU))
        model = load_model(bundle, "cpu")
        torch.save(
            [model.predict(pair.hu, pair.region, pair.conditions.tolist()).hu for pair in map(middle_of, tests)], result
        )
        print(f"{bundle.name}: {time.process_time() - started:.0f} CPU s", file=sys.stderr, flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--vgg", type=Path)
    options = parser.parse_args()
    source = TrainingSet.open(options.set)
    few, tests = replace(source, folder=options.out / "set"), source.paths("validation")[:TEST_PAIRS]
    if not few.paths("validation"):
        for path in source.paths("train")[:TRAINING_PAIRS]:
            Pair.read(path, CPU).write(few.path("train", path.stem))
        middle_of(source.paths("validation")[-1]).write(few.path("validation", "only"))
    with ProcessPoolExecutor(options.processes, get_context("spawn"), torch.set_num_threads, (1,)) as workers:
        results = list(workers.map(partial(predictions, few=few, tests=tests, options=options), ROWS))

    pairs = list(map(middle_of, tests))
    found = [list(map(scores, torch.load(result, weights_only=True), pairs)) for result in results]
    print("| Network | Planes | Losses | Data (%) | Seed | MAE (HU) | Against row 1 | ME (HU) | PSNR (dB) | SSIM |")
    print("|---" * 10 + "|")
    for row, figures in zip(ROWS, found, strict=True):
        print(line(row, figures, found[0]))
    print(line(["The input", "", "", "", ""], [scores(pair.hu, pair) for pair in pairs], found[0]))


if __name__ == "__main__":
    main()
