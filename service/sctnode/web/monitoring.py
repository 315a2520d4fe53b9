"""Health and metrics. Neither needs a login, so neither may hold patient data."""

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from sctnode.jobs.clock import utc_now
from sctnode.jobs.database import Database
from sctnode.jobs.overview import count_jobs, list_jobs
from sctnode.jobs.states import State
from sctnode.jobs.tables import Job


def monitoring_routes(database: Database, not_ready: Callable[[], list[str]]) -> APIRouter:
    routes = APIRouter()

    @routes.get("/healthz")
    def health() -> Response:
        with database.reading() as session:
            session.execute(select(Job.id).limit(1))
        roles = not_ready()
        return PlainTextResponse(f"not ready: {', '.join(roles)}\n", 503) if roles else PlainTextResponse("ok\n")

    @routes.get("/metrics")
    def metrics() -> Response:
        with database.reading() as session:
            return Response(generate_latest(_measure(session, ready=not not_ready())), media_type=CONTENT_TYPE_LATEST)

    return routes


def _measure(session: Session, *, ready: bool) -> CollectorRegistry:
    """Read from the database, so that the figures cover the workers on every host."""
    registry = CollectorRegistry()
    Gauge("sctnode_ready", "1 if this process's roles can take work", registry=registry).set(ready)
    jobs = Gauge("sctnode_jobs", "Jobs in each state", ["state"], registry=registry)
    for state, count in count_jobs(session).items():
        jobs.labels(state).set(count)
    oldest = Gauge("sctnode_oldest_job_seconds", "The longest stay in each open state", ["state"], registry=registry)
    open_states = [state for state in State if state not in (State.DELIVERED, State.CANCELLED)]
    for state in open_states:
        since = session.scalar(select(func.min(Job.state_since)).where(Job.state == state))
        oldest.labels(state).set((utc_now() - since).total_seconds() if since else 0)
    steps = Gauge("sctnode_last_conversion_seconds", "Steps of the newest delivered job", ["step"], registry=registry)
    for job in list_jobs(session, State.DELIVERED, limit=1):
        for step, seconds in job.timings_s.items():
            steps.labels(step).set(seconds)
    return registry
