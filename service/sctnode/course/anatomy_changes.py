"""How a job's anatomy differs from the planned one, and whether that suggests a new plan."""

import math
from dataclasses import dataclass

from sctnode.config.web import Replanning
from sctnode.db.tables import Job
from sctnode.dose.records import Exceeded
from sctnode.imaging.findings import BODY_VOLUME, BODY_VOLUME_CHANGE, LARGEST_PATH_CHANGE

WORDING = {
    "body volume": "The body's volume has changed by {change:+.1f}% since planning; the threshold is {threshold:g}%.",
    "WEPL": "The water-equivalent path length (WEPL) has changed by {change:+.1f} mm since planning; "
    "the threshold is {threshold:g} mm.",
}


@dataclass(frozen=True)
class AnatomyChanges:
    """A job that does not count has no figures."""

    body_volume_cc: float | None
    body_volume_percent: float | None
    path_mm: float | None
    path_to: str | None
    in_doubt: bool

    @classmethod
    def of(cls, job: Job) -> "AnatomyChanges":
        checks = [(each.check, each.value) for each in job.result.checks] if job.result and job.counts else []
        # Two targets may have one name.
        paths = [(name.rpartition(":")[0], mm) for name, mm in checks if name.endswith(LARGEST_PATH_CHANGE)]
        target, path_mm = max(paths, key=lambda path: abs(path[1] or 0), default=(None, None))
        values, in_doubt = dict(checks), bool(job.result and job.result.hold_reasons and not job.approved_by)
        return cls(values.get(BODY_VOLUME), values.get(BODY_VOLUME_CHANGE), path_mm, target, in_doubt)


def is_measured(job: Job) -> bool:
    """Whether it has changes since planning that count."""
    changes = AnatomyChanges.of(job)
    return changes.body_volume_percent is not None and not changes.in_doubt


def anatomy_exceeded(job: Job, thresholds: Replanning) -> tuple[Exceeded, ...]:
    changes = AnatomyChanges.of(job)
    figures = (
        ("", "body volume", changes.body_volume_percent, "%", thresholds.body_volume_percent),
        (changes.path_to or "", "WEPL", changes.path_mm, "mm", thresholds.path_length_mm),
    )
    return tuple(
        Exceeded(structure, metric, change, unit, math.copysign(threshold, change))
        for structure, metric, change, unit, threshold in figures
        if change is not None and abs(change) > threshold and not changes.in_doubt
    )


def replanning_reasons(job: Job, thresholds: Replanning) -> tuple[str, ...]:
    """The changes since planning that pass the thresholds.

    They name no patient and no structure, so an alert may quote them.
    """
    return tuple(
        WORDING[each.metric].format(change=each.value, threshold=abs(each.threshold))
        for each in anatomy_exceeded(job, thresholds)
    )
