"""Which scans a model is commissioned for. The series of any other is marked NONCLINICAL."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.reasons import ReasonCode

NOT_COMMISSIONED = ReasonCode.NOT_COMMISSIONED.tag(
    "The model is not commissioned, so its series is marked NONCLINICAL."
)


@dataclass(frozen=True, order=True)
class ScanType:
    """A body site, scanned with one imaging protocol."""

    site: str
    protocol: ImagingProtocol

    def __str__(self) -> str:
        return f"{self.site} ({self.protocol})"


def listed(scan_types: Iterable[ScanType]) -> str:
    return "; ".join(map(str, sorted(scan_types))) or "nothing"


@dataclass(frozen=True)
class Acceptance:
    """The scans for which one commissioning is in force. It counts once its self-test has passed on the device."""

    commissioning_id: int
    scan_types: frozenset[ScanType]
    self_test: Path
    self_test_sha256: str
    self_test_problem: str | None = "The self-test has not been run."


@dataclass(frozen=True)
class Coverage:
    acceptances: tuple[Acceptance, ...] = ()
    why_none: str = NOT_COMMISSIONED  # the reason to give if there is no acceptance

    @property
    def scan_types(self) -> frozenset[ScanType]:
        return frozenset[ScanType]().union(*(each.scan_types for each in self.acceptances))

    def objection(self, scan_types: Sequence[ScanType]) -> str | None:
        """Why the series of a scan that is of all these types is NONCLINICAL, or None if it is not."""
        if not (self.acceptances and scan_types):
            return self.why_none
        if uncovered := set(scan_types) - self.scan_types:
            return ReasonCode.NOT_COVERED.tag(
                f"The model is not commissioned for this body site and imaging protocol: {listed(uncovered)}. "
                f"It is commissioned for: {listed(self.scan_types)}. The series is marked NONCLINICAL."
            )
        needed = (each for each in self.acceptances if each.scan_types.intersection(scan_types))
        problem = next(filter(None, (each.self_test_problem for each in needed)), None)
        return problem and ReasonCode.SELF_TEST_FAILED.tag(f"{problem} The series is marked NONCLINICAL.")


NO_COVERAGE = Coverage()
