"""What the export says of a held-out patient's treatment."""

from dataclasses import dataclass

from sctnode.commissioning.evaluation.originals import ExportedScans
from sctnode.dicom.structures import StructureSet, read_structures
from sctnode.dose.plans import CannotModel, Plan, read_plan
from sctnode.errors import Refused
from sctnode.imaging.contours import Structure

NOT_MODELLED = "The engine cannot model the plan: `sctnode dose calculate` says why."


@dataclass(frozen=True, repr=False)
class Planned:
    """`why_no_plan` goes into the report, so it quotes no file."""

    plan: Plan | None = None
    structures: StructureSet | None = None
    why_no_plan: str = "No export with a plan is at hand."

    @classmethod
    def of(cls, scans: ExportedScans) -> "Planned":
        pairing = scans.pairing
        drawn, planned = scans.file_of(pairing.structure_set), scans.file_of(pairing.plan)
        try:
            structures = read_structures(drawn, scans.planning.header.frame_uid) if drawn else None
        except Refused:
            return cls(why_no_plan="The structure set cannot be read.")
        if not planned:
            return cls(None, structures, "The export has no plan that is surely this CBCT's.")
        try:
            return cls(read_plan(planned), structures, "")
        except CannotModel:
            return cls(None, structures, NOT_MODELLED)
        except Refused:
            return cls(None, structures, "The plan cannot be used: `sctnode dose calculate` says why.")

    @property
    def targets(self) -> tuple[Structure, ...]:
        return self.structures.targets if self.structures else ()
