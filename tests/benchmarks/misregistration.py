"""What fine-tuning makes of a few badly registered pairs, with the recipe's safeguards and without.

    python tests/benchmarks/misregistration.py SET [--steps 300]

SET is a simulated set with at least 12 validation pairs. Their inputs get rings and weak bone, which the starter does
not know. The CTs to train and validate on are bent out of place and lack some gas; those of the test are true.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from sctmodels import metrics
from sctmodels.filters import resize
from sctmodels.inference import load_model
from sctmodels.sampling import positions, sample
from sctmodels.training.loop import train
from sctmodels.training.pairs import Pair, TrainingSet
from sctmodels.training.plan import make_plan
from sctmodels.training.recipe import load_recipe
from sctmodels.training.team import Team

CPU = torch.device("cpu")
SHIFT_MM = 1.5  # the standard deviation along each axis


def with_artefacts(path):
    pair = Pair.read(path, CPU)
    first = max(len(pair.hu) // 2 - 16, 0)
    hu, *others = (v[first : first + 32] for v in (pair.hu.float(), pair.target_hu.float(), pair.region, pair.body))
    _, y, x = positions(hu.shape, CPU)
    rings = 60 * torch.sin(torch.hypot(y - y.mean(), x - x.mean()) * 0.9)
    return Pair(hu + rings - 0.15 * hu.clamp(min=0), *others, pair.conditions, pair.spacing_mm)


def misregistered(pair):
    def smooth(count, cells):
        return resize(torch.randn(count, *cells), pair.hu.shape)

    shift = smooth(3, (4, 6, 6))
    shift *= SHIFT_MM / shift.std() / pair.spacing_mm.view(3, 1, 1, 1)
    target_hu = sample(pair.target_hu, (positions(pair.hu.shape, CPU) + shift).round())
    filled = pair.body & (target_hu < -300) & (smooth(1, (3, 4, 4))[0] > 0.3)
    return replace(pair, target_hu=target_hu.masked_fill(filled, 0))


def report(name, model, pairs):
    rows = []
    for pair in pairs:
        hu = model.predict(pair.hu, pair.region, pair.conditions.tolist()).hu.clamp(-1000, 3071)
        truth = pair.target_hu.clamp(max=3071)
        parts = pair.body & (truth > 300), pair.body & (truth < -600)
        errors = [metrics.mean_error_hu(hu, truth, part) for part in parts]
        rows.append([metrics.mean_absolute_error_hu(hu, truth, pair.body), *errors])
    print(f"| {name} |", " | ".join(f"{fmean(column):.1f}" for column in zip(*rows, strict=True)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    torch.manual_seed(0)
    source = TrainingSet.open(options.set)
    pairs = [with_artefacts(path) for path in source.paths("validation")[:12]]
    recipe = replace(load_recipe("fine-tune"), steps=options.steps, validations=1, keep="last")
    print("| Model | MAE (HU) | Mean error in bone (HU) | Mean error in gas (HU) |\n|---|---|---|---|")
    report("The starter", load_model(device="cpu"), pairs[8:])
    with tempfile.TemporaryDirectory() as scratch:
        clinic = replace(source, folder=Path(scratch, "set"))
        for number, pair in enumerate(pairs[:8]):
            misregistered(pair).write(clinic.path("train" if number else "validation", str(number)))
        for name, chosen in (
            ("`fine-tune`", recipe),
            ("Without safeguards", replace(recipe, trust_hu=0, hard_patches=0.25)),
        ):
            train(make_plan(clinic, chosen), Path(scratch, name), Team(CPU))
            report(name, load_model(Path(scratch, name), "cpu"), pairs[8:])


if __name__ == "__main__":
    main()
