"""Routine QA: the imagers' drift, and the phantom scans. None of it names a patient."""

from typing import Annotated

from fastapi import APIRouter, Path, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from sctnode.clock import utc_now
from sctnode.commissioning.catphan.records import Report
from sctnode.commissioning.catphan.sheet import sheet_of, trend_chart
from sctnode.errors import NotFound
from sctnode.qa import imagers, phantoms, views
from sctnode.qa.charts import drift_chart
from sctnode.web.access import Physicist, Viewer
from sctnode.web.context import Node

routes = APIRouter(prefix="/qa", tags=["routine QA"])

Number = Annotated[int, Path(ge=1, lt=2**31)]
Note = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]


class Review(BaseModel):
    note: Note
    new_baseline: bool = False


class Signing(BaseModel):
    images: int = Field(description="That of the scan as it was shown, so that no other analysis is signed.")
    note: Note = ""


@routes.get("")
def overview(node: Node, visitor: Viewer) -> views.Overview:
    with node.database.reading() as session:
        return views.overview(session, node.config, utc_now())


@routes.get("/imagers/{number}")
def show_imager(node: Node, visitor: Viewer, number: Number) -> views.ImagerDetail:
    with node.database.reading() as session:
        return views.imager_detail(session, number, node.config, utc_now())


@routes.get("/imagers/{number}/trend.png")
def imager_trend(node: Node, visitor: Viewer, number: Number) -> Response:
    return Response(drift_chart(show_imager(node, visitor, number), node.config.qa), media_type="image/png")


@routes.post("/imagers/{number}/review", status_code=204)
def review_imager(node: Node, visitor: Physicist, number: Number, review: Review) -> None:
    """End the alert of a drift, or start a new baseline with the next patients."""
    with node.database.writing() as session:
        imagers.review_drift(session, number, review.note, utc_now(), visitor.name, new_baseline=review.new_baseline)


@routes.get("/scans/{number}")
def show_scan(node: Node, visitor: Viewer, number: Number) -> views.PhantomDetail:
    with node.database.reading() as session:
        return views.phantom_detail(session, number)


@routes.get("/scans/{number}/picture.jpg")
def scan_picture(node: Node, visitor: Viewer, number: Number) -> Response:
    return Response(_analysed(node, number)[2], media_type="image/jpeg")


@routes.get("/scans/{number}/trend.png")
def scan_trend(node: Node, visitor: Viewer, number: Number) -> Response:
    detail, report, _ = _analysed(node, number)
    return Response(trend_chart(report, detail.trend), media_type="image/png")


@routes.get("/scans/{number}/sheet.html")
def scan_sheet(node: Node, visitor: Viewer, number: Number) -> Response:
    """The sheet as a file that stands alone, to print or to keep."""
    detail, report, picture = _analysed(node, number)
    disposition = {"Content-Disposition": f'attachment; filename="catphan-{number}.html"'}
    return HTMLResponse(sheet_of(report, picture, detail.trend, detail.scan.signature), headers=disposition)


@routes.post("/scans/{number}/sign", status_code=204)
def sign_scan(node: Node, visitor: Physicist, number: Number, signing: Signing) -> None:
    """A scan that has not passed needs a note. Its alert then ends."""
    with node.database.writing() as session:
        phantoms.sign(session, number, signing.images, signing.note, utc_now(), visitor.name)


@routes.post("/scans/{number}/baseline", status_code=204)
def make_baseline(node: Node, visitor: Physicist, number: Number) -> None:
    with node.database.writing() as session:
        phantoms.make_baseline(session, number, utc_now(), visitor.name)


@routes.post("/scans/{number}/analyse", status_code=204)
def analyse_again(node: Node, visitor: Physicist, number: Number) -> None:
    with node.database.writing() as session:
        phantoms.analyse_again(session, number)


def _analysed(node: Node, number: int) -> tuple[views.PhantomDetail, Report, bytes]:
    with node.database.reading() as session:
        detail, picture = views.phantom_detail(session, number), phantoms.find_scan(session, number).picture
    if not (detail.report and picture):
        raise NotFound(f"Phantom scan {number} has no analysis.")
    return detail, detail.report, picture
