"""The web application: its routes, and the headers and errors that they share."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles

from sctnode.config import Config
from sctnode.jobs.database import Database, DatabaseUnavailable
from sctnode.web.api import api_routes
from sctnode.web.monitoring import monitoring_routes
from sctnode.web.pages import page_routes

CONTENT_POLICY = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'"


def create_app(database: Database, config: Config, not_ready: Callable[[], list[str]]) -> FastAPI:
    """`not_ready` names this process's roles that cannot take work."""
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="sctnode", openapi_url=None)
    app.include_router(monitoring_routes(database, not_ready))
    app.include_router(api_routes(database, config))
    app.include_router(page_routes(database, config, not_ready))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    app.middleware("http")(_add_safe_headers)
    app.exception_handler(DatabaseUnavailable)(_database_is_down)
    return app


async def _add_safe_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call_next(request)
    response.headers["Content-Security-Policy"] = CONTENT_POLICY
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cache-Control"] = "no-cache" if request.url.path.startswith("/static/") else "no-store"
    return response


def _database_is_down(request: Request, error: Exception) -> Response:
    return PlainTextResponse("The database cannot be reached. See the node's log.\n", 503)
