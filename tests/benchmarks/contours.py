"""What forty structures cost, and how often a contour is marked as doubtful when it is right and when it is not.

    TEST_DATA=... python tests/benchmarks/contours.py [SCENARIO ...]

The pairs are those of deformed_pairs.py. The structures are the body, the bones, the lungs or gas, and balls of 5 to
30 mm radius anywhere in the field of view. To make the contours wrong, a constant is added to the deformation.
"""

import sys
import tempfile
import time
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch
from deformed_pairs import SCENARIOS, deformed_pair

from sctmodels.inference import load_model
from sctnode.conversion.contours import todays_contours
from sctnode.conversion.synthesis import Synthesis, synthesise
from sctnode.demo.examples import Patient, planning_ct_slices, save, structure_set
from sctnode.dicom.companions.contours import contours_on
from sctnode.dicom.exports import CtSeries, open_instances
from sctnode.dicom.rois import Roi
from sctnode.dicom.slices import encode
from sctnode.dicom.structures import read_structures
from sctnode.dicom.writing import Images, Provenance
from sctnode.imaging.body import find_body
from sctnode.tuning import tune_collector

sys.path.append(str(Path(__file__).parents[1]))
from shapes import ball_polygons, heights_of

BALLS, ERRORS_MM = 37, (0, 3, 5)


def planned_rois(pair):
    planning, random = pair.day.planning, np.random.default_rng(0)
    body = find_body(torch.from_numpy(planning.hu), planning.grid.spacing_mm).numpy()
    masks = {"Body": body, "Bones": body & (planning.hu > 200), "Lungs": body & (planning.hu < -400)}
    rois = [Roi(name, "ORGAN", Roi.around(mask, planning.grid, 50)) for name, mask in masks.items()]
    for number, centre_mm in enumerate(pair.planned_points[:BALLS]):
        polygons = ball_polygons(random.uniform(5, 30), centre_mm, heights_of(planning.grid))
        rois.append(Roi(f"Ball {number}", "ORGAN", [polygon[::3] for polygon in polygons]))
    return rois


def seconds(synthesis, path, images):
    """To read, carry and encode the structures."""
    started = time.perf_counter()
    planned = read_structures(path)
    encode(contours_on(todays_contours(synthesis, planned), planned, images))
    return time.perf_counter() - started


def with_error(synthesis, error_mm):
    shift_mm = synthesis.deformation.shift_mm + error_mm / 3**0.5

    class Wrong(Synthesis):
        deformation = replace(synthesis.deformation, shift_mm=shift_mm)

    return Wrong(**{each.name: getattr(synthesis, each.name) for each in fields(synthesis)})


def measure(name, pair, synthesis, folder):
    slices, rois = planning_ct_slices(pair.day.planning, Patient()), planned_rois(pair)
    ct = CtSeries("planning CT", tuple(open_instances(save(slices, folder), "planning CT")))
    uids = tuple(each.SOPInstanceUID for each in slices)
    images = Images(slices[0], uids, pair.day.planning.grid, ct, Provenance(ct.first, "reg", 1, "none", False))
    alone, forty = save([structure_set(slices, rois[:1]), structure_set(slices, rois)], folder)
    _, body_s, all_s = (seconds(synthesis, path, images) for path in (alone, alone, forty))
    print(f"{name}: the body takes {body_s:.2f} s, and 39 more structures {all_s - body_s:.2f} s")
    reports = [todays_contours(with_error(synthesis, mm), read_structures(forty)).report for mm in ERRORS_MM]
    for error_mm, report in zip(ERRORS_MM, reports, strict=True):
        balls = report.structures[-BALLS:]
        own = sum(len(each.doubts) > len(report.deformation_doubts) for each in balls)
        print(f"  {error_mm} mm wrong: {own} of {BALLS} balls doubtful; whole match {report.checks[-1].value:.2f}")
    return reports


if __name__ == "__main__":
    tune_collector()
    torch.set_num_threads(1)
    model = load_model(device="cpu")
    for scenario in sys.argv[1:] or SCENARIOS:
        day = (made := deformed_pair(scenario)).day
        with tempfile.TemporaryDirectory() as scratch:
            measure(scenario, made, synthesise(day.cbct, day.planning, day.cbct_to_planning, model), Path(scratch))
