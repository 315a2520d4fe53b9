"""The upload page, and the page of one upload."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from sctnode.web.access import Physicist
from sctnode.web.api import uploads as api
from sctnode.web.api.queries import Number
from sctnode.web.context import Node
from sctnode.web.rendering import render

routes = APIRouter(prefix="/uploads")


@routes.get("")
def uploads_page(request: Request, node: Node, visitor: Physicist) -> Response:
    return render(request, "uploads", uploads=api.list_uploads(node, visitor))


@routes.get("/{number}")
def upload_page(request: Request, node: Node, visitor: Physicist, number: Number) -> Response:
    return render(request, "upload", upload=api.read_upload(node, visitor, number))


@routes.post("/{number}/delete")
def delete_upload(node: Node, visitor: Physicist, number: Number) -> Response:
    api.delete_upload(node, visitor, number)
    return RedirectResponse("/uploads", 303)
