"""How a plan's dose changes from the planning CT to a synthetic CT, by one engine on both."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from sctnode.config.dose import DoseSettings
from sctnode.dicom.files import Paths
from sctnode.dose.anatomy import Anatomy
from sctnode.dose.comparison import DosePair, role_of
from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import Histogram
from sctnode.dose.planning import PatientScan, Planning
from sctnode.dose.records import NO_SUBSTITUTE, PLANNING_CONTOURS, DoseChange, StructureChange
from sctnode.errors import Refused
from sctnode.imaging.contours import Structure


@dataclass(frozen=True, eq=False)
class StructureDoses:
    """The planned dose on the planned contour, and today's on today's."""

    planned: Histogram
    today: Histogram
    todays_contour: Structure
    covered_percent: float


def recalculate(
    plan_file: Path, planning: Paths, synthetic: Paths, structures: Path | None, settings: DoseSettings
) -> DoseChange:
    """On the planning contours."""
    planned = Planning(plan_file, PatientScan.among(planning, "planning CT"), structures, settings)
    today = PatientScan.among(synthetic, "synthetic CT")
    doses = engine_doses(planned, today)
    change = change_between(planned, *doses, structure_doses(planned, planned.ct, Anatomy(), *doses))
    return replace(change, notes=(*change.notes, *planned.engine_notes, *[PLANNING_CONTOURS] * bool(change.structures)))


def engine_doses(planning: Planning, today: PatientScan) -> tuple[Dose, Dose]:
    """The engine's dose of the whole plan on either scan. Today's is on the planned one's grid, and beyond."""
    planning.require_base_of(today)
    planned = planning.planned_engine_dose
    if not (planned.values * planning.ct.dose_grid[1]).any():
        raise Refused("The plan's beams miss the patient. Check that it belongs to this planning CT.")
    return planned, planning.engine_dose(today)


def structure_doses(
    planning: Planning, scan: PatientScan, anatomy: Anatomy, planned: Dose, today: Dose
) -> dict[Structure, StructureDoses]:
    """Of the planned structures that the planned dose's grid holds. `scan` has the patient that today's count in."""
    found = {}
    for each in planning.structures:
        contour = anatomy.deformed[each.number].structure if each.number in anatomy.deformed else each
        before, after = planning.ct.samples_of(each, planned.grid), scan.samples_of(contour, planned.grid)
        if before and after:
            found[each] = StructureDoses(
                before.histogram(planned), after.histogram(today), contour, after.covered_percent
            )
    return found


def change_between(
    planning: Planning, planned: Dose, today: Dose, structures: Mapping[Structure, StructureDoses]
) -> DoseChange:
    on_one_grid = Dose(np.nan_to_num(today.on(planned.grid)), planned.grid)
    doses = DosePair.of(planned, on_one_grid, within=planning.ct.body_on(planned.grid))
    targets = [each.planned.figures.dmean for structure, each in structures.items() if role_of(structure) == "target"]
    # A target of another plan, out in the low dose, must not set the scale.
    target_dose = max([mean for mean in targets if mean > doses.maximum / 2], default=None)
    rows = []
    for structure, each in structures.items():
        changes = np.subtract(astuple(each.today.figures), astuple(each.planned.figures))
        percent = (100 * changes / (target_dose or doses.maximum)).tolist()
        rows.append(StructureChange(structure.name, role_of(structure), each.today.volume_cc, *percent))
    notes = [f"The plan is {planning.label}.", NO_SUBSTITUTE]
    if outside := [each.name for each in planning.structures if each not in structures]:
        notes.append(f"Left out, since they lie outside the patient or the dose grid: {', '.join(outside)}.")
    if rows and not target_dose:
        notes.append("No target lies in the high dose, so the changes are in percent of the planned maximum.")
    return DoseChange(doses.agreement(), tuple(rows), tuple(notes))
