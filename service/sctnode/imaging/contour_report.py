"""What became of each planned structure, and how far the deformation can be trusted. None of it holds a job."""

from dataclasses import dataclass

from sctnode.imaging.findings import Finding
from sctnode.imaging.structure_rules import Action


@dataclass(frozen=True)
class StructureReport:
    """A figure is None where there was nothing to measure."""

    name: str
    action: Action
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # why it must be checked, slice by slice
    planned_cc: float | None = None
    today_cc: float | None = None
    shift_mm: tuple[float, ...] | None = None  # of its centre: to the patient's left, back and head
    outside_percent: float | None = None  # of the planned structure, outside the field of view
    jacobian: tuple[float, ...] | None = None  # the least and the most inside it
    inverse_error_mm: float | None = None
    match: float | None = None  # along its surface: 1 is perfect, and 0 none

    @property
    def change_percent(self) -> float | None:
        return 100 * (self.today_cc / self.planned_cc - 1) if self.planned_cc and self.today_cc is not None else None

    @property
    def distance_mm(self) -> float | None:
        return None if self.shift_mm is None else float(sum(mm**2 for mm in self.shift_mm) ** 0.5)

    @property
    def summary(self) -> str:
        """For the structure's description, and for the command line."""
        parts = [f"DOUBTFUL: {' '.join(self.doubts)}"] if self.doubts else []
        parts.append({"deform": "Deformed by software.", "rigid": "As planned.", "omit": "Left out."}[self.action])
        if self.action == "deform" and self.change_percent is not None:
            parts.append(f"Volume {self.change_percent:+.1f}%, centre moved by {self.distance_mm:.1f} mm.")
        if round(self.outside_percent or 0):
            parts.append(f"{self.outside_percent:.0f}% is outside the field of view.")
        return " ".join([*parts, *self.notes])


@dataclass(frozen=True)
class ContourReport:
    checks: tuple[Finding, ...]  # of the deformation as a whole; one that fails makes every deformed structure doubtful
    structures: tuple[StructureReport, ...]

    @property
    def deformation_doubts(self) -> tuple[str, ...]:
        return tuple(check.problem for check in self.checks if check.problem)

    @property
    def doubtful_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.structures if each.doubts)
