"""Errors as answers: JSON for the API, and a page for a person."""

import re
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from sctnode.accounts.logins import TooManyAttempts
from sctnode.db.database import DatabaseUnavailable
from sctnode.errors import NotAllowed, NotFound, SctnodeError
from sctnode.web.rendering import PAGE_ADDRESS, render


def explain_failures(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, SctnodeError):
        app.add_exception_handler(kind, _answer)


def _answer(request: Request, error: Exception) -> Response:
    status, message = _described(error)
    is_from_a_script = request.headers.get("Accept") == "application/json"
    if is_from_a_script or request.url.path.startswith(("/api/", "/healthz", "/metrics")):
        return JSONResponse({"detail": message}, status, getattr(error, "headers", None))
    if status == 401:
        address = f"{request.url.path}?{request.url.query}".removesuffix("?")
        comes_back = request.method == "GET" and address != "/"
        return RedirectResponse(f"/login?{urlencode({'next': address})}" if comes_back else "/login", 303)
    heading = "That was not done" if request.method == "POST" else HTTPStatus(status).phrase.capitalize()
    came_from = re.fullmatch(rf"\w+://[^/]+({PAGE_ADDRESS})", request.headers.get("Referer", ""))
    back = came_from[1] if came_from and request.method == "POST" else "/"
    return render(request, "failure", status, heading=heading, message=message, back=back)


def _described(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            # Not FastAPI's own answer, which repeats the input, passwords included.
            return 422, " ".join(f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
        case DatabaseUnavailable():
            return 503, "The database cannot be reached. See the node's log."
        case NotFound():
            return 404, str(error)
        case NotAllowed():
            return 409, str(error)
        case TooManyAttempts():
            return 429, str(error)
    return 400, str(error)
