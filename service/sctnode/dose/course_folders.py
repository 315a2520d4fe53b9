"""A course from folders, for `sctnode dose accumulate`."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sctnode.config import Config
from sctnode.dicom.exports import CtSeries, DicomFile, open_instances
from sctnode.dicom.folders import publish, require_vacant
from sctnode.dicom.headers import Header, Kind, Scan
from sctnode.dicom.identity import conflicts, require_one_patient
from sctnode.dicom.profiles import NONCLINICAL
from sctnode.dicom.resolver.objects import drawn_on
from sctnode.dicom.resolver.plans import best_doses, is_treatable, may_be_planned_on
from sctnode.dose.accumulation import accumulate
from sctnode.dose.anatomy import anatomy_in
from sctnode.dose.course_records import CourseDose
from sctnode.dose.day import dose_of_the_day
from sctnode.dose.planning import PatientScan, Planning
from sctnode.dose.stored_doses import ARRAYS
from sctnode.dose.summing import ComputedDay, CourseSum, GivenFraction
from sctnode.errors import Refused

SUM_FILE = "RTDOSE.sum.dcm"
CONVERT = "Give the output of `convert --companion contours --companion deformation`."


@dataclass(frozen=True, eq=False)
class _Fraction:
    """The files of one `--fraction`."""

    image: Header
    slices: tuple[Path, ...]
    planning: Planning
    deformation: Path
    contours: Path
    doses: tuple[Path, ...]


def accumulate_folders(
    planning: Sequence[Path], fractions: Sequence[Path], out: Path, config: Config, total: int | None = None
) -> CourseDose:
    """Write the sum into `out`, on the CT of the newest fraction's plan. Each folder is one fraction."""
    require_vacant(out)
    plannings = [_planning_in(folder, config) for folder in planning]
    identities = [each.ct.series.first.identity for each in plannings]
    require_one_patient(identities, "the planning CTs")
    if differing := set(conflicts(identities)) - {"patient position"}:
        raise Refused(f"The planning CTs differ in {' and '.join(sorted(differing))}. Check whose they are.")
    read = {folder: _fraction_in(folder, plannings) for folder in dict.fromkeys(fractions)}
    ordered = sorted(map(read.__getitem__, fractions), key=lambda each: each.image.acquired or datetime.min)
    with tempfile.TemporaryDirectory(prefix="sctnode-dose-") as scratch:
        days = {each: _computed(each, Path(scratch, str(index))) for index, each in enumerate(read.values())}
        given = [
            GivenFraction(each.image.acquired and each.image.acquired.date(), each.planning, days[each], scanned=True)
            for each in ordered
        ]
        repeated = Counter(each.day for each in given if each.day)
        assumptions = [
            f"{count} folders of {day} count as a fraction each." for day, count in repeated.items() if count > 1
        ]
        nonclinical = any(each.image.description.startswith(NONCLINICAL) for each in ordered)
        course = CourseSum(given, total, count_is_known=False)  # there may be a folder for only some fractions
        if course.total is None and not course.plans_alternate:
            assumptions.append("The course's length can be given as --total.")
        summed = accumulate(course, config.goals, config.structures, assumptions, nonclinical)
    publish(out, [(SUM_FILE, summed.rtdose)])
    return summed.figures


def _computed(fraction: _Fraction, folder: Path) -> ComputedDay:
    planning, scan = fraction.planning, PatientScan.among(fraction.slices, "synthetic CT")
    anatomy = anatomy_in(fraction.deformation, fraction.contours, planning.structures, fraction.image.frame_uid)
    day = dose_of_the_day(planning, scan, anatomy, fraction.doses)
    publish(folder, [(ARRAYS, day.dose.encoded())])
    return ComputedDay(folder, day.figures)


def _planning_in(folder: Path, config: Config) -> Planning:
    files, advice = open_instances(folder, "planning CT"), "It must hold one CT, plan and structure set, and the dose."
    plan = _only([each for each in _of_kind(files, Kind.RTPLAN) if is_treatable(each.header)], "plans", folder, advice)
    sets = [each for each in _of_kind(files, Kind.RTSTRUCT) if may_be_planned_on(plan.header, each.header)]
    structures = _only(sets, "structure sets of the plan", folder, advice)
    images = [each for each in _of_kind(files, Kind.CT) if drawn_on(structures.header).fits(Scan(each.header))]
    series = {each.header.series_uid: each for each in images}
    first = _only(list(series.values()), "CTs of the structure set", folder, advice)
    slices = tuple(each for each in _of_kind(files, Kind.CT) if each.header.series_uid == first.header.series_uid)
    its_own = [each for each in files if each.header.plan_uids <= {plan.header.sop_instance_uid}]
    if not (doses := _doses_among(its_own)):
        raise Refused(f"{folder} holds no RTDOSE of its plan. Without one, `dose recalculate` gives percentages.")
    ct = PatientScan(CtSeries("planning CT", slices))
    return Planning(plan.path, ct, structures.path, config.dose, doses, device=config.device)


def _fraction_in(folder: Path, plannings: Sequence[Planning]) -> _Fraction:
    files = open_instances(folder, "fraction")
    images = _of_kind(files, Kind.CT)
    image = _only(list({each.header.series_uid: each for each in images}.values()), "CT series", folder, CONVERT)
    scan = Scan.of([each.header for each in images])
    regs = [each for each in _of_kind(files, Kind.DEFORMABLE_REG) if scan.is_among(each.header.listings)]
    deformation = _only(regs, "deformations of its CT", folder, CONVERT)
    # The companion `rtstruct` lies on the same series, and has the contours as they were planned.
    sets = [each for each in _of_kind(files, Kind.RTSTRUCT) if not each.header.label.startswith("sCT")]
    contours = _only(
        [each for each in sets if scan.is_among(each.header.listings)], "sets of contours", folder, CONVERT
    )
    bases = [each for each in plannings if each.ct.series.scan.is_among(deformation.header.listings)]
    bases = [each for each in bases if each.ct.series.first.series_uid != scan.uid]
    if len(bases) != 1:
        raise Refused(f"{len(bases)} folders of --planning hold the CT that {folder} was made on. Give just one.")
    doses = _doses_among(files)
    if not doses and any(not each.header.own_output for each in _of_kind(files, Kind.RTDOSE)):
        raise Refused(f"The RTDOSE in {folder} is not that of a whole plan or of its beams. Export it again.")
    slices = tuple(each.path for each in images)
    return _Fraction(image.header, slices, bases[0], deformation.path, contours.path, doses)


def _doses_among(files: Sequence[DicomFile]) -> tuple[Path, ...]:
    best = best_doses([each.header for each in _of_kind(files, Kind.RTDOSE)])
    return tuple(each.path for each in files if each.header in best)


def _of_kind(files: Sequence[DicomFile], kind: Kind) -> list[DicomFile]:
    return [each for each in files if each.header.kind is kind]


def _only(found: Sequence[DicomFile], what: str, folder: Path, advice: str) -> DicomFile:
    if len(found) != 1:
        raise Refused(f"{folder} holds {len(found)} {what}. {advice}")
    return found[0]
