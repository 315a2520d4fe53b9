"""What an analysis has measured, and how that compares with a baseline. The node stores these, and needs no images."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from sctnode.commissioning.catphan.geometry import CATPHANS, CENTRE, PIN_DISTANCE_MM, SIDES
from sctnode.config.qa import QaSettings
from sctnode.dicom.imaging_protocol import ImagingProtocol

# The plain plastics of a drawn CT are a guess, and on the real scans an insert lay up to 32 HU off.
_DRAWN, _DRAWN_TOLERANCES = "drawn CT", 2


class Group(StrEnum):
    RAW = "Inserts, raw"
    SYNTHETIC = "Inserts, synthetic"
    UNIFORMITY = "Uniformity"
    GEOMETRY = "Geometry"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCOMPLETE = "incomplete"  # all that could be measured has passed


@dataclass(frozen=True)
class Synthetic:
    """The inserts after a conversion."""

    hu: dict[str, float]
    planning_hu: dict[str, float] | None  # in the phantom's planning CT; None where a drawn one stood in for it
    hold_reasons: tuple[str, ...]  # that a patient's job would get
    model_name: str
    model_hash: str
    method: int


@dataclass(frozen=True)
class Analysis:
    """It names no patient. A figure that could not be measured is left out."""

    phantom: str  # its model
    station: str
    protocol: ImagingProtocol
    at: datetime  # of the scan, or else of the analysis
    offset_mm: tuple[float, ...]  # of the inserts' module from the middle of the scan: to the left, back and head
    roll_degrees: float
    facing: str  # "head" or "feet", by the scan's patient position
    raw_hu: dict[str, float]
    synthetic: Synthetic
    uniformity_hu: dict[str, float]
    noise_hu: float | None
    distances_mm: dict[str, float]

    @property
    def subject(self) -> tuple[str, str, ImagingProtocol]:
        """Only analyses that agree in this can be compared."""
        return self.phantom, self.station, self.protocol


@dataclass(frozen=True)
class Reading:
    group: Group
    name: str
    value: float | None
    expected: float
    tolerance: float
    unit: str
    against: str  # where `expected` comes from
    passed: bool | None  # None if there is no value

    @property
    def difference(self) -> float | None:
        return None if self.value is None else self.value - self.expected


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    baseline_at: datetime | None
    readings: tuple[Reading, ...]
    analysis: Analysis

    @property
    def summary(self) -> str:
        against = f"the baseline of {self.baseline_at:%Y-%m-%d}" if self.baseline_at else "nominal values (no baseline)"
        failed, missing = ([each for each in self.readings if each.passed is state] for state in (False, None))
        parts = [
            f"{len(some)} of {len(self.readings)} readings {what} ({'; '.join(dict.fromkeys(r.group for r in some))})."
            for some, what in ((failed, "are out of tolerance"), (missing, "could not be measured in this scan"))
            if some
        ]
        return " ".join([f"Compared with {against}.", *(parts or ["Every reading is within tolerance."])])


def figures_of(analysis: Analysis) -> dict[tuple[Group, str], float]:
    uniform = analysis.uniformity_hu
    groups = {
        Group.RAW: analysis.raw_hu,
        Group.SYNTHETIC: analysis.synthetic.hu,
        Group.UNIFORMITY: {name: hu if name == CENTRE else hu - uniform[CENTRE] for name, hu in uniform.items()},
        Group.GEOMETRY: analysis.distances_mm,
    }
    return {(group, name): value for group, values in groups.items() for name, value in values.items()}


def judged(analysis: Analysis, baseline: Analysis | None, settings: QaSettings) -> Report:
    values, before, readings = figures_of(analysis), figures_of(baseline) if baseline else {}, []
    same_kind = baseline and (baseline.synthetic.planning_hu is None) == (analysis.synthetic.planning_hu is None)
    for group, name, expected, against in _without_a_baseline(analysis):
        if (group, name) in before and (same_kind or group is not Group.SYNTHETIC):
            expected, against = before[group, name], "baseline"
        value = values.get((group, name))
        tolerance, unit = (settings.phantom_mm, "mm") if group is Group.GEOMETRY else (settings.phantom_hu, "HU")
        if against == _DRAWN:
            tolerance *= _DRAWN_TOLERANCES
        passed = None if value is None else abs(value - expected) <= tolerance
        readings.append(Reading(group, name, value, expected, tolerance, unit, against, passed))
    states = {each.passed for each in readings}
    verdict = Verdict.FAILED if False in states else Verdict.INCOMPLETE if None in states else Verdict.PASSED
    return Report(verdict, baseline.at if baseline else None, tuple(readings), analysis)


def _without_a_baseline(analysis: Analysis) -> Iterator[tuple[Group, str, float, str]]:
    """Each reading, what is expected of it, and where that comes from."""
    inserts = next(each for each in CATPHANS if each.model == analysis.phantom).inserts
    planned = analysis.synthetic.planning_hu
    yield from ((Group.RAW, each.name, each.nominal_hu, "nominal") for each in inserts)
    for each in inserts:
        expected, against = (planned[each.name], "planning CT") if planned else (each.nominal_hu, _DRAWN)
        yield Group.SYNTHETIC, each.name, expected, against
    yield from ((Group.UNIFORMITY, name, 0, "nominal") for name in (CENTRE, *SIDES))
    yield from ((Group.GEOMETRY, side, PIN_DISTANCE_MM, "nominal") for side in SIDES)
