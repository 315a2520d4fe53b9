"""The list of patients under treatment, and a patient's page and report."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from pydantic import BaseModel

from sctnode.accounts.audit import record_view
from sctnode.clock import utc_now
from sctnode.course.fractions import course_of
from sctnode.course.weekly_review import decisions_of, review_of
from sctnode.db.decision_tables import Choice
from sctnode.db.dose_tables import Correction
from sctnode.jobs.actions import find_job
from sctnode.web.access import Physicist, Viewer, Visitor
from sctnode.web.api import weekly_review as api
from sctnode.web.api.doses import correct_fractions
from sctnode.web.api.queries import BLANK_IS_NONE, Number
from sctnode.web.context import Context, Node
from sctnode.web.course_charts import followed_structures, structure_charts, threshold_charts
from sctnode.web.rendering import confirmed, render

routes = APIRouter()


class CountForm(BaseModel):
    given: Annotated[int | None, BLANK_IS_NONE] = None
    as_of: Annotated[date | None, BLANK_IS_NONE] = None
    total: Annotated[int | None, BLANK_IS_NONE] = None
    first_day: Annotated[date | None, BLANK_IS_NONE] = None


@routes.get("/patients")
def patients_page(request: Request, node: Node, visitor: Viewer, days: api.Days = api.UNDER_TREATMENT_DAYS) -> Response:
    return render(request, "patients", reviews=api.list_courses(node, visitor, days), days=days)


@routes.get("/jobs/{job_id}/course")
def course_page(
    request: Request, node: Node, visitor: Viewer, job_id: Number, structure: Annotated[int, Query(ge=-1)] = -1
) -> Response:
    """`structure` is a place among the course's, since a name could bring the patient's into the address."""
    return render(request, "course", chosen_place=structure, **_shown(node, visitor, job_id))


@routes.get("/jobs/{job_id}/course/report")
def course_report_page(request: Request, node: Node, visitor: Viewer, job_id: Number) -> Response:
    return render(request, "course_report", **_shown(node, visitor, job_id))


@routes.post("/jobs/{job_id}/course/decision")
def decide(node: Node, visitor: Physicist, job_id: Number, decision: Annotated[api.NewDecision, Form()]) -> Response:
    api.record_decision(node, visitor, job_id, decision)
    return confirmed(f"/jobs/{job_id}/course", f"Your decision to {decision.choice} is recorded.")


@routes.post("/jobs/{job_id}/course/count")
def correct_count(node: Node, visitor: Physicist, job_id: Number, count: Annotated[CountForm, Form()]) -> Response:
    correct_fractions(node, visitor, job_id, Correction(**count.model_dump()))
    return confirmed(f"/jobs/{job_id}/course", "The count is recorded.")


def _shown(node: Context, visitor: Visitor, job_id: int) -> dict[str, object]:
    with node.database.reading() as session:
        job = find_job(session, job_id)
        course, review = course_of(session, job, node.config), review_of(session, job, node.config)
        decisions = decisions_of(session, [each.job_id for each in course.fractions])
    record_view(node.database, visitor.name, "the course", utc_now(), job_id)
    scanned = [each for each in course.dose.fractions if each.scanned] if course.dose else []
    return {
        "job_id": job_id,
        "now": utc_now(),
        "course": course,
        "review": review,
        "decisions": decisions,
        "choices": list(Choice),
        "fraction_numbers": {each.job_id: each.number for each in reversed(scanned)},
        "structures": followed_structures(course.dose) if course.dose else [],
        "structure_charts": structure_charts,
        "threshold_charts": threshold_charts(course.fractions, node.config),
    }
