"""Pass or fail for one model at one body site. `evaluate` and `model commission` both judge by this."""

from dataclasses import dataclass

from sctnode.config.commissioning import Tolerances
from sctnode.coverage import ScanType
from sctnode.dicom.imaging_protocol import ImagingProtocol

SIMULATED = "The CBCTs are simulated."
SELF_TEST = "report.self-test.npz"  # the file beside a report's JSON


@dataclass(frozen=True)
class ProtocolFigures:
    """Of a site's patients with one imaging protocol, whose errors the means of the whole site could hide."""

    protocol: ImagingProtocol
    patients: int  # whom the checks would not hold, and whose dose is therefore judged
    mae_hu: float | None
    path_error_mm: float | None
    surviving_changes_percent: float | None


@dataclass(frozen=True)
class SiteFigures:
    """A figure of None could not be measured, and fails."""

    site: str
    patients: int
    protocols: tuple[ProtocolFigures, ...]  # simulated scans and SynthRAD's name none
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
        return [
            Criterion("Held-out patients", found.patients, limits.patients, True),
            *self._image_criteria(found),
            Criterion(
                "Target dose deviation, worst (%)", found.target_dose_percent, limits.target_dose_percent, False, 2
            ),
            Criterion("Gamma 2%/2 mm, worst (%)", found.gamma_percent, limits.gamma_percent, True, 1),
            Criterion("Jobs held (%)", found.held_percent, limits.held_percent, False, 1),
            Criterion("Imaging protocols that pass by themselves", len(self._passed_protocols), 1, True),
        ]

    @property
    def protocol_criteria(self) -> dict[ScanType, list[Criterion]]:
        least = self.tolerances.protocol_patients
        return {
            ScanType(self.figures.site, each.protocol): [
                Criterion("Patients who would not be held", each.patients, least, True),
                *self._image_criteria(each),
            ]
            for each in self.figures.protocols
        }

    @property
    def failures(self) -> list[str]:
        return _failures(self.figures.site, self.criteria)

    @property
    def protocol_failures(self) -> list[str]:
        """They leave a protocol uncovered, and do not fail the site."""
        return [text for each, criteria in self.protocol_criteria.items() for text in _failures(str(each), criteria)]

    @property
    def scan_types(self) -> set[ScanType]:
        """All that were evaluated."""
        return set(self.protocol_criteria)

    @property
    def passed_scan_types(self) -> set[ScanType]:
        return set() if self.failures else self._passed_protocols

    @property
    def _passed_protocols(self) -> set[ScanType]:
        return {each for each, criteria in self.protocol_criteria.items() if all(one.passed for one in criteria)}

    def _image_criteria(self, found: SiteFigures | ProtocolFigures) -> list[Criterion]:
        limits, surviving = self.tolerances, found.surviving_changes_percent
        return [
            Criterion("MAE, mean (HU)", found.mae_hu, limits.mae_hu, False, 1),
            Criterion("Water-equivalent path error, mean (mm)", found.path_error_mm, limits.path_error_mm, False, 2),
            Criterion("Inserted changes that survive (%)", surviving, limits.surviving_changes_percent, True, 1),
        ]


def _failures(subject: str, criteria: list[Criterion]) -> list[str]:
    failed = (each for each in criteria if not each.passed)
    return [f"{subject}: {each.title} is {each.result}, and must be {each.tolerance}." for each in failed]
