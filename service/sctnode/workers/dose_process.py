"""One dose of the day or one sum, in a process of its own at the lowest priority.

That process never opens the database: starved of CPU while it held the writers' turn, it would delay deliveries.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sctnode.child_process import ChildDied, call_in_child
from sctnode.config import Config
from sctnode.course.course_inputs import CourseInputs
from sctnode.course.courses import CourseResult
from sctnode.course.daily_doses import DoseResult
from sctnode.course.dose_inputs import DoseInputs, PlanInputs
from sctnode.data_dir import sha256_of
from sctnode.db.dose_tables import StoredRtdose
from sctnode.dicom.files import dataset_in
from sctnode.dicom.folders import publish
from sctnode.dose.stored_doses import ARRAYS, RTDOSE
from sctnode.errors import Refused, SctnodeError
from sctnode.imaging.review import open_review
from sctnode.store.damage import damaged_among

if TYPE_CHECKING:
    from sctnode.dose.planning import Planning

LOWEST_PRIORITY = 19
SIGNAL_S = 2  # a signal to the whole process group ends the calculation before the node begins to stop

Inputs = TypeVar("Inputs")
Answer = TypeVar("Answer")


def in_child(
    compute: Callable[[Config, Inputs, Path], Answer],
    config: Config,
    inputs: Inputs,
    out: Path,
    stopping: threading.Event,
) -> Answer | SctnodeError | None:
    """Return the answer, or why there is none. None if `stopping` was set first."""
    limit_s = config.dose.calculation_s
    try:
        return call_in_child(compute, config, inputs, out, niceness=LOWEST_PRIORITY, limit_s=limit_s, stopping=stopping)
    except TimeoutError:
        return SctnodeError(f"It took over {limit_s:g} s. Raise dose.calculation_s.")
    except ChildDied as death:
        return None if stopping.wait(SIGNAL_S) else death
    except SctnodeError as error:
        return error


def compute_day(config: Config, inputs: DoseInputs, out: Path) -> DoseResult:
    _require_intact(config, inputs.sums)
    # These import torch, which the node's own process does without.
    from sctnode.dose.anatomy import reviewed_anatomy
    from sctnode.dose.day import day_and_change, encode_day
    from sctnode.dose.planning import PatientScan

    planning = _planning(config, inputs.plan)
    scan = PatientScan.among([config.data_dir / name for name in inputs.synthetic], "synthetic CT")
    review = None
    with suppress(SctnodeError):  # the dose is then marked as rigid
        review = open_review(config.data_dir / inputs.review) if inputs.review else None
    anatomy = reviewed_anatomy(review, inputs.contours, planning.structures, config.structures)
    day, change = day_and_change(planning, scan, anatomy)
    if isinstance(day, Refused):
        return DoseResult(change, why_no_gy=f"There is no dose in Gy. {day}")
    files = {RTDOSE: encode_day(day, planning, scan, inputs.nonclinical), ARRAYS: day.dose.encoded()}
    return DoseResult(change, day.figures, _published(config, out, files))


def compute_course(config: Config, inputs: CourseInputs, out: Path) -> CourseResult:
    from sctnode.dose.accumulation import accumulate
    from sctnode.dose.summing import ComputedDay, CourseSum, GivenFraction

    plans = {uid: _planning(config, each) for uid, each in inputs.plans.items()}
    days = {job: ComputedDay(config.data_dir / each.folder, each.figures, job) for job, each in inputs.days.items()}
    fractions = [
        GivenFraction(each.at.date(), plans[each.plan_uid], days.get(each.job_id or 0), each.scanned, each.share)
        for each in inputs.schedule.fractions
    ]
    course = CourseSum(fractions, inputs.schedule.total, inputs.schedule.count_is_known)
    nonclinical = any(each.nonclinical for each in inputs.days.values())
    summed = accumulate(course, config.goals, config.structures, inputs.assumptions, nonclinical)
    return CourseResult(summed.figures, _published(config, out, {RTDOSE: summed.rtdose}))


def _planning(config: Config, inputs: PlanInputs) -> "Planning":
    from sctnode.dose.planning import PatientScan, Planning

    _require_intact(config, inputs.sums)
    data_dir = config.data_dir
    return Planning(
        data_dir / inputs.plan,
        PatientScan.among([data_dir / name for name in inputs.ct], "planning CT"),
        data_dir / inputs.structures,
        config.dose,
        tuple(data_dir / name for name in inputs.doses),
        inputs.identity_approved,
        data_dir / inputs.cache,
        config.device,
    )


def _require_intact(config: Config, sums: dict[str, str]) -> None:
    if damaged := damaged_among(config.data_dir, sums):
        raise SctnodeError(f"The node's copy of {damaged[0]} is damaged or gone. Check the disk, and restore it.")


def _published(config: Config, out: Path, files: dict[str, bytes]) -> StoredRtdose:
    publish(out, files.items())
    dataset = dataset_in(files[RTDOSE], "The dose")
    assert dataset is not None
    path = out / RTDOSE
    return StoredRtdose(path.relative_to(config.data_dir).as_posix(), sha256_of(path), str(dataset.SeriesInstanceUID))
