"""The dose of the day: the planning system's own dose, changed by what the engine finds between the two scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation

from sctnode.dicom.headers import DELIVERED_ESTIMATE
from sctnode.dicom.profiles import NONCLINICAL
from sctnode.dose.anatomy import Anatomy
from sctnode.dose.comparison import role_of
from sctnode.dose.course_records import DayDose, StructureOfTheDay
from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import dose_axis
from sctnode.dose.plan_doses import whole_plan_dose
from sctnode.dose.planning import PatientScan, Planning
from sctnode.dose.recalculation import StructureDoses, change_between, engine_doses, structure_doses
from sctnode.dose.records import PLANNING_CONTOURS, TODAYS_CONTOURS, DoseChange
from sctnode.dose.rtdose_writing import ESTIMATE, encode_dose
from sctnode.dose.stored_doses import StoredDose
from sctnode.dose.warping import Warp
from sctnode.errors import Refused
from sctnode.imaging.contours import Structure

HIGH_DOSE_SHARE = 0.5  # of the maximum
FAINT_SHARE = 0.05  # of the maximum: in less dose than this, the ratio of two engines means little
MOST_LOCAL_SCALE = 2  # times the overall one
# Of the planning system's dose over a generic beam's. Linacs are calibrated at depths that differ by up to 1.5 times.
PLAUSIBLE_SCALES = 0.6, 1.7
ONE_FRACTION_TOLERANCE = 0.2  # a dose this near to that of one planned fraction is taken for one
DELIVERED = DELIVERED_ESTIMATE.removeprefix(f"{ESTIMATE} ")


@dataclass(frozen=True, eq=False)
class Day:
    """One fraction in Gy."""

    figures: DayDose
    dose: StoredDose
    structures: Mapping[Structure, StructureDoses]


def day_and_change(planning: Planning, scan: PatientScan, anatomy: Anatomy) -> tuple[Day | Refused, DoseChange]:
    """Without a planned dose that can be used, the day is the reason for that, and there is only the change."""
    day: Day | Refused
    try:
        day = dose_of_the_day(planning, scan, anatomy)
    except Refused as why:
        day, doses = why, engine_doses(planning, scan)
        change = change_between(planning, *doses, structure_doses(planning, scan, anatomy, *doses))
        doubts = anatomy.doubts
    else:
        planned, doubts = planning.fraction_dose, day.figures.doubts
        change = change_between(planning, planned, Dose(day.dose.today, planned.grid), day.structures)
    contours = TODAYS_CONTOURS if anatomy.to_today else PLANNING_CONTOURS
    return day, replace(change, notes=(*change.notes, *planning.engine_notes, contours, *doubts))


def dose_of_the_day(planning: Planning, scan: PatientScan, anatomy: Anatomy, dose_files: Sequence[Path] = ()) -> Day:
    """`dose_files` are of the whole plan on today's scan, by a planning system. They replace the engine."""
    planned = planning.fraction_dose
    today, doubts = _given(planning, scan, dose_files) if dose_files else _estimated(planning, scan)
    carried = today.values
    if anatomy.to_today:
        carried = Warp.of(planned.grid, anatomy.to_today, planned.grid)(today.values)
    structures = structure_doses(planning, scan, anatomy, planned, today)
    axis_gy = dose_axis(max(planned.values.max(), today.values.max()))
    rows = tuple(
        StructureOfTheDay(
            name=structure.name,
            role=role_of(structure),
            deformed=structure.number in anatomy.deformed,
            planned_cc=structure.volume_cc,
            volume_cc=each.todays_contour.volume_cc,
            covered_percent=each.covered_percent,
            outside_percent=anatomy.outside_percent.get(structure.name, 0),
            doubts=anatomy.deformed[structure.number].doubts if structure.number in anatomy.deformed else (),
            planned=each.planned.on_axis(axis_gy),
            today=each.today.on_axis(axis_gy),
        )
        for structure, each in structures.items()
    )
    figures = DayDose(planning.prescription.fractions, axis_gy, rows, (*anatomy.doubts, *doubts))
    return Day(figures, StoredDose(planned.values, today.values, carried, planned.grid), structures)


