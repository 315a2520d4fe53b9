"""From a candidate to a pair: deformable registration, masking, and the verdict."""

from dataclasses import dataclass, replace

import torch

from sctmodels.arrays.filters import resize
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.cases import Case
from sctnode.commissioning.contact_sheet import write_picture
from sctnode.commissioning.deformation import Deformed, changed_anatomy, deform, edge_match
from sctnode.commissioning.pairs import Target
from sctnode.commissioning.records import PairRecord
from sctnode.commissioning.sources.candidates import Candidate, Scans
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.errors import Refused
from sctnode.imaging.resampling import values_on

PENDING = "pending"  # a pair waits here until it is known to be good, and gets its split
# Empirical limits, past which a pair is rejected.
LEAST_MATCH = 0.7  # the correlation of the two scans' edges
MOST_SHIFT_MM = 15
MOST_CHANGED_PERCENT = 25


def _objection(match: float, changed_percent: float, deformed: Deformed) -> str:
    if match < LEAST_MATCH:
        return (
            f"After deformable registration the edges match poorly ({match:.2f}, limit {LEAST_MATCH}). "
            "Look for motion, another posture or another patient."
        )
    if deformed.shift_mm > MOST_SHIFT_MM:
        return (
            f"The planning CT had to be deformed by {deformed.shift_mm:.0f} mm (limit {MOST_SHIFT_MM} mm), "
            "so it is no longer a trustworthy target. Look for another posture or another patient."
        )
    if changed_percent > MOST_CHANGED_PERCENT:
        return (
            f"{changed_percent:.0f}% of the body differs between the scans (limit {MOST_CHANGED_PERCENT}%). "
            "Look for changed anatomy, contrast agent or heavy artefacts."
        )
    return ""


@dataclass(frozen=True, repr=False)
class Registration:
    name: str
    candidate: Candidate
    out: TrainingSet
    device: torch.device

    def run(self) -> PairRecord:
        """A pair that passes is left in PENDING, both as a pair and as a case."""
        if not self.candidate.read:
            return PairRecord(self.name, reason=self.candidate.problem)
        try:
            return self._judged(self.candidate.read())
        except Refused as error:
            return PairRecord(self.name, reason=str(error))

    def _judged(self, scans: Scans) -> PairRecord:
        calibrated = calibrate_cbct(aligned_inputs(scans.cbct, scans.planning, self.out.preprocessing, self.device))
        grid, deformed = calibrated.inputs.grid, deform(scans.planning, calibrated)
        known = deformed.known
        if scans.outline:
            known &= values_on(grid, torch.from_numpy(scans.outline.hu).to(self.device), scans.outline.grid, 0) > 0.5
        changed = changed_anatomy(calibrated.hu, resize(deformed.hu, grid.shape), grid.spacing_mm)
        target = Target(calibrated, deformed.hu, known, changed)
        match = edge_match(calibrated.hu, target.hu, target.body & ~changed, grid.spacing_mm)
        changed_percent = 100 * float(changed[target.body].float().mean())
        write_picture(target, self.out.folder, self.name)
        record = PairRecord(
            self.name,
            "",
            "",
            scans.region(calibrated.inputs.box),
            scans.alignment,
            match,
            deformed.shift_mm,
            changed_percent,
            self.candidate.protocol,
        )
        if reason := _objection(match, changed_percent, deformed):
            return replace(record, reason=reason)
        target.write_pair(self.out.path(PENDING, self.name))
        Case.of(scans, target).write(self.out.path(PENDING, f"{self.name}.case"))
        return record
