"""A course's doses as files, and the count of its fractions."""

from fastapi import APIRouter, Response

from sctnode.accounts import audit
from sctnode.clock import utc_now
from sctnode.course.courses import correct_count
from sctnode.course.dose_files import content_of_rtdose
from sctnode.course.fractions import Course, course_of, stored_course_of
from sctnode.db.dose_tables import Correction, DailyDose, StoredRtdose
from sctnode.db.tables import Job
from sctnode.jobs.actions import find_job
from sctnode.web.access import Physicist, Viewer
from sctnode.web.api.queries import Number
from sctnode.web.context import Context, Node

routes = APIRouter(tags=["dose"])


@routes.get("/jobs/{job_id}/dose/rtdose", response_class=Response)
def download_dose_of_the_day(node: Node, visitor: Viewer, job_id: Number) -> Response:
    """The estimate of this one fraction, as an RTDOSE."""
    with node.database.reading() as session:
        dose = session.get(DailyDose, find_job(session, job_id).id)
    return _download(node, visitor.name, job_id, dose.rtdose if dose else None, "dose of the day")


@routes.get("/jobs/{job_id}/course/rtdose", response_class=Response)
def download_dose_so_far(node: Node, visitor: Viewer, job_id: Number) -> Response:
    """The estimate of the patient's fractions so far, as an RTDOSE on the current plan's CT."""
    with node.database.reading() as session:
        course = stored_course_of(session, find_job(session, job_id))
    return _download(node, visitor.name, job_id, course.rtdose if course else None, "dose so far")


@routes.post("/jobs/{job_id}/course/count")
def correct_fractions(node: Node, visitor: Physicist, job_id: Number, correction: Correction) -> Course:
    """Say how many fractions were `given` up to the day `as_of` (today), their `total`, or the course's `first_day`.

    It replaces what was said before, so an empty object withdraws that. The dose role then sums the course again.
    """
    with node.database.writing() as session:
        job = find_job(session, job_id)
        correct_count(session, job, correction, utc_now(), visitor.name)
        session.flush()
        return course_of(session, job, node.config)


def _download(node: Context, actor: str, job_id: int, rtdose: StoredRtdose | None, what: str) -> Response:
    content, name = content_of_rtdose(rtdose, node.config), f"job-{job_id}-{what.replace(' ', '-')}.dcm"
    with node.database.writing() as session:
        audit.record(session, actor, f"downloaded the {what}", utc_now(), session.get(Job, job_id))
    return Response(
        content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type="application/dicom"
    )
