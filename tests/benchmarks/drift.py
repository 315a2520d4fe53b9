"""False alarms and misses of the drift rules, on generated patients who are scanned on two simulated imagers.

    python tests/benchmarks/drift.py [CACHE.json]

Each patient has two fractions. A wider patient gives more scatter and noise. The fault raises all attenuation by 20%.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sctmodels.design import Preprocessing
from sctmodels.simulation.changes import two_days
from sctmodels.simulation.detector import BeamPhysics
from sctmodels.simulation.generated import head_and_neck
from sctmodels.simulation.random_source import RandomSource
from sctmodels.simulation.scanner import Geometry, scan
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.config.qa import QaSettings
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.conversion.imager import imager_figures
from sctnode.demo.phantom import phantom_canvas
from sctnode.imaging.imager import ImagerFigures
from sctnode.imaging.volume import Volume
from sctnode.qa.drift import BASELINE_PATIENTS, NEW_PATIENTS, RUN, drift_across_patients, drift_within_patients

PATIENTS, DRAWS, SPACING_MM, FAULT = 16, 2000, (6.0, 4.0, 4.0), 1.2
BEAM = BeamPhysics(0.015, 0.7, 0.9, 70, 1, 0.03, 0.001, 0.6, 0.06, half_fan=False, short_arc=True)
IMAGERS = {"scatter corrected": BEAM, "scatter left in": replace(BEAM, scatter_ratio=1.5, scatter_removed=0)}


def figures(fraction, by=1.0):
    cbct = Volume((fraction.cbct.hu + 1000) * by - 1000, fraction.aligned_cbct.grid)
    inputs = aligned_inputs(cbct, fraction.planning, Preprocessing(), torch.device("cpu"))
    return vars(imager_figures(calibrate_cbct(inputs)))


def patient(seed, beam):
    """The figures of two fractions, and of the second with the fault."""
    canvas = phantom_canvas(seed, SPACING_MM)
    random, (planning, today) = canvas.random, two_days(canvas, head_and_neck(canvas))
    size, fractions = random.log_between(0.7, 1.4), []
    beam = replace(beam, scatter_ratio=beam.scatter_ratio * size, noise=beam.noise * size)
    isocentre_mm = np.array([random.around(20), random.around(20) - 5, random.around(30)])
    for anatomy in (planning, today):
        matrix = np.eye(4)
        matrix[:3, :3] = random.rotation((2, 2, 3)).as_matrix()
        matrix[:3, 3] = isocentre_mm + [random.around(5) for _ in range(3)]
        one_scanner = replace(canvas, random=RandomSource(1))
        made = scan(one_scanner, anatomy, Geometry(260, 170, 4, 4, 90, matrix), beam)
        fractions.append(SimulatedFraction.simulated(planning.numpy(), anatomy.numpy(), SPACING_MM, made))
    return [*map(figures, fractions), figures(fractions[1], FAULT)]


def main(cache=None):
    if cache and Path(cache).exists():
        measured = json.loads(Path(cache).read_text())
    else:
        measured = {name: [patient(seed, beam) for seed in range(PATIENTS)] for name, beam in IMAGERS.items()}
        if cache:
            Path(cache).write_text(json.dumps(measured))
    settings, random = QaSettings(), np.random.default_rng(0)
    for name, rows in measured.items():
        values = np.array([[list(each.values()) for each in row] for row in rows])
        print(f"{name}: air, water, noise, gain = {values[:, 0].mean(0).round(2)}")
        print(f"  SD between patients {values[:, 0].std(0).round(3)}")
        print(f"  largest change between fractions {abs(values[:, 1] - values[:, 0]).max(0).round(3)}")
        people = [[ImagerFigures(**each) for each in row] for row in rows]
        for what, day in (("no fault", 1), ("fault", 2)):
            alarms = np.zeros(3)
            for _ in range(DRAWS):
                order = [people[index] for index in random.permutation(PATIENTS)]
                old, new = order[:BASELINE_PATIENTS], order[-NEW_PATIENTS:]
                pairs = [(each[0], each[day]) for each in new[-RUN:]]
                alarms += [
                    bool(drift_within_patients(pairs[-1:], pairs[-1][0], settings)),
                    bool(drift_within_patients(pairs, pairs[-1][0], settings)),
                    bool(drift_across_patients([each[0] for each in old], [each[day] for each in new], settings)),
                ]
            print(f"  {what}: % of alarms after one scan, three scans, five new patients {100 * alarms / DRAWS}")


if __name__ == "__main__":
    main(*sys.argv[1:])
