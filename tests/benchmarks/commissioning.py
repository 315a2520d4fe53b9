"""The four commands of docs/commissioning.md, on a simulated clinic whose linac has an unfamiliar artefact.

    python tests/benchmarks/commissioning.py FOLDER [--patients 20] [--steps 500]

The export is made once and kept in FOLDER. The commands are read from the how-to, and training is cut to `--steps`.
Besides the report's figures, it scores against the simulation's truth, which a clinic does not have.
It fails unless the fine-tuned model beats the starter on the held-out patients, by both.
"""

import argparse
import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch
from clinic_export import write_export

from sctmodels.inference import load_model
from sctmodels.metrics import mean_absolute_error_hu
from sctnode.commissioning.cases import Case
from sctnode.commissioning.records import case_path
from sctnode.conversion.synthesis import synthesise

HOW_TO = Path(__file__).parents[2] / "docs/commissioning.md"


def run(command, folder):
    print("$", shlex.join(command), flush=True)
    before = os.times()
    subprocess.run(command, cwd=folder, check=True)
    after = os.times()
    print(f"{after.children_user + after.children_system - before.children_user - before.children_system:.0f} CPU s")


def errors_against_the_truth(folder, truths):
    """The mean MAE of each image in the whole body, and in the anatomy that has changed since planning."""
    models = {"starter": load_model(None, "cpu"), "ours": load_model(folder / "ours", "cpu")}
    with (folder / "set-key.csv").open(encoding="utf-8-sig") as file:
        held_out = [row for row in csv.DictReader(file) if row["use"] == "test"]
    errors = {}
    for row in held_out:
        case = Case.read(case_path(folder / "set", row["name"]))
        truth = torch.from_numpy(np.load(truths / f"{row['patient_id']}.npy")[case.box]).float()
        images = {"cbct": case.raw, "deformed CT": case.deformed_hu}
        for name, model in models.items():
            images[name] = torch.from_numpy(synthesise(case.cbct, case.planning, np.eye(4), model).volume.hu[case.box])
        for name, hu in images.items():
            masks = case.body, case.body & case.changed
            errors.setdefault(name, []).append([mean_absolute_error_hu(hu, truth, mask) for mask in masks])
    return {name: np.mean(rows, 0).round(1).tolist() for name, rows in errors.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--patients", type=int, default=20)
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    export, truths, work = (options.folder.resolve() / name for name in ("export", "truth", "commissioning-run"))
    if not export.exists():
        write_export(export, truths, options.patients)
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    (work / "export").symlink_to(export)
    run(["sctnode", "init"], work)
    for line in re.search(r"```sh\n(.*?)```", HOW_TO.read_text(), re.DOTALL)[1].splitlines():
        command = shlex.split(line)
        more = {"train": ["--max-steps", str(options.steps)], "model": ["--override", "A benchmark on few patients"]}
        run(command + more.get(command[1], []), work)
    run(["sctnode", "model", "list"], work)

    report = json.loads((work / "report/report.json").read_text())
    test = next(each for each in report["comparisons"] if each["metric"] == "mae_hu")
    true = errors_against_the_truth(work, truths)
    print("MAE in the report:", test)
    print("MAE against the truth, in the body and in changed anatomy:", true)
    if not (test["mean"] < 0 and true["ours"][0] < true["starter"][0]):
        raise SystemExit("The fine-tuned model does not beat the starter.")


if __name__ == "__main__":
    main()
