"""The images of the review screen, of a job or of an upload."""

import gzip
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response

from sctnode.accounts.audit import record_view
from sctnode.clock import utc_now
from sctnode.jobs.actions import find_job
from sctnode.web.access import Viewer
from sctnode.web.api.queries import Number
from sctnode.web.context import Node
from sctnode.web.slices import Layout, OpenReview, Outline
from sctnode.web.views.job import review_folder

routes = APIRouter(prefix="/{kind}/{number}/images", tags=["images"])

Plane = Literal["axial", "coronal", "sagittal"]


def _open(node: Node, visitor: Viewer, kind: Literal["jobs", "uploads"], number: Number) -> OpenReview:
    if kind == "jobs":
        with node.database.reading() as session:
            result = find_job(session, number).result
        record_view(node.database, visitor.name, "the images", utc_now(), number)
    else:
        result = node.uploads.find(number, visitor.name).result
        record_view(node.database, visitor.name, f"the images of upload {number}", utc_now())
    folder = review_folder(result, node.config)
    if folder is None:
        raise HTTPException(404, "There are no images to review.")
    return node.reviews.get(folder)


Images = Annotated[OpenReview, Depends(_open)]
Index = Annotated[int, Path(ge=0)]


@routes.get("")
def read_layout(images: Images) -> Layout:
    return images.layout


@routes.get("/{plane}/{index}", response_class=Response)
def read_slice(request: Request, images: Images, plane: Plane, index: Index) -> Response:
    """The layout's layers one after another, as little-endian int16. Rows and columns are the other axes in order."""
    pixels, headers = images.pixels(_axis(images, plane, index), index), {}
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        pixels, headers = gzip.compress(pixels, 1), {"Content-Encoding": "gzip"}
    return Response(pixels, headers=headers, media_type="application/octet-stream")


@routes.get("/{plane}/{index}/contours")
def read_contours(images: Images, plane: Plane, index: Index) -> list[Outline]:
    return images.outlines(_axis(images, plane, index), index)


def _axis(images: OpenReview, plane: Plane, index: int) -> int:
    axis = get_args(Plane).index(plane)
    if index >= images.layout.shape[axis]:
        raise HTTPException(404, f"There are {images.layout.shape[axis]} {plane} slices, numbered from 0.")
    return axis
