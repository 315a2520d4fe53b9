"""The weekly review: the patients under treatment, a physicist's decisions, and the slices of each fraction."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from sctnode.accounts.audit import record_view
from sctnode.clock import site_time, utc_now
from sctnode.course.dose_files import day_dose
from sctnode.course.weekly_review import PatientReview, decide, review_of, under_treatment
from sctnode.db.decision_tables import Choice
from sctnode.errors import NotFound
from sctnode.imaging.review import open_review
from sctnode.jobs.actions import find_job
from sctnode.web.access import Physicist, Viewer
from sctnode.web.api.queries import Number
from sctnode.web.context import Node
from sctnode.web.fraction_slices import FractionSlice, fraction_slice
from sctnode.web.views.job import review_folder

routes = APIRouter(tags=["weekly review"])

UNDER_TREATMENT_DAYS = 14
Days = Annotated[int, Query(ge=1, le=366)]


class NewDecision(BaseModel):
    choice: Choice
    comment: str
    seen: str = ""  # the review's `fingerprint`; the decision is refused if the figures have changed since


@routes.get("/courses")
def list_courses(node: Node, visitor: Viewer, days: Days = UNDER_TREATMENT_DAYS) -> list[PatientReview]:
    """The patients with a CBCT or a fraction in the last `days`, the most worrying first."""
    record_view(node.database, visitor.name, "the courses", utc_now())
    with node.database.reading() as session:
        return under_treatment(session, site_time(utc_now()).date() - timedelta(days=days), node.config)


@routes.post("/jobs/{job_id}/course/decision")
def record_decision(node: Node, visitor: Physicist, job_id: Number, decision: NewDecision) -> PatientReview:
    """Decide on the course of this job's patient. Its warnings are then quiet until things get worse."""
    with node.database.writing() as session:
        job = find_job(session, job_id)
        decide(session, job, decision.choice, decision.comment, decision.seen, node.config, utc_now(), visitor.name)
        return review_of(session, job, node.config)


@routes.get("/jobs/{job_id}/slice")
def read_fraction_slice(
    node: Node, visitor: Viewer, job_id: Number, z_mm: Annotated[float | None, Query(allow_inf_nan=False)] = None
) -> FractionSlice:
    """An axial slice of the planning CT and the synthetic CT, with both days' doses and contours."""
    with node.database.reading() as session:
        folder = review_folder(find_job(session, job_id).result, node.config)
        dose = day_dose(session, node.config, job_id)
    if folder is None:
        raise NotFound("This CBCT has no images on the node.")
    record_view(node.database, visitor.name, "the images", utc_now(), job_id)
    return fraction_slice(open_review(folder), dose, z_mm)
