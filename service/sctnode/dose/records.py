"""The figures of a comparison or a recalculation. A process can read them without importing torch."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from sctnode.errors import Refused

FIGURES_FILE = "dose.json"
THRESHOLD_PERCENT = 10.0
NO_SUBSTITUTE = (
    "An estimate of the change, by a dose engine that is not the clinic's. It is no substitute for the planning system."
)
PLANNING_CONTOURS = "The contours are the planning ones: they do not follow today's anatomy."
TODAYS_CONTOURS = "The contours are today's. Margins such as a PTV stay where they were planned."

Role = Literal["target", "organ", "body"]


@dataclass(frozen=True)
class Criterion:
    dose_percent: float
    distance_mm: float
    local: bool = False

    @classmethod
    def parse(cls, written: str, local: bool = False) -> "Criterion":
        number = r"\s*(\d+\.?\d*|\.\d+)\s*"
        found = re.fullmatch(rf"{number}%?\s*/{number}(?:mm)?", written)
        if not found or not all(0.1 <= float(part) <= 20 for part in found.groups()):
            raise Refused(f"The criterion {written!r} is not percent/mm, such as 3/2, with each from 0.1 to 20.")
        return cls(float(found[1]), float(found[2]), local)

    @property
    def key(self) -> str:
        return f"gamma_{self.dose_percent:g}_{self.distance_mm:g}"

    def __str__(self) -> str:
        return f"{self.dose_percent:g}%/{self.distance_mm:g} mm {'local' if self.local else 'global'}"


CRITERIA = (Criterion(1, 1), Criterion(2, 2))


@dataclass(frozen=True)
class PassRate:
    criterion: Criterion
    percent: float


@dataclass(frozen=True)
class Agreement:
    """How two doses agree, over the reference voxels at or above the threshold.

    Percentages of dose are of the reference's maximum.
    """

    pass_rates: tuple[PassRate, ...]
    threshold_percent: float
    points: int
    covered_percent: float  # of those voxels; the others lie outside the evaluated grid
    mean_difference_percent: float  # evaluated minus reference
    mean_absolute_difference_percent: float


@dataclass(frozen=True)
class DoseFigures:
    d95: float
    dmean: float
    dmax: float


@dataclass(frozen=True)
class StructureComparison:
    name: str
    role: Role
    volume_cc: float
    covered_percent: float  # of its volume; the rest lies outside a dose grid, and is left out
    reference: DoseFigures
    evaluated: DoseFigures
    deviation_percent: dict[str, float | None]  # of each reference figure; None where that is next to nothing


@dataclass(frozen=True)
class Comparison:
    unit: str
    reference_maximum: float
    mean_difference: float
    agreement: Agreement
    structures: tuple[StructureComparison, ...]
    notes: tuple[str, ...]
    model_sha256: str | None = None  # of the model that made the synthetic CT under the evaluated dose
    label: str = ""  # the name that it was saved under

    @property
    def gamma_1_1(self) -> float | None:
        return self._usual_pass_rate(CRITERIA[0])

    @property
    def gamma_2_2(self) -> float | None:
        return self._usual_pass_rate(CRITERIA[1])

    @property
    def dvh_deviation_percent(self) -> float | None:
        """The mean size of the deviations that a plan is judged by: targets' D95, and organs' mean and maximum."""
        judged = {"target": ("d95",), "organ": ("dmean", "dmax"), "body": ()}
        deviations = [row.deviation_percent[name] for row in self.structures for name in judged[row.role]]
        sizes = [abs(deviation) for deviation in deviations if deviation is not None]
        return fmean(sizes) if sizes else None

    def _usual_pass_rate(self, criterion: Criterion) -> float | None:
        """The global pass rate at the usual threshold, or None, so that unlike figures are never averaged."""
        rates = self.agreement.pass_rates if self.agreement.threshold_percent == THRESHOLD_PERCENT else ()
        return next((rate.percent for rate in rates if rate.criterion == criterion), None)


@dataclass(frozen=True)
class StructureChange:
    """Today minus the plan, in percent of the planned target dose."""

    name: str
    role: Role
    volume_cc: float
    d95_change: float
    mean_change: float
    max_change: float


@dataclass(frozen=True)
class DoseChange:
    agreement: Agreement
    structures: tuple[StructureChange, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Exceeded:
    """A figure that is past one of the site's thresholds. The two have the same sign."""

    structure: str  # empty for a figure of the whole scan
    metric: str
    value: float
    unit: str
    threshold: float


def as_json(figures: Comparison | DoseChange) -> dict[str, Any]:
    """The figures as JSON, with each pass rate at the top as well, as `gamma_1_1` and so on."""
    return {rate.criterion.key: rate.percent for rate in figures.agreement.pass_rates} | asdict(figures)


def read_comparisons(paths: Iterable[Path]) -> list[Comparison]:
    """The figures that `sctnode dose compare` wrote, from JSON files or from the reports below folders."""
    files: dict[Path, None] = {}
    for path in paths:
        found = sorted(path.rglob(FIGURES_FILE)) if path.is_dir() else [path]
        if not found:
            raise Refused(f"{path} holds no {FIGURES_FILE}. Give a folder that `sctnode dose compare --report` wrote.")
        files |= dict.fromkeys(file.resolve() for file in found)
    return [_read_comparison(file) for file in files]


def _read_comparison(file: Path) -> Comparison:
    try:
        comparison = TypeAdapter(Comparison).validate_json(file.read_bytes())
    except (OSError, ValidationError):
        raise Refused(f"{file} cannot be read as figures of `sctnode dose compare`. Run that again.") from None
    return replace(comparison, label=file.parent.name if file.name == FIGURES_FILE else file.stem)
