"""The web application, put together."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from sctnode.config import Config
from sctnode.db.database import Database
from sctnode.web import monitoring
from sctnode.web.access import Viewer
from sctnode.web.api import administration, doses, images, jobs, qa, uploads, weekly_review
from sctnode.web.context import Context
from sctnode.web.failures import explain_failures
from sctnode.web.guards import Guards
from sctnode.web.pages import administration as administration_pages
from sctnode.web.pages import login, queue
from sctnode.web.pages import qa as qa_pages
from sctnode.web.pages import uploads as upload_pages
from sctnode.web.pages import weekly_review as weekly_review_pages
from sctnode.web.slices import OpenReviews
from sctnode.web.uploads import Uploads


def create_app(database: Database, config: Config, not_ready: Callable[[], list[str]]) -> FastAPI:
    """`not_ready` names this process's roles that cannot take work."""
    context = Context(database, config, not_ready, OpenReviews(), Uploads(database, config))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with context.uploads.tended():
            yield

    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(title="sctnode", version=version("sctnode"), openapi_url=None, lifespan=lifespan)
    app.state.context = context
    app.include_router(monitoring.routes)
    for api in (qa, jobs, doses, weekly_review, images, uploads, administration):
        app.include_router(api.routes, prefix="/api")
    for pages in (qa_pages, login, queue, weekly_review_pages, upload_pages, administration_pages):
        app.include_router(pages.routes, include_in_schema=False)

    @app.get("/api/openapi.json", include_in_schema=False)
    def describe(visitor: Viewer) -> dict:
        return app.openapi()

    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    app.add_middleware(Guards, max_upload_bytes=config.web.max_upload_mb * 1_000_000)
    explain_failures(app)
    return app
