"""Health and metrics. Neither needs a login, so neither may hold patient data."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from sctnode.clock import utc_now
from sctnode.db.tables import Job
from sctnode.operations.metrics import measure
from sctnode.web.context import Node

routes = APIRouter()


@routes.get("/healthz")
def health(node: Node) -> Response:
    with node.database.reading() as session:
        session.execute(select(Job.id).limit(1))
    roles = node.not_ready()
    return PlainTextResponse(f"not ready: {', '.join(roles)}\n", 503) if roles else PlainTextResponse("ok\n")


@routes.get("/metrics")
def metrics(node: Node) -> Response:
    with node.database.reading() as session:
        registry = measure(session, node.config, node.not_ready(), utc_now())
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
