"""Time and memory of the commands on a usual head and neck, and on much larger scans of it.

    python tests/benchmarks/scaling.py [--only convert|commissioning|dose]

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
from rt import rtdose, shifted, write
from sctmodels.training.recipe import load_recipe
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import Patient, planning_ct_slices, save, write_example
from sctnode.demo.phantom import phantom_fraction
from sctnode.dose.distribution import Dose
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


def dose(day, size, folder):
    """Nine open fields on the planning CT and today's. The doses that are compared have a voxel for ten of the CT's."""
    planning = resized(day, size).planning
    images = planning_ct_slices(planning, patient := Patient())
    today = planning_ct_slices(resample(day.today, planning.grid), patient)
    for image in today:
        image.FrameOfReferenceUID = images[0].FrameOfReferenceUID
    save(images, folder / "planning")
    save(today, folder / "today")
    (plan,) = save([rtplan([beam(gantry=degrees) for degrees in range(0, 360, 40)], images[0])], folder)
    scans = "--planning", folder / "planning", "--synthetic", folder / "today"
    timed(f"dose recalculate, {size}", "dose", "recalculate", plan, *scans)

    grid = Grid.axial(tuple(round(n / 10 ** (1 / 3)) for n in planning.grid.shape), (2, 2, 2))
    z, y, x = np.ogrid[tuple(slice(-2, 2, n * 1j) for n in grid.shape)]
    values = (60 * np.exp(-(z**2 + y**2 + x**2))).astype(np.float32)
    doses = Dose(values, grid), Dose(1.015 * values, shifted(grid, (0.7, -0.6, 0.8)))
    files = [write(rtdose(each, images[0]), folder / f"{number}.dcm") for number, each in enumerate(doses)]
    timed(f"dose compare, {values.size / 1e6:.0f} million voxels", "dose", "compare", *files)


def main():
    parts = {"convert": (convert, SIZES), "commissioning": (commission, (USUAL, LARGE)), "dose": (dose, (USUAL, LARGE))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only, day = parser.parse_args().only, phantom_fraction(seed=2)
    for work, sizes in [parts[only]] if only else parts.values():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                work(day, size, Path(folder))


if __name__ == "__main__":
    main()
