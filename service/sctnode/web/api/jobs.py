"""The queue, its jobs, and what a physicist can do to them."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from sctnode.accounts.audit import record_view
from sctnode.clock import utc_now
from sctnode.course.fractions import Course, course_of
from sctnode.db.queries import images_of, planning_cts_of
from sctnode.errors import NotFound
from sctnode.jobs import actions, steering
from sctnode.jobs.actions import Action
from sctnode.operations.node_status import NodeStatus, node_status
from sctnode.web.access import Physicist, Viewer
from sctnode.web.api.queries import JobQuery, Number, Paging, StateQuery, csv_download
from sctnode.web.context import Node
from sctnode.web.thumbnails import thumbnail
from sctnode.web.views import queue
from sctnode.web.views.job import JobDetail, detail_of
from sctnode.web.views.queue import JobView

routes = APIRouter(tags=["jobs"])


class Decision(BaseModel):
    comment: str = ""  # for approve and reject
    planning_ct: int = 0  # for choose
    alignment: str = ""  # for align: the key of one of the job's options, or else
    shifts: list[float] = []  # left, posterior and superior in mm; pitch, yaw and roll in degrees
    model: str = ""  # for recompute


@routes.get("/status")
def read_status(node: Node, visitor: Viewer) -> NodeStatus:
    """Whether all is well: counts, workers, destinations, disk, turnaround and the newest planning CTs."""
    record_view(node.database, visitor.name, "the queue", utc_now())
    with node.database.reading() as session:
        return node_status(session, node.config, node.not_ready(), utc_now())


@routes.get("/jobs")
def list_jobs(
    node: Node,
    visitor: Viewer,
    wanted: JobQuery,
    paging: Paging,
    state: StateQuery = None,
    order: Literal["newest", "urgent"] = "newest",
) -> list[JobView]:
    """The jobs, one for each CBCT and version, newest first.

    The order `urgent` puts held and failed jobs before the rest.
    """
    record_view(node.database, visitor.name, "the queue", utc_now())
    with node.database.reading() as session:
        if order == "urgent" and state is None:
            return queue.list_urgent_first(session, paging.limit, paging.offset, wanted, node.config.replanning)
        return queue.list_jobs(session, state, paging.limit, paging.offset, wanted, node.config.replanning)


@routes.get("/jobs.csv", response_class=Response)
def export_jobs(node: Node, visitor: Viewer, wanted: JobQuery, state: StateQuery = None) -> Response:
    lines = queue.export_jobs(node.database, state, wanted, node.config.replanning, visitor.name)
    return csv_download("jobs", lines)


@routes.get("/jobs/{job_id}")
def read_job(node: Node, visitor: Viewer, job_id: Number) -> JobDetail:
    with node.database.reading() as session:
        detail = detail_of(session, job_id, node.config)
    record_view(node.database, visitor.name, "the job", utc_now(), job_id)
    return detail


@routes.get("/jobs/{job_id}/course")
def read_course(node: Node, visitor: Viewer, job_id: Number) -> Course:
    """The fractions of this job's patient. A job's number keeps the patient's ID out of addresses and their logs."""
    with node.database.reading() as session:
        course = course_of(session, actions.find_job(session, job_id), node.config)
    record_view(node.database, visitor.name, "the course", utc_now(), job_id)
    return course


@routes.get("/jobs/{job_id}/planning-cts/{series_id}/picture", response_class=Response)
def read_picture(node: Node, visitor: Viewer, job_id: Number, series_id: Number) -> Response:
    """The middle slice of one of the patient's planning CTs, as a PNG file."""
    with node.database.reading() as session:
        cts = planning_cts_of(session, actions.find_job(session, job_id).cbct)
        if not (series := next((each for each in cts if each.id == series_id), None)):
            raise NotFound(f"{series_id} is not a planning CT of this patient.")
        images = images_of(session, series)
    record_view(node.database, visitor.name, "the images", utc_now(), job_id)
    return Response(thumbnail(node.config.data_dir, images), media_type="image/png")


@routes.post("/jobs/{job_id}/{action}")
def act(node: Node, visitor: Physicist, job_id: Number, action: Action, decision: Decision | None = None) -> JobView:
    """Act on a job. Answers with the job that goes on, which may be a new version."""
    decision = decision or Decision()
    with node.database.writing() as session:
        given = session, job_id, node.config, utc_now(), visitor.name
        match action:
            case Action.APPROVE:
                job = actions.approve(*given, comment=decision.comment)
            case Action.REJECT:
                job = actions.reject(*given, comment=decision.comment)
            case Action.RETRY:
                job = actions.retry(*given)
            case Action.RESEND:
                job = actions.resend(*given)
            case Action.CHOOSE:
                job = steering.choose_planning_ct(*given, series_id=decision.planning_ct)
            case Action.ALIGN:
                job = steering.choose_alignment(*given, alignment=decision.alignment, shifts=decision.shifts)
            case Action.PROCEED:
                job = steering.end_waits(*given)
            case Action.RECOMPUTE:
                job = actions.recompute(*given, model=decision.model)
            case Action.CANCEL:
                job = actions.cancel(*given)
            case Action.CONVERT_BURST:
                job = actions.convert_burst(*given)
            case Action.CANCEL_BURST:
                job = actions.cancel_burst(*given)
        session.flush()
        return queue.view_of(session, job, node.config.replanning)
