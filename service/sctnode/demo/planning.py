"""What the demo's planning system makes for the phantom: structures, a plan and its dose."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from sctnode.config.dose import DoseSettings
from sctnode.demo.example_plans import beam, course_plan
from sctnode.demo.examples import save, structure_set
from sctnode.demo.phantom_course import ShrinkingPhantom
from sctnode.dicom.rois import Roi
from sctnode.dicom.summarising import header_of
from sctnode.dose.body_grid import dose_grid
from sctnode.dose.distribution import Dose
from sctnode.dose.engine import plan_dose
from sctnode.dose.plans import read_plan
from sctnode.dose.rtdose_writing import encode_dose
from sctnode.imaging.volume import Mask, Volume

FRACTIONS, PRESCRIBED_GY = 30, 60
GANTRY_DEGREES = (20, 70, 120)
TARGET_MM = (-38, -14, 20)
SPARED, TIGHT_PLAN = "Parotid_R", "Neck"  # that plan only just meets its goal for that organ
HEADROOM = 1.002


@dataclass(frozen=True)
class Planned:
    files: tuple[Path, ...]
    plan: Dataset


class PlanningSystem:
    """It plans open fields from the target's side, with the node's own engine in place of a commissioned one."""

    def __init__(self, phantom: ShrinkingPhantom, ct: Volume) -> None:
        self._ct = ct
        self._shapes: dict[str, tuple[str, Mask, tuple[int, int, int]]] = {
            "Body": ("EXTERNAL", phantom.body, (70, 200, 100)),
            "PTV": ("PTV", phantom.organ(TARGET_MM, (26, 20, 17)), (255, 70, 70)),
            "CTV": ("CTV", phantom.organ(TARGET_MM, (21, 15, 12)), (255, 150, 190)),
            "Cord": ("ORGAN", phantom.cord, (200, 130, 255)),
            "Parotid_L": ("ORGAN", phantom.organ((-30, 8, 45), (22, 15, 10)), (255, 170, 40)),
            SPARED: ("ORGAN", phantom.organ((-30, 8, -45), (22, 15, 10)), (60, 190, 255)),
        }
        self._drawn = {
            name: Roi(name, kind, Roi.around(mask, ct.grid), colour)
            for name, (kind, mask, colour) in self._shapes.items()
        }
        self._dose: Dose | None = None
        self._beam_mu = 100.0

    def plan(self, slices: list[Dataset], label: str, folder: Path) -> Planned:
        """Every patient is the same phantom, so the dose is computed once."""
        structures = structure_set(slices, list(self._drawn.values()))
        files = save([*slices, structures], folder)
        isocentre = np.concatenate(self._drawn["PTV"].polygons).mean(0).round(1).tolist()
        fields = [beam((-30, 30), (-35, 35), gantry, isocentre=isocentre) for gantry in GANTRY_DEGREES]
        plan = course_plan(fields, slices[0], structures, FRACTIONS, label, PRESCRIBED_GY)
        if self._dose is None:
            self._normalise(*save([plan], folder))
        assert self._dose
        for each in plan.FractionGroupSequence[0].ReferencedBeamSequence:
            each.BeamMeterset = self._beam_mu
        dose_file = folder / "RTDOSE.dcm"
        dose_file.write_bytes(encode_dose(self._dose, files[0], [header_of(plan)], "of the demo's plan"))
        return Planned((*files, *save([plan], folder), dose_file), plan)

    @property
    def spared_goal_gy(self) -> float:
        assert self._dose
        return math.ceil(10 * HEADROOM * self._mean_gy(self._dose, SPARED)) / 10

    def _normalise(self, plan_file: Path) -> None:
        grid, _, region = dose_grid(self._ct)
        dose = plan_dose(read_plan(plan_file), self._ct, None, grid, region, DoseSettings())
        factor = PRESCRIBED_GY / self._mean_gy(dose, "PTV")
        self._dose, self._beam_mu = Dose(dose.values * np.float32(factor), grid), round(self._beam_mu * factor, 1)

    def _mean_gy(self, dose: Dose, name: str) -> float:
        return float(np.nanmean(dose.on(self._ct.grid)[self._shapes[name][1]]))
