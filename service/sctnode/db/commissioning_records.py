"""What a commissioning keeps beside its report."""

from dataclasses import dataclass
from datetime import date, datetime

from sctnode.coverage import ScanType


@dataclass(frozen=True)
class Terms:
    """The defaults are those of a commissioning from release 0.1.0, which covers nothing."""

    covers: tuple[ScanType, ...] = ()
    left_out: tuple[ScanType, ...] = ()  # in the report but not accepted, which ends an earlier commissioning of them
    failures: tuple[str, ...] = ()  # of the sites that it covers
    override_reason: str = ""
    review_on: date | None = None
    needs_second_signature: bool = False
    self_test_sha256: str = ""


@dataclass(frozen=True)
class Signature:
    physicist: str
    at: datetime
    actor: str  # who ran the command


@dataclass(frozen=True)
class SelfTestRun:
    at: datetime
    passed: bool
    outcome: str
