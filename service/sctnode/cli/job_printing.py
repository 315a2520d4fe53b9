"""Jobs as text for a terminal."""

from collections.abc import Sequence
from pathlib import Path

from sctnode.cli.dose_printing import print_tables
from sctnode.cli.printing import plain, print_table
from sctnode.course.dose_views import DoseView, Worst
from sctnode.course.fractions import Course, Fraction
from sctnode.dose.records import NO_SUBSTITUTE
from sctnode.dose.tables import change_table, course_notes, course_table, day_table, goal_table
from sctnode.imaging.findings import Finding
from sctnode.operations.scan_view import ScanView
from sctnode.web.views.job import JobDetail
from sctnode.web.views.queue import JobView
from sctnode.web.views.wording import amount, local_time


def print_queue(jobs: list[JobView]) -> None:
    if not jobs:
        print("No jobs.")
        return
    rows = [(job.id, job.version, job.patient_id, local_time(job.created_at), job.state, job.reason) for job in jobs]
    print_table(("Job", "Version", "Patient", "Received", "State", "Reason"), rows)


def print_job(detail: JobDetail, folder: Path | None) -> None:
    job = detail.job
    facts = [
        ("State", f"{job.state}. {job.reason}"),
        ("Patient", f"{job.patient_id} {job.patient_name}"),
        ("CBCT", f"{_scanned(detail.cbct)}, {detail.cbct.images} images from {job.source}"),
        *((f"To {each.destination}", f"{each.state}, attempts: {each.attempts}") for each in job.deliveries),
        *(("Replanning", reason) for reason in job.replanning),
        *([("Decided", f"to {job.decided}")] if job.decided else []),
        *((f"Version {each.version}", f"Rejected by {each.by}: {each.comment}") for each in detail.rejections),
    ]
    facts += [
        (each.what, " ".join(filter(None, [each.title and f"{each.title}.", each.evidence or each.doubt])))
        for each in detail.inputs
    ]
    for conflict in detail.identity_conflicts:
        sides = (f"{each.text} {each.where}" for each in conflict.spellings)
        facts.append((f"Differs in {conflict.field}", ", but ".join(sides)))
    if job.alignment and detail.model_hash:
        facts.append(("Alignment", f"{job.alignment}. {job.position_note}" if job.position_note else job.alignment))
        facts.append(("Model", f"{job.model} ({detail.model_hash[:12]})"))
        since = f", and the node now converts by {detail.node_method}" if detail.method != detail.node_method else ""
        facts.append(("Method", f"{detail.method}{since}"))
    print_table((f"Job {job.id}", f"Version {job.version}"), facts)
    if folder:
        print(f"\nThe synthetic CT is in {folder}. `sctnode jobs export` writes it out uncompressed.\n")
        print_table(("Check", "Value", "Limit", "Outcome"), map(_check_row, detail.checks))
    if detail.contours:
        print()
        print_table(("Structure", "Today"), ((each.name, each.summary) for each in detail.contours.structures))
    if detail.dose:
        _print_dose(detail.dose)
    _print_choices(detail)
    print()
    history = [
        (local_time(each.at, seconds=True), each.what, each.actor or "", each.detail) for each in detail.timeline
    ]
    print_table(("Time", "What", "By", "Detail"), history)


def _print_choices(detail: JobDetail) -> None:
    used_id = detail.planning_ct.id if detail.planning_ct else None
    cts = [
        (
            *(ct.id, ct.title, ct.images, "yes" if ct.id == used_id else ""),
            *("; ".join(ct.plans), "; ".join(ct.structure_sets), ct.series_uid),
        )
        for ct in detail.planning_cts
    ]
    print("\nFor `sctnode jobs choose`, the likeliest first:")
    print_table(("Choice", "Planning CT", "Images", "Used", "Plans", "Structure sets", "Series UID"), cts)
    if alignments := detail.alignments:
        rows = [("In use", alignments.used, alignments.used_key)] if alignments.used else []
        print(f"\nFor `sctnode jobs align`, with shifts {alignments.shifts_are}:")
        options = [(each.title, each.shifts or "found when it is chosen", each.key) for each in alignments.options]
        print_table(("Alignment", "Shifts", "Choice"), [*rows, *options])


def print_course(course: Course) -> None:
    rows = [
        (
            *(each.number, each.job_id, local_time(each.scanned), each.state, amount(each.body_volume_cc, "cc")),
            amount(each.body_volume_change_percent, "%", signed=True),
            amount(each.path_change_mm, "mm", signed=True),
            *(map(_worst, (each.dose.target, each.dose.organ)) if each.dose else ("", "")),
            _advice(each),
        )
        for each in course.fractions
    ]
    figures = "Body volume", "Change", "WEPL", "Target D95", "Organ dose"
    print_table(("No.", "Job", "Scanned", "State", *figures, "Advice"), rows)
    if any(each.dose and each.dose.figures for each in course.fractions):
        print(f"\nDose: {NO_SUBSTITUTE}")
    print()
    if course.dose:
        stale = ["These figures have yet to take in the newest objects and changes."] * (not course.dose_is_current)
        print_tables([course_table(course.dose), goal_table(course.dose)], [*stale, *course_notes(course.dose)])
    else:
        print(plain(course.dose_problem))


def _advice(fraction: Fraction) -> str:
    if fraction.flagged and not fraction.replanning:
        return "Flagged"
    if fraction.replanning:
        return "Consider replanning"
    return "Check the dose" if fraction.dose and fraction.dose.alerts else "In doubt" if fraction.in_doubt else ""


def _worst(worst: Worst | None) -> str:
    return amount(worst.percent, "%", signed=True) if worst else ""


def _print_dose(dose: DoseView) -> None:
    print(f"\nDose of the day: {dose.state}. {plain(dose.reason)}".rstrip())
    if dose.figures:
        tables = [*map(day_table, [dose.gy] if dose.gy else []), change_table(dose.figures)]
        print_tables(tables, filter(None, (*dose.alerts, *dose.unsent, dose.position_note, *dose.figures.notes)))


def _check_row(finding: Finding) -> Sequence[object]:
    limit = (
        "" if finding.limit is None else f"{'>=' if finding.at_least else '<='} {amount(finding.limit, finding.unit)}"
    )
    outcome = finding.problem or ("reported" if finding.is_reported else "passed")
    return finding.check, amount(finding.value, finding.unit), limit, outcome


def _scanned(scan: ScanView) -> str:
    return local_time(scan.acquired or scan.received_at)
