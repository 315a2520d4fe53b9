"""A first try without any DICOM set-up: files in, a ZIP file out."""

import asyncio
from contextlib import closing
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.responses import FileResponse
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from sctnode.accounts import audit
from sctnode.clock import utc_now
from sctnode.errors import NotAllowed, Refused
from sctnode.web.access import Physicist
from sctnode.web.api.queries import Number
from sctnode.web.context import Node
from sctnode.web.form_files import FormFiles
from sctnode.web.uploads import UploadView
from sctnode.web.views.wording import download_name
from sctnode.workers.upload_conversion import INPUTS

routes = APIRouter(prefix="/uploads", tags=["uploads"])

STALL_S = 60
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "required": list(INPUTS), "properties": dict.fromkeys(INPUTS, _FILES)}


@routes.post(
    "", status_code=202, openapi_extra={"requestBody": {"content": {"multipart/form-data": {"schema": _FORM}}}}
)
async def upload_scans(request: Request, node: Node, visitor: Physicist) -> UploadView:
    """Convert DICOM files, or ZIP files of them. Ask for the upload until its state is no longer `converting`."""
    # Not FastAPI's own forms, which would read the files before the login is checked, and keep slices in memory.
    if not request.headers.get("Content-Type", "").startswith("multipart/form-data"):
        raise HTTPException(415, "Send the files as multipart/form-data.")
    receiving = node.uploads.receiving(visitor.name, int(request.headers.get("Content-Length", 0)))
    async with contextmanager_in_threadpool(receiving) as arrival:
        try:
            await _save_files(request, arrival.folder)
        except (ValueError, ClientDisconnect, TimeoutError):
            raise Refused("The upload broke off or is malformed. Send it again.") from None
        except OSError as error:
            raise Refused(f"The upload cannot be stored: {error.strerror}.") from None
    return await run_in_threadpool(node.uploads.find, arrival.id, visitor.name)


@routes.get("")
def list_uploads(node: Node, visitor: Physicist) -> list[UploadView]:
    """Your own uploads, newest first."""
    uploads = node.uploads.of(visitor.name)
    if uploads:
        audit.record_view(node.database, visitor.name, "the uploads", utc_now())
    return uploads


@routes.get("/{number}")
def read_upload(node: Node, visitor: Physicist, number: Number) -> UploadView:
    upload = node.uploads.find(number, visitor.name)
    audit.record_view(node.database, visitor.name, "the uploads", utc_now())
    return upload


@routes.get("/{number}/download", response_class=FileResponse)
def download_result(node: Node, visitor: Physicist, number: Number) -> FileResponse:
    upload = node.uploads.find(number, visitor.name)
    if upload.result is None:
        raise NotAllowed(f"Upload {number} has no synthetic CT.")
    with node.database.writing() as session:
        audit.record(session, visitor.name, "downloaded a synthetic CT", utc_now(), detail=f"Upload {number}")
    patient = (upload.patient.patient_id, upload.patient.scanned) if upload.patient else ()
    name = download_name("zip", "synthetic-ct", *patient, f"upload-{number}")
    return FileResponse(node.config.data_dir / upload.result.files[0], filename=name)


@routes.delete("/{number}", status_code=204)
def delete_upload(node: Node, visitor: Physicist, number: Number) -> None:
    node.uploads.delete(number, visitor.name)


async def _save_files(request: Request, folder: Path) -> None:
    boundary = parse_options_header(request.headers["Content-Type"])[1].get(b"boundary", b"")
    with closing(FormFiles(folder, boundary)) as form:
        chunks = request.stream()
        while chunk := await asyncio.wait_for(anext(chunks), STALL_S):
            await run_in_threadpool(form.write, chunk)
        form.require_whole()
