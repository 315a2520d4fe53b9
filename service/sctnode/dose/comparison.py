"""Comparing two doses: gamma, the mean difference, and each structure's histogram."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from sctnode.dicom.files import open_dataset
from sctnode.dicom.headers import Header
from sctnode.dicom.structures import read_structures
from sctnode.dicom.summarising import header_of
from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import HistogramPair, histograms
from sctnode.dose.gamma import pass_rate
from sctnode.dose.records import (
    CRITERIA,
    THRESHOLD_PERCENT,
    Agreement,
    Comparison,
    Criterion,
    PassRate,
    Role,
    StructureComparison,
)
from sctnode.dose.rtdose import read_dose, require_comparable
from sctnode.errors import Refused
from sctnode.imaging.contours import Structure
from sctnode.imaging.volume import Floats, Mask

LEAST_COVERED_PERCENT = 50
WHOLE_PERCENT = 99
NOT_TISSUE = ("SUPPORT", "FIXATION", "BOLUS", "MARKER", "ISOCENTER", "REGISTRATION")
NEXT_TO_NOTHING = 1e-3  # of the maximum: a deviation in percent of less than this means nothing


@dataclass(frozen=True, eq=False)
class DosePair:
    """Two doses, and the reference voxels at which they are compared."""

    reference: Dose
    evaluated: Dose
    maximum: float
    threshold_percent: float
    points: Mask
    covered_percent: float
    difference: Floats  # on the reference grid

    @classmethod
    def of(
        cls, reference: Dose, evaluated: Dose, threshold_percent: float = THRESHOLD_PERCENT, within: Mask | None = None
    ) -> "DosePair":
        values = reference.values if within is None else reference.values * within
        maximum = float(values.max())
        if maximum <= 0:
            raise Refused("The reference dose is zero everywhere, so there is nothing to compare.")
        points = (values >= maximum * threshold_percent / 100) & (values > 0)
        difference = evaluated.on(reference.grid) - reference.values
        covered = float(100 * np.isfinite(difference[points]).mean())
        if covered < LEAST_COVERED_PERCENT:
            raise Refused(
                f"The evaluated dose's grid holds only {covered:.0f}% of the reference dose above the threshold. "
                "Compute both on grids that cover the treated volume."
            )
        return cls(reference, evaluated, maximum, threshold_percent, points, covered, difference)

    def agreement(self, criteria: Sequence[Criterion] = CRITERIA) -> Agreement:
        doses = self.reference, self.evaluated
        rates = tuple(PassRate(each, pass_rate(*doses, self.points, each, self.maximum)) for each in criteria)
        percent = self.difference[self.points & np.isfinite(self.difference)].astype(float) * (100 / self.maximum)
        means = float(percent.mean()), float(np.abs(percent).mean())
        return Agreement(rates, self.threshold_percent, int(self.points.sum()), self.covered_percent, *means)


@dataclass(frozen=True, eq=False)
class Compared:
    figures: Comparison
    doses: DosePair
    histograms: Sequence[HistogramPair]


def compare_files(
    reference: Path,
    evaluated: Path,
    structures: Path | None = None,
    criteria: Sequence[Criterion] = CRITERIA,
    threshold_percent: float = THRESHOLD_PERCENT,
    model_sha256: str | None = None,
) -> Compared:
    first, second = read_dose(reference, "reference dose"), read_dose(evaluated, "evaluated dose")
    require_comparable(first, second)
    drawn = structures_for(structures, first.header, "doses") if structures else ()
    doses = DosePair.of(first.dose, second.dose, threshold_percent)
    agreement, pairs = doses.agreement(criteria), histograms(drawn, first.dose, second.dose)
    rows = tuple(_structure_row(pair, doses.maximum) for pair in pairs)
    notes = [*_partly_covered(doses, rows), *left_out(drawn, pairs, "a dose grid")]
    if first.header.sop_instance_uid == second.header.sop_instance_uid:
        notes.append("The two files have the same SOPInstanceUID. Check that they are not one dose, given twice.")
    unit, mean = "Gy" if first.units == "GY" else "relative", agreement.mean_difference_percent * doses.maximum / 100
    return Compared(Comparison(unit, doses.maximum, mean, agreement, rows, tuple(notes), model_sha256), doses, pairs)


def structures_for(path: Path, owner: Header, what: str) -> tuple[Structure, ...]:
    """The structures that are volumes in the patient, if they are of the patient and the frame that `owner` is."""
    drawn = read_structures(path, owner.frame_uid).structures
    if (dataset := open_dataset(path)) and header_of(dataset).identity.patient_id != owner.identity.patient_id:
        raise Refused(f"The structure set and the {what} have different PatientIDs. Check whose they are.")
    drawn = tuple(structure for structure in drawn if structure.slabs and structure.kind not in NOT_TISSUE)
    if not drawn:
        raise Refused(f"The structure set has no contours in the frame of reference of the {what}. Give the plan's.")
    return drawn


def role_of(structure: Structure) -> Role:
    return "body" if structure.is_body else "target" if structure.is_target else "organ"


def left_out(structures: Sequence[Structure], pairs: Sequence[HistogramPair], of: str) -> Iterator[str]:
    counted = [pair.structure for pair in pairs]
    if names := [structure.name for structure in structures if structure not in counted]:
        yield f"Left out, since they lie outside {of}: {', '.join(names)}."


def _partly_covered(doses: DosePair, rows: Sequence[StructureComparison]) -> Iterator[str]:
    if doses.covered_percent < 100:
        yield (
            f"The evaluated grid holds {doses.covered_percent:.1f}% of the reference points. "
            "Of the rest, those near its edge count towards gamma."
        )
    if parts := [f"{row.name} ({row.covered_percent:.0f}%)" for row in rows if row.covered_percent < WHOLE_PERCENT]:
        yield f"Only the part inside both dose grids is counted of: {', '.join(parts)}."


def _structure_row(pair: HistogramPair, maximum: float) -> StructureComparison:
    first, second = pair.reference.figures, pair.evaluated.figures
    deviations = {
        name: 100 * (getattr(second, name) / value - 1) if value > NEXT_TO_NOTHING * maximum else None
        for name, value in asdict(first).items()
    }
    volume_cc = max(pair.structure.volume_cc, 1e-9)
    covered = min(100 * pair.volume_cc / volume_cc, 100)
    return StructureComparison(
        pair.structure.name, role_of(pair.structure), volume_cc, covered, first, second, deviations
    )
