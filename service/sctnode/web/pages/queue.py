"""The queue, and the pages of one job."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from sctnode.clock import utc_now
from sctnode.jobs.actions import Action
from sctnode.web.access import Physicist, Viewer
from sctnode.web.api import jobs as api
from sctnode.web.api.queries import JobQuery, Number, Page, StateQuery
from sctnode.web.context import Node
from sctnode.web.rendering import render
from sctnode.web.views.queue import EVERY_JOB, count_by_state

routes = APIRouter()


@routes.get("/")
def queue_page(
    request: Request, node: Node, visitor: Viewer, wanted: JobQuery, page: Page, state: StateQuery = None
) -> Response:
    status, jobs = api.read_status(node, visitor), api.list_jobs(node, visitor, wanted, page, state, "urgent")
    with node.database.reading() as session:
        counts = count_by_state(session, wanted)
    listing = {"counts": counts, "state": state, "wanted": wanted, "filtered": wanted != EVERY_JOB, "page": page}
    return render(request, "queue", status=status, jobs=jobs, **listing)


@routes.get("/jobs/{job_id}")
def job_page(request: Request, node: Node, visitor: Viewer, job_id: Number) -> Response:
    return render(request, "job", detail=api.read_job(node, visitor, job_id))


@routes.get("/jobs/{job_id}/inputs")
def inputs_page(request: Request, node: Node, visitor: Viewer, job_id: Number) -> Response:
    return render(request, "inputs", detail=api.read_job(node, visitor, job_id))


@routes.get("/jobs/{job_id}/review")
def review_page(request: Request, node: Node, visitor: Viewer, job_id: Number) -> Response:
    return render(request, "review", detail=api.read_job(node, visitor, job_id))


@routes.get("/jobs/{job_id}/report")
def report_page(request: Request, node: Node, visitor: Viewer, job_id: Number) -> Response:
    return render(request, "report", detail=api.read_job(node, visitor, job_id), now=utc_now())


@routes.post("/jobs/{job_id}/{action}")
def act(
    node: Node, visitor: Physicist, job_id: Number, action: Action, decision: Annotated[api.Decision, Form()]
) -> Response:
    return RedirectResponse(f"/jobs/{api.act(node, visitor, job_id, action, decision).id}", 303)
