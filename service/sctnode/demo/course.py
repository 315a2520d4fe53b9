"""The files that the demo's linac sends: four weeks of a shrinking phantom, and the first days of a steady one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
from pydicom import Dataset

from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.demo.example_plans import treatment_record
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, save
from sctnode.demo.phantom_course import ShrinkingPhantom
from sctnode.demo.planning import TIGHT_PLAN, Planned, PlanningSystem

LOSSES_MM = (0, 1.2, 2.4, 3.6, 5.5)
FRACTIONS_APART = 5
MISMATCHED, MISMATCH_MM = 16, 10
STEADY_FRACTIONS = 3
SCANNED_AT, TREATED_AT = time(9), time(9, 10)


@dataclass(frozen=True)
class Visit:
    fraction: int
    files: tuple[Path, ...]  # a patient's first also brings the planning CT, its structures, its plan and its dose
    mismatched: bool


class _Treatment:
    def __init__(
        self, patient: Patient, label: str, fractions: int, ct: list[Dataset], system: PlanningSystem, folder: Path
    ) -> None:
        self._patient, self._folder, self._ct, self._given = patient, folder, ct, 0
        self._days: list[date] = np.busday_offset([date.today()], np.arange(-fractions, 0), "forward").tolist()
        _date(ct, self._days[0] - timedelta(days=7))
        self._planned: Planned = system.plan(ct, label, folder / "planning")

    def visit(self, number: int, scan: SimulatedFraction, until: int) -> Visit:
        """The CBCT of that fraction, with the treatment records up to the fraction `until`."""
        cbct, match = cbct_slices(scan.cbct, self._patient), scan.cbct_to_planning.copy()
        _date(cbct, self._days[number - 1])
        match[0, 3] += MISMATCH_MM * (number == MISMATCHED)
        files = save([*cbct, online_match(cbct, self._ct, match)], self._folder / "cbct" / f"fraction-{number}")
        records = [
            treatment_record(self._planned.plan, datetime.combine(self._days[at], TREATED_AT), at + 1)
            for at in range(self._given, until)
        ]
        first, self._given = () if self._given else self._planned.files, until
        files = (*first, *save(records, self._folder / "records"), *files)
        return Visit(number, files, number == MISMATCHED)


class DemoCourse:
    def __init__(self, folder: Path, spacing_mm: tuple[float, ...]) -> None:
        phantom = ShrinkingPhantom(spacing_mm)
        self._scans = phantom.fractions(LOSSES_MM)
        self._first = next(self._scans)
        self.planning_system = PlanningSystem(phantom, self._first.planning)
        last = 1 + FRACTIONS_APART * (len(LOSSES_MM) - 1)
        self._shrinking = self._treatment(Patient(name="Phantom^Shrinking"), TIGHT_PLAN, last, folder)
        self._steady = self._treatment(
            Patient("PHANTOM-002", "Phantom^Steady"), "Neck 2", STEADY_FRACTIONS, folder / "steady"
        )

    def visits(self) -> Iterator[Visit]:
        yield self._shrinking.visit(1, self._first, 1)
        for week, scan in enumerate(self._scans, 1):
            yield self._shrinking.visit(number := 1 + FRACTIONS_APART * week, scan, number)
        yield self._steady.visit(1, self._first, STEADY_FRACTIONS)

    def _treatment(self, patient: Patient, label: str, fractions: int, folder: Path) -> _Treatment:
        ct = planning_ct_slices(self._first.planning, patient)
        return _Treatment(patient, label, fractions, ct, self.planning_system, folder)


def _date(series: Sequence[Dataset], day: date) -> None:
    for image in series:
        image.SeriesDate = image.AcquisitionDate = image.ContentDate = f"{day:%Y%m%d}"
        image.SeriesTime = image.AcquisitionTime = image.ContentTime = f"{SCANNED_AT:%H%M%S}"
