"""Pass or fail for one model at one body site. `evaluate` and `model commission` both judge by this."""

from dataclasses import dataclass

from sctnode.config.commissioning import Tolerances
from sctnode.coverage import ScanType
from sctnode.dicom.imaging_protocol import ImagingProtocol

SIMULATED = "The CBCTs are simulated."
SELF_TEST = "report.self-test.npz"  # the file beside a report's JSON


@dataclass(frozen=True)
class ProtocolCount:
    protocol: ImagingProtocol
    patients: int


@dataclass(frozen=True)
class SiteFigures:
    """A figure of None could not be measured, and fails."""

    site: str
    patients: int
    protocols: tuple[ProtocolCount, ...]  # of those patients whose scans name one: simulated and SynthRAD's do not
    mae_hu: float | None
    path_error_mm: float | None
    surviving_changes_percent: float | None
    target_dose_percent: float | None
    gamma_percent: float | None
    held_percent: float


@dataclass(frozen=True)
class Criterion:
    title: str
    value: float | None
    limit: float
    at_least: bool
    digits: int = 0

    @property
    def passed(self) -> bool:
        return self.value is not None and (self.value >= self.limit if self.at_least else self.value <= self.limit)

    @property
    def result(self) -> str:
        return "not measured" if self.value is None else f"{self.value:.{self.digits}f}"

    @property
    def tolerance(self) -> str:
        return f"at {'least' if self.at_least else 'most'} {self.limit:g}"


@dataclass(frozen=True)
class Verdict:
    figures: SiteFigures
    tolerances: Tolerances

    @property
    def criteria(self) -> list[Criterion]:
        found, limits = self.figures, self.tolerances
        commonest = max((each.patients for each in found.protocols), default=0)
        return [
            Criterion("Held-out patients", found.patients, limits.patients, True),
            Criterion("Patients with one known imaging protocol", commonest, limits.protocol_patients, True),
            Criterion("MAE, mean (HU)", found.mae_hu, limits.mae_hu, False, 1),
            Criterion("Water-equivalent path error, mean (mm)", found.path_error_mm, limits.path_error_mm, False, 2),
            Criterion(
                "Inserted changes that survive (%)",
                found.surviving_changes_percent,
                limits.surviving_changes_percent,
                True,
                1,
            ),
            Criterion(
                "Target dose deviation, worst (%)", found.target_dose_percent, limits.target_dose_percent, False, 2
            ),
            Criterion("Gamma 2%/2 mm, worst (%)", found.gamma_percent, limits.gamma_percent, True, 1),
            Criterion("Jobs held (%)", found.held_percent, limits.held_percent, False, 1),
        ]

    @property
    def failures(self) -> list[str]:
        failed = (each for each in self.criteria if not each.passed)
        return [f"{self.figures.site}: {each.title} is {each.result}, and must be {each.tolerance}." for each in failed]

    @property
    def scan_types(self) -> set[ScanType]:
        """All that were evaluated."""
        return {ScanType(self.figures.site, each.protocol) for each in self.figures.protocols}

    @property
    def passed_scan_types(self) -> set[ScanType]:
        enough = (each for each in self.figures.protocols if each.patients >= self.tolerances.protocol_patients)
        return set() if self.failures else {ScanType(self.figures.site, each.protocol) for each in enough}
