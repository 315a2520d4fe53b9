"""Today's contours, each with its report."""

from dataclasses import dataclass

from sctnode.imaging.contour_report import ContourReport, StructureReport
from sctnode.imaging.contours import Points, Structure
from sctnode.imaging.findings import Finding


@dataclass(frozen=True, eq=False)
class TodaysStructure:
    structure: Structure  # on the synthetic CT's slices, with its planned number, name, type and colour
    report: StructureReport
    lines: tuple[Points, ...] = ()  # its points and open lines


@dataclass(frozen=True, eq=False)
class TodaysContours:
    checks: tuple[Finding, ...]
    structures: tuple[TodaysStructure, ...]  # those that are left out too

    @property
    def report(self) -> ContourReport:
        return ContourReport(self.checks, tuple(each.report for each in self.structures))

    @property
    def kept(self) -> tuple[TodaysStructure, ...]:
        return tuple(each for each in self.structures if each.report.action != "omit")
