"""Time and memory from a CBCT to the sum of a course: at a usual size, and with ten times the structures or fractions.

    python tests/benchmarks/long_course.py [SIZE...]

The patient is a generated head and neck with a body, a target and balls for organs, each of which has two goals. All
fractions are one conversion. It comes with an RTDOSE, so the engine's time is only in `dose calculate`. Each step is a
new process, so its start is counted.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.commands import timed
from benchmarks.scaling import USUAL, resized
from clinic.site import peak_megabytes
from courses import plan_rtdose
from rt import coordinates
from sctnode.config import Config
from sctnode.config.goals import Goal
from sctnode.demo.example_plans import beam, course_plan
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, save, structure_set
from sctnode.demo.phantom import phantom_fraction
from sctnode.dicom.rois import Roi
from sctnode.dose import course_folders
from sctnode.dose.accumulation import accumulate
from sctnode.dose.distribution import Dose
from sctnode.dose.summing import ComputedDay, CourseSum, GivenFraction
from sctnode.imaging.body import find_body
from sctnode.imaging.volume import Grid
from shapes import ball_polygons, heights_of

# The planning CT, the structures, and the fractions that the command and the node add up.
SIZES = {
    "usual": (USUAL, 15, 4, 4),
    "40 fractions": (USUAL, 15, 40, 40),
    "150 structures": (USUAL, 150, 4, 40),
    "600 slices": ("600 slices", 15, 4, 4),
}
GOALS = [Goal(structure="Organ*", metric=metric, at_most=60) for metric in ("mean", "max")]
DOSE_GRID = Grid.axial((100, 100, 100), (2.5,) * 3)


def write_patient(day, structures, folder):
    patient, grid, chance = Patient(), day.planning.grid, np.random.default_rng(0)
    planning, cbct = planning_ct_slices(day.planning, patient), cbct_slices(day.cbct, patient)
    body = find_body(torch.from_numpy(day.planning.hu), grid.spacing_mm).numpy()
    drawn = [Roi("Body", "EXTERNAL", Roi.around(body, grid, 50))]
    drawn.append(Roi("PTV", "PTV", ball_polygons(30, (0, 0, 0), heights_of(grid))))
    for number in range(2, structures):
        ball = ball_polygons(chance.uniform(6, 25), chance.uniform(-30, 30, 3), heights_of(grid))
        drawn.append(Roi(f"Organ {number}", "ORGAN", ball))
    contours = structure_set(planning, drawn)
    plan = course_plan([beam(gantry=degrees) for degrees in range(0, 360, 40)], planning[0], contours, 40)
    dose = plan_rtdose(Dose(72 * np.exp(-sum((mm / 60) ** 4 for mm in coordinates(DOSE_GRID))), DOSE_GRID), plan)
    save([*cbct, online_match(cbct, planning, day.cbct_to_planning)], folder / "cbct")
    return save([*planning, contours, plan, dose], folder / "planning")[-2:]


def store_the_day(folder):
    fraction = course_folders._fraction_in(folder / "day", [course_folders._planning_in(folder / "planning", Config())])
    return course_folders._computed(fraction, folder / "stored")


def sum_as_the_node_does(folder, day, count):
    """It adds up the stored doses of the day again after each fraction. Return the CPU seconds and the peak MB."""
    planning = course_folders._planning_in(folder / "planning", Config())
    days = (ComputedDay(day.folder, day.figures) for _ in range(count))
    accumulate(CourseSum([GivenFraction(None, planning, each, scanned=True) for each in days]), GOALS)
    return sum(os.times()[:2]), peak_megabytes(os.getpid())


def in_a_new_process(work, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def measure(day, name, folder):
    ct, structures, fractions, summed = SIZES[name]
    plan, dose = write_patient(resized(day, ct), structures, folder)
    planning, companions = folder / "planning", ("--companion", "contours", "--companion", "deformation")
    timed(f"convert, {name}", "convert", folder / "cbct", "--planning", planning, "--out", folder / "day", *companions)
    timed(f"dose calculate, {name}", "dose", "calculate", plan, "--ct", planning, "--out", folder / "dose.dcm")
    os.link(dose, folder / "day" / dose.name)
    options = []
    for number in range(fractions):
        (folder / str(number)).symlink_to(folder / "day")
        options += ["--fraction", folder / str(number)]
    timed(f"dose accumulate, {name}", "dose", "accumulate", "--planning", planning, *options, "--out", folder / "sum")
    cpu_s, peak_mb = in_a_new_process(sum_as_the_node_does, folder, store_the_day(folder), summed)
    print(f"The node's sum of {summed} fractions, {name}: {cpu_s:.0f} CPU s, {peak_mb / 1000:.1f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", metavar="SIZE", help=f"of: {', '.join(SIZES)}")
    names, day = parser.parse_args().sizes or SIZES, phantom_fraction(seed=1)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            measure(day, name, Path(folder))


if __name__ == "__main__":
    main()
