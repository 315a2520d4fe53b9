"""Time and memory of the commands on a usual head and neck, and on much larger scans of it.

    python tests/benchmarks/scaling.py [--only convert|commissioning]

Each command is a new process, so its start of about 3 s is counted.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.commands import timed
from sctmodels.training.recipe import load_recipe
from sctnode.dicom.examples import Patient, write_example
from sctnode.imaging.phantom import phantom_fraction
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import Grid, Volume

USUAL, LARGE = "usual", "1024 pixels"
# The planning CT's shape and spacing, and by how much the patient and the field of view are widened.
SIZES = {
    USUAL: ((90, 512, 512), (3, 1, 1), 1),
    LARGE: ((225, 1024, 1024), (1.2, 0.5, 0.5), 1),
    "600 slices": ((600, 512, 512), (1, 1, 1), 1),
    "as wide as a pelvis": ((90, 512, 512), (3, 1, 1), 1.8),
}
STEPS = 100


def resized(day, size):
    shape, spacing_mm, wider = SIZES[size]
    stretch = np.diag([wider, wider, 1, 1])
    planning, cbct = (Volume(scan.hu, scan.grid.moved(stretch)) for scan in (day.planning, day.cbct))
    moved = np.eye(4)
    moved[:3, 3] = (stretch @ day.cbct_to_planning)[:3, 3]
    # A stretched rotation is not rigid, so the scan is turned beforehand.
    turned = cbct.grid.moved(np.linalg.inv(moved) @ stretch @ day.cbct_to_planning @ np.linalg.inv(stretch))
    cbct = resample(Volume(cbct.hu, turned), Grid.axial((85, 512, 512), (2, 0.51 * wider, 0.51 * wider)))
    return replace(day, planning=resample(planning, Grid.axial(shape, spacing_mm)), cbct=cbct, cbct_to_planning=moved)


def convert(day, size, folder):
    example = write_example(folder, resized(day, size))
    timed(f"convert, {size}", "convert", example.cbct_dir, "--planning", example.planning_dir, "--out", folder / "out")


def commission(day, size, folder):
    day, made = resized(day, size), folder / "set"
    for name in "ABC":
        write_example(folder / "export" / name, day, patient=Patient(name))
    timed(f"prepare 3 patients, {size}", "prepare", folder / "export", "--out", made, "--processes", 1)
    timed(f"evaluate 1 patient, {size}", "evaluate", made, "--out", folder / "report")
    short, long = (
        timed(f"train {steps} steps, {size}", "train", made, "--recipe", "starter", "--out", folder / str(steps), *more)
        for steps in (STEPS, 2 * STEPS)
        for more in [("--max-steps", steps)]
    )
    recipe = load_recipe("starter")
    patches = recipe.batch * (1 + 2 * recipe.patch_pixels // recipe.patch_slices)
    print(f"  {STEPS * patches / (long - short):.0f} patches a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("convert", "commissioning"))
    only, day = parser.parse_args().only, phantom_fraction(seed=1)
    runs = [(convert, size) for size in SIZES if only != "commissioning"]
    for work, size in runs + [(commission, size) for size in (USUAL, LARGE) if only != "convert"]:
        with tempfile.TemporaryDirectory() as folder:
            work(day, size, Path(folder))


if __name__ == "__main__":
    main()
