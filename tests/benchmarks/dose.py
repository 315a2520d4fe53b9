"""Dose on the synthetic CT, the raw CBCT and the unchanged planning CT, each against dose on the truth.

    python tests/benchmarks/dose.py CASE_DIR... --plan RTPLAN [--model BUNDLE] [--cache DIR]

A case holds `cbct/`, `change.mha` (the truth less the planning CT) and `case.json`, and has `planning/` beside it.
The plan is moved to the isocentre, and four structures are generated around that. The row `ideal` is the truth in and
near the patient, with the planning CT's couch: the best that a synthetic CT can do which keeps that couch.
"""

import argparse
import hashlib
import json
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from sctmodels.inference import load_model
from sctnode.config.dose import DoseSettings
from sctnode.conversion import convert
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.dicom.exports import open_export
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.dose.body_grid import VOXEL_MM, dose_grid
from sctnode.dose.comparison import DosePair
from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import histograms
from sctnode.dose.engine import plan_dose
from sctnode.dose.plans import read_plan
from sctnode.imaging.contours import Slab, Structure
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import Volume

ROWS = ("synthetic", "raw", "planning", "ideal")
ISOCENTRE = (250.0, -285.0, -175.0)
SHAPES = (  # name, kind, centre from the isocentre and half axes in mm, and whether it tapers as an ellipsoid
    ("Target", "PTV", (0, 0, 0), (30, 28, 35), True),
    ("Cord", "ORGAN", (-2, 20, 0), (4, 4, 45), False),
    ("Left", "ORGAN", (48, 0, 20), (10, 15, 20), True),
    ("Right", "ORGAN", (-48, 0, 20), (10, 15, 20), True),
)


def generated_structures(isocentre):
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    for number, (name, kind, offset, (across, deep, long), tapers) in enumerate(SHAPES, 1):
        slabs = []
        for z in np.arange(0.5 - long, long):
            size = np.sqrt(1 - (z / long) ** 2) if tapers else 1
            ring = np.c_[across * size * np.cos(angles), deep * size * np.sin(angles), np.full(len(angles), z)]
            slabs.append(Slab((ring + offset + isocentre,), 0.5, 0.5))
        yield Structure(number, name, kind, (255, 0, 0), np.array([0.0, 0, 1]), tuple(slabs))


def synthetic_ct(case, model):
    with tempfile.TemporaryDirectory() as out:
        files = convert(case / "cbct", case.parent / "planning", out, model).files
        return sitk.GetArrayFromImage(sitk.ReadImage(list(map(str, files)), sitk.sitkFloat32))


def raw_cbct(case, export, planning, model):
    """Its values taken as HU, perfectly aligned, with the planning CT outside its field of view."""
    cbct = read_cbct(export.cbct)
    matrix = np.array(json.loads((case / "case.json").read_text())["cbct_to_planning"])
    calibrated = calibrate_cbct(
        aligned_inputs(
            Volume(cbct.hu, cbct.grid.moved(matrix)), planning, model.card.preprocessing, torch.device("cpu")
        )
    )

    hu = planning.hu.copy()
    hu[calibrated.inputs.box] = torch.where(
        calibrated.in_view > 0.5, calibrated.inputs.raw, calibrated.inputs.planning_hu
    ).numpy()
    return hu


def dose_on(hu, planning, plan, grid, region, options):
    settings = options.plan.read_bytes(), options.isocentre, options.voxel_mm
    file = options.cache / f"{hashlib.sha256(hu.tobytes() + repr(settings).encode()).hexdigest()}.npy"
    if not file.exists():
        started = time.process_time()
        dose = plan_dose(plan, Volume(hu, planning.grid), None, grid, region, DoseSettings())
        print(f"  (one recalculation: {time.process_time() - started:.0f} CPU s)", flush=True)
        np.save(file, dose.values)
    return Dose(np.load(file), grid)


def report(name, truth, dose, body, structures):
    agreement = DosePair.of(truth, dose, within=body).agreement()
    rates = ", ".join(f"{rate.criterion} {rate.percent:.2f}%" for rate in agreement.pass_rates)
    print(f"{name}: {rates}, mean difference {agreement.mean_difference_percent:+.2f}% at {agreement.points} points")
    for pair in histograms(structures, truth, dose):
        true, found = vars(pair.reference.figures), vars(pair.evaluated.figures)
        print(f"  {pair.structure.name:7}", *(f"{key} {100 * (found[key] / true[key] - 1):+.2f}%" for key in true))


def score(case, plan, model, options):
    export = open_export(case / "cbct", case.parent / "planning")
    planning = read_planning_ct(export.planning)
    true_hu = planning.hu.clip(-1000) + sitk.GetArrayFromImage(sitk.ReadImage(case / "change.mha"))
    grid, body, region = dose_grid(planning, options.voxel_mm)
    truth = dose_on(true_hu.astype(np.float32), planning, plan, grid, region, options)
    scans = {
        "synthetic": lambda: synthetic_ct(case, model),
        "raw": lambda: raw_cbct(case, export, planning, model),
        "planning": lambda: planning.hu,
        "ideal": lambda: np.where(
            resample(Volume(region.astype("f4"), grid), planning.grid).hu > 0.5, true_hu, planning.hu
        ),
    }
    for row in options.rows:
        dose = dose_on(scans[row](), planning, plan, grid, region, options)
        report(f"{case.name}, {row}", truth, dose, body, list(generated_structures(options.isocentre)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--plan", type=Path, required=True)
    parser.add_argument("--isocentre", type=float, nargs=3, default=ISOCENTRE)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--voxel-mm", type=float, default=VOXEL_MM)
    parser.add_argument("--cache", type=Path, help="keeps doses between runs; empty it when the engine changes")
    options = parser.parse_args()
    plan = read_plan(options.plan)
    plan = replace(plan, beams=[replace(beam, isocentre_mm=tuple(options.isocentre)) for beam in plan.beams])
    model = load_model(options.model, "cpu")
    with tempfile.TemporaryDirectory() as scratch:
        options.cache = options.cache or Path(scratch)
        options.cache.mkdir(parents=True, exist_ok=True)
        for case in options.cases:
            score(case, plan, model, options)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main()
