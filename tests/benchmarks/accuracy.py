"""Errors against a known truth, of the calibration alone and of a model.

    python tests/benchmarks/accuracy.py [--model BUNDLE] [--picture FILE | CASE_DIR...]

Without cases it uses six generated heads. A case holds `cbct/`, `change.mha` (the truth less the planning CT) and
`regions.mha` (0 around the body, 1 to 6 in it, of which 2 is lost tissue), and has `planning/` beside it.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
import SimpleITK as sitk
import torch

from sctmodels.inference import load_model
from sctmodels.metrics import mean_absolute_error_hu, path_error_mm
from sctnode.conversion import convert
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.conversion.synthesis import synthesise
from sctnode.demo.phantom import phantom_fraction
from sctnode.dicom.exports import open_export
from sctnode.dicom.reading import read_planning_ct
from sctnode.imaging.body import filled
from sctnode.imaging.resampling import resample
from sctnode.imaging.volume import Volume

LOST = 2
SEEDS = range(5_000_000, 5_000_006)


def calibration_alone():
    """A model whose correction is zero."""
    model = load_model(device="cpu")
    for network in model.networks.values():
        network.head.weight.data.zero_()
        network.head.bias.data.zero_()
    return model


def errors(hu, truth, body, rays, spacing_mm):
    hu, truth, body, rays = (
        torch.as_tensor(array) for array in (hu.clip(-1000, 3071), truth.clip(-1000, 3071), body, rays)
    )
    classes = {
        "all": body,
        "soft": body & (truth.abs() <= 150),
        "bone": body & (truth > 150),
        "air": body & (truth < -150),
    }
    figures = {name: mean_absolute_error_hu(hu, truth, mask) for name, mask in classes.items()}
    return figures | {"path_mm": path_error_mm(hu, truth, rays, spacing_mm)}


def score_case(case, model):
    """Through the whole conversion, so the alignment is the REG's or our own."""
    planning = read_planning_ct(open_export(case / "cbct", case.parent / "planning").planning)
    change, regions = (sitk.GetArrayFromImage(sitk.ReadImage(case / name)) for name in ("change.mha", "regions.mha"))
    with tempfile.TemporaryDirectory() as out:
        result = convert(case / "cbct", case.parent / "planning", out, model)
        hu = sitk.GetArrayFromImage(sitk.ReadImage(list(map(str, result.files)), sitk.sitkFloat32))
    rays = (regions > 0) & (regions < 7)
    truth = planning.hu.clip(-1000) + change
    return errors(hu, truth, rays & (regions != LOST), rays, planning.grid.spacing_mm) | {
        "held": len(result.hold_reasons)
    }


def score_generated(day, model):
    result = synthesise(day.cbct, day.planning, day.cbct_to_planning, model)
    calibrated = calibrate_cbct(
        aligned_inputs(placed(day), day.planning, model.card.preprocessing, torch.device("cpu"))
    )
    hu, truth = result.volume.hu[calibrated.inputs.box], day.today.hu[calibrated.inputs.box]
    body = filled(torch.from_numpy(truth > -500) & (calibrated.patient == 1)) & (calibrated.in_view == 1)
    held = sum(bool(finding.problem) for finding in result.findings)
    return errors(hu, truth, body, body, day.planning.grid.spacing_mm) | {"held": held}


def placed(day):
    return Volume(day.cbct.hu, day.cbct.grid.moved(day.cbct_to_planning))


def draw(day, model, path):
    """An axial and a coronal slice through where most tissue has become air."""
    synthetic = synthesise(day.cbct, day.planning, day.cbct_to_planning, model).volume
    volumes = {"Planning CT": day.planning, "CBCT (simulated)": resample(placed(day), day.today.grid)}
    volumes |= {"Synthetic CT": synthetic, "Truth": day.today}
    opened = (
        filled(torch.from_numpy(day.today.hu > -300)) & torch.from_numpy(day.planning.hu - day.today.hu > 800)
    ).float()
    z, y, _ = np.unravel_index(
        int(torch.nn.functional.avg_pool3d(opened[None], (3, 11, 11), 1, (1, 5, 5)).argmax()), opened.shape
    )
    columns = []
    for title, volume in volumes.items():
        both = np.vstack([np.full((24, volume.hu.shape[2]), -1000), volume.hu[z], volume.hu[::-1, y].repeat(3, 0)])
        grey = ((both[:, 56:-56] + 700) / 1700 * 255).clip(0, 255).astype(np.uint8)
        columns.append(cv2.putText(grey, title, (12, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255, 1, cv2.LINE_AA))
    cv2.imwrite(str(path), np.hstack(columns))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--picture", type=Path)
    options = parser.parse_args()
    models = {"calibration alone": calibration_alone(), "model": load_model(options.model, "cpu")}
    if options.picture:
        return draw(phantom_fraction(SEEDS[0]), models["model"], options.picture)
    days = [] if options.cases else list(map(phantom_fraction, SEEDS))
    for name, model in models.items():
        rows = {case.name: [score_case(case, model)] for case in options.cases}
        for label, scores in (rows or {"generated": [score_generated(day, model) for day in days]}).items():
            print(label, name, {key: round(float(np.mean([row[key] for row in scores])), 2) for key in scores[0]})


if __name__ == "__main__":
    main()
