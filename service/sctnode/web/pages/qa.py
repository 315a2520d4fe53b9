"""The pages of routine QA."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from sctnode.commissioning.catphan.sheet import facts_of, tables_of
from sctnode.qa.drift import BASELINE_PATIENTS
from sctnode.web.access import Physicist, Viewer
from sctnode.web.api import qa as api
from sctnode.web.context import Node
from sctnode.web.rendering import confirmed, render

routes = APIRouter(prefix="/qa")


@routes.get("")
def overview_page(request: Request, node: Node, visitor: Viewer) -> Response:
    return render(request, "qa", overview=api.overview(node, visitor), patients=BASELINE_PATIENTS)


@routes.get("/imagers/{number}")
def imager_page(request: Request, node: Node, visitor: Viewer, number: api.Number) -> Response:
    return render(request, "qa_imager", detail=api.show_imager(node, visitor, number), patients=BASELINE_PATIENTS)


@routes.post("/imagers/{number}/review")
def review_imager(
    node: Node, visitor: Physicist, number: api.Number, review: Annotated[api.Review, Form()]
) -> Response:
    api.review_imager(node, visitor, number, review)
    return confirmed(f"/qa/imagers/{number}", "A new baseline is started." if review.new_baseline else "Reviewed.")


@routes.get("/scans/{number}")
def scan_page(request: Request, node: Node, visitor: Viewer, number: api.Number) -> Response:
    detail = api.show_scan(node, visitor, number)
    facts, tables = (facts_of(detail.report.analysis), tables_of(detail.report)) if detail.report else ({}, [])
    return render(request, "qa_scan", detail=detail, facts=facts, tables=tables)


@routes.post("/scans/{number}/sign")
def sign_scan(node: Node, visitor: Physicist, number: api.Number, signing: Annotated[api.Signing, Form()]) -> Response:
    api.sign_scan(node, visitor, number, signing)
    return confirmed(f"/qa/scans/{number}", "Signed.")


@routes.post("/scans/{number}/baseline")
def make_baseline(node: Node, visitor: Physicist, number: api.Number) -> Response:
    api.make_baseline(node, visitor, number)
    return confirmed(f"/qa/scans/{number}", "It is the baseline from now on.")


@routes.post("/scans/{number}/analyse")
def analyse_again(node: Node, visitor: Physicist, number: api.Number) -> Response:
    api.analyse_again(node, visitor, number)
    return confirmed(f"/qa/scans/{number}", "It will be analysed again.")
