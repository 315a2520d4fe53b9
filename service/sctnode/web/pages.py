"""The status page and its login."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from sctnode.config import Config
from sctnode.jobs.clock import in_words, utc_now
from sctnode.jobs.database import Database
from sctnode.jobs.holdings import newest_planning_cts
from sctnode.jobs.overview import count_jobs, list_jobs
from sctnode.jobs.states import State
from sctnode.web import accounts
from sctnode.web.access import LOGIN_COOKIE, user_of

PAGE_SIZE = 50
PLANNING_CTS_SHOWN = 10


def page_routes(database: Database, config: Config, not_ready: Callable[[], list[str]]) -> APIRouter:
    routes, templates = APIRouter(), _templates(config)

    def login_form(*, failed: bool) -> Response:
        with database.reading() as session:
            has_users = bool(accounts.user_names(session))
        page = templates.get_template("login.html").render(has_users=has_users, failed=failed)
        return HTMLResponse(page, 401 if failed else 200)

    @routes.get("/")
    def status(
        request: Request, state: State | None = None, page: Annotated[int, Query(ge=1, le=1_000_000)] = 1
    ) -> Response:
        user = user_of(request, database)
        if user is None:
            return RedirectResponse("/login", 303)
        with database.reading() as session:
            counts, jobs = count_jobs(session), list_jobs(session, state, PAGE_SIZE + 1, (page - 1) * PAGE_SIZE)
            planning_cts = newest_planning_cts(session, PLANNING_CTS_SHOWN)
        listing = {"jobs": jobs[:PAGE_SIZE], "has_more": len(jobs) > PAGE_SIZE, "state": state, "page": page}
        template = templates.get_template("status.html")
        html = template.render(listing, user=user, counts=counts, planning_cts=planning_cts, not_ready=not_ready())
        return HTMLResponse(html)

    @routes.get("/login")
    def login_page() -> Response:
        return login_form(failed=False)

    @routes.post("/login")
    def log_in(request: Request, name: Annotated[str, Form()] = "", password: Annotated[str, Form()] = "") -> Response:
        token = accounts.log_in(database, name.strip(), password, utc_now())
        if token is None:
            return login_form(failed=True)
        response = RedirectResponse("/", 303)
        response.set_cookie(LOGIN_COOKIE, token, httponly=True, samesite="lax", secure=request.url.scheme == "https")
        return response

    @routes.post("/logout")
    def log_out(request: Request) -> Response:
        with database.writing() as session:
            accounts.log_out(session, request.cookies.get(LOGIN_COOKIE, ""))
        return RedirectResponse("/login", 303)

    return routes


def _templates(config: Config) -> Environment:
    templates = Environment(loader=PackageLoader("sctnode.web"), autoescape=True, undefined=StrictUndefined)
    templates.globals.update(dicom=config.dicom, sources=config.sources)
    templates.filters.update(local=_local, age=_age, seconds=_seconds, person=_person)
    return templates


def _local(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")


def _age(moment: datetime) -> str:
    return in_words(max(0, (utc_now() - moment).total_seconds()))


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.1f} s" if seconds < 100 else in_words(seconds)


def _person(name: str) -> str:
    """DICOM's Family^Given^Middle as "Family, Given Middle", in the first writing system that is filled in."""
    family, *others = next(filter(None, name.split("=")), "").split("^")
    return ", ".join(filter(None, [family, " ".join(filter(None, others))]))
