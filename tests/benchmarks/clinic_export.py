"""A simulated clinic's export: generated heads, on a linac whose artefact no starter model has seen.

The artefact is a moire of oblique stripes, as from an anti-scatter grid. It is too fine for the calibration to remove.
"""

import math
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import torch

from sctmodels.simulation.canvas import Canvas
from sctmodels.simulation.changes import two_days
from sctmodels.simulation.detector import BeamPhysics
from sctmodels.simulation.generated import head_and_neck
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import Geometry, scan
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, save

SPACING_MM, SHAPE = (3.0, 1.3, 1.3), (44, 200, 176)
FIRST_SEED = 7_000_000
BEAM = BeamPhysics(0.02, 0.8, 0, 80, 1.2, 0.02, 0, 0.5, 0.05, half_fan=False, short_arc=True)


def with_moire(cbct, random):
    z, y, x = Canvas(tuple(cbct.values.shape), cbct.spacing_mm, random).axes_mm()
    angle, period_mm = math.radians(random.between(25, 40)), random.between(8, 10)
    phase = 2 * math.pi * (x * math.cos(angle) + y * math.sin(angle) + 0.15 * z) / period_mm + random.around(math.pi)
    floor = cbct.values.min()
    stripes = random.between(0.06, 0.09) * (cbct.values - floor).clamp(max=1100) * torch.sin(phase)
    return replace(cbct, values=(cbct.values + stripes).round())


def fraction(number):
    random = RandomSource(FIRST_SEED + number)
    canvas = Canvas(SHAPE, SPACING_MM, random)
    planning, today = two_days(canvas, head_and_neck(canvas))
    matrix = np.eye(4)
    matrix[:3, :3] = random.rotation((2, 2, 3)).as_matrix()
    matrix[:3, 3] = random.around(6), random.around(6), random.around(4)
    cbct = with_moire(scan(canvas, today, Geometry(240, 104, 1.2, 2.0, 200, matrix), BEAM), random)
    return SimulatedFraction.simulated(planning.numpy(), today.numpy(), SPACING_MM, cbct)


def a_week_later(slices):
    for each in slices:
        each.AcquisitionDate = f"{datetime.now() + timedelta(days=7):%Y%m%d}"
    return slices


def write_export(folder, truths, patients):
    """Half of the patients have a REG, and every third lies loose in one folder. Three more cannot be used."""
    truths.mkdir(parents=True)
    previous = None
    for number in range(patients + 3):
        day, patient = fraction(number), Patient(f"SIM{number:04}", f"Simulated^{number}")
        planning, cbct = planning_ct_slices(day.planning, patient), cbct_slices(day.cbct, patient)
        others = [online_match(cbct, planning, day.cbct_to_planning)] if number % 2 else []
        if number % 5 == 1:
            others += a_week_later(cbct_slices(day.cbct, patient))
        if number == patients:
            del cbct[20]
        elif number == patients + 1:
            cbct, others = cbct_slices(previous.cbct, patient), []
        elif number == patients + 2:
            cbct, others = [], []
        save([*planning, *cbct, *others], folder / (patient.patient_id if number % 3 else "loose"))
        np.save(truths / f"{patient.patient_id}.npy", day.today.hu.astype(np.int16))
        previous = day
    (folder / "notes.txt").write_text("Exported for commissioning.\n")