def encode_day(day: Day, planning: Planning, scan: PatientScan, nonclinical: bool) -> bytes:
    acquired = scan.series.first.acquired
    what = f"{DELIVERED} in 1 fraction{f', {acquired:%Y-%m-%d}' if acquired else ''}{f' {NONCLINICAL}' * nonclinical}"
    dose, image = Dose(day.dose.today, day.dose.grid), scan.series.slices[0].path
    return encode_dose(dose, image, [planning.header], what, planning.prescription.fraction_group)


def _given(planning: Planning, scan: PatientScan, dose_files: Sequence[Path]) -> tuple[Dose, tuple[str, ...]]:
    planning.require_base_of(scan)
    planned, fractions = planning.fraction_dose, planning.prescription.fractions
    given = whole_plan_dose(dose_files, planning.prescription, scan.series.first, "fraction's dose").on(planned.grid)
    known = np.isfinite(given)
    high = known & (planned.values > HIGH_DOSE_SHARE * planned.values.max())
    if not high.any():
        raise Refused("The fraction's RTDOSE does not reach the planned dose. Compute it on the plan's own dose grid.")
    scale = float(given[high].sum(dtype=float) / planned.values[high].sum(dtype=float)) / fractions
    implausible = f"The fraction's RTDOSE is {scale:.2f} times the planned one. Check that it is of all the fractions."
    if abs(scale * fractions - 1) < ONE_FRACTION_TOLERANCE and fractions > 1:
        raise Refused(implausible)
    partly = not known[planned.values > FAINT_SHARE * planned.values.max()].all()
    doubts: tuple[str, ...] = ("Its RTDOSE is smaller than the planned one, which stands in for the rest.",) * partly
    doubts += (implausible,) * (not PLAUSIBLE_SCALES[0] <= scale <= PLAUSIBLE_SCALES[1])
    return Dose(np.where(known, given / fractions, planned.values), planned.grid), doubts


def _estimated(planning: Planning, scan: PatientScan) -> tuple[Dose, tuple[str, ...]]:
    planned, fractions = planning.fraction_dose, planning.prescription.fractions
    before, after = (np.nan_to_num(each.on(planned.grid)) / fractions for each in engine_doses(planning, scan))
    was_tissue, is_tissue = planning.ct.body_on(planned.grid), scan.body_on(planned.grid)
    high = was_tissue & (before > HIGH_DOSE_SHARE * (before * was_tissue).max())
    if not planned.values[high].any():
        raise Refused("The planned dose does not lie where the plan's beams meet. Check that it is this plan's RTDOSE.")
    scale = float(planned.values[high].sum(dtype=float) / before[high].sum(dtype=float))
    # This is the ratio of the engine's two doses, tamed where the planned one is faint or the two engines disagree.
    faint_gy = FAINT_SHARE * float(before[high].max())
    local_scale = np.minimum((planned.values + scale * faint_gy) / (before + faint_gy), MOST_LOCAL_SCALE * scale)
    today = planned.values + local_scale * (after - before) * binary_dilation(is_tissue)
    # A planning system computes nothing outside the planned body, so tissue that has grown there has the engine's dose.
    grown = binary_dilation(is_tissue & ~was_tissue) & is_tissue & (planned.values < scale * before / MOST_LOCAL_SCALE)
    grown |= is_tissue & ~was_tissue & (before == 0)
    today[grown] = scale * after[grown]
    doubt = (
        f"The planned dose is {scale:.2f} times what the plan's monitor units give with our beam. "
        "Check that the RTDOSE is that of this plan, and of all its fractions."
    )
    if scale < PLAUSIBLE_SCALES[0]:  # as that of one fraction is, with which every organ would meet its goals
        raise Refused(doubt)
    return Dose(today.clip(0), planned.grid), (doubt,) * (scale > PLAUSIBLE_SCALES[1])
