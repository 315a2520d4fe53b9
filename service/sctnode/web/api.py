"""The JSON API."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from sctnode.config import Config
from sctnode.jobs.database import Database
from sctnode.jobs.overview import JobView, list_jobs
from sctnode.jobs.states import State
from sctnode.web.access import has_api_token, user_of


def api_routes(database: Database, config: Config) -> APIRouter:
    def require_access(request: Request) -> None:
        if not (has_api_token(request, config) or user_of(request, database)):
            raise HTTPException(401, "Log in, or send the API token.", {"WWW-Authenticate": "Bearer"})

    routes = APIRouter(prefix="/api", dependencies=[Depends(require_access)])

    @routes.get("/jobs")
    def jobs(
        state: State | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    ) -> list[JobView]:
        with database.reading() as session:
            return list_jobs(session, state, limit, offset)

    return routes
