"""The files that the demo's linac sends: a short course of one shrinking phantom."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from pydicom import Dataset

from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, save, structure_set
from sctnode.demo.phantom_course import ShrinkingPhantom
from sctnode.dicom.rois import Roi
from sctnode.imaging.volume import Grid

LOSSES_MM = (0, 1.2, 2.4, 3.6, 5.5)
DAYS_APART = 3
MISMATCHED, MISMATCH_MM = 4, 10
GANTRY_DEGREES = (20, 70, 120)


@dataclass(frozen=True)
class Visit:
    number: int
    files: tuple[Path, ...]  # the first also brings the planning CT, its structures and its plan
    mismatched: bool


def write_course(folder: Path, spacing_mm: tuple[float, ...]) -> Iterator[Visit]:
    phantom, patient = ShrinkingPhantom(spacing_mm), Patient()
    planning: list[Dataset] = []
    for number, fraction in enumerate(phantom.fractions(LOSSES_MM), 1):
        files: tuple[Path, ...] = ()
        if not planning:
            planning = planning_ct_slices(fraction.planning, patient)
            drawn = _structures(phantom, fraction.planning.grid)
            structures = structure_set(planning, list(drawn.values()))
            files = save([*planning, structures, _plan(drawn["PTV"], planning[0], structures)], folder / "planning")
        cbct = cbct_slices(fraction.cbct, patient)
        day = f"{datetime.now() - timedelta(days=DAYS_APART * (len(LOSSES_MM) - number)):%Y%m%d}"
        for image in cbct:
            image.SeriesDate = image.AcquisitionDate = image.ContentDate = day
        match = fraction.cbct_to_planning.copy()
        match[0, 3] += MISMATCH_MM * (number == MISMATCHED)
        files += save([*cbct, online_match(cbct, planning, match)], folder / "cbct" / f"fraction-{number}")
        yield Visit(number, files, number == MISMATCHED)


def _structures(phantom: ShrinkingPhantom, grid: Grid) -> dict[str, Roi]:
    shapes = (
        ("Body", "EXTERNAL", phantom.body, (70, 200, 100)),
        ("PTV", "PTV", phantom.target, (255, 70, 70)),
        ("Cord", "ORGAN", phantom.cord, (200, 130, 255)),
    )
    return {name: Roi(name, kind, Roi.around(mask, grid), colour) for name, kind, mask, colour in shapes}


def _plan(target: Roi, image: Dataset, structures: Dataset) -> Dataset:
    """Open fields from the target's side."""
    isocentre = np.concatenate(target.polygons).mean(0).round(1).tolist()
    fields = [beam((-30, 30), (-35, 35), gantry, isocentre=isocentre) for gantry in GANTRY_DEGREES]
    return rtplan(fields, image, structures)
