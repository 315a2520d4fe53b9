"""Logging in and out, and changing one's own password."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from sctnode.accounts import logins, users
from sctnode.accounts.logins import TooManyAttempts, WrongPassword
from sctnode.clock import utc_now
from sctnode.errors import SctnodeError
from sctnode.web.access import Viewer, address_of, cookie_name
from sctnode.web.context import Context, Node
from sctnode.web.rendering import PAGE_ADDRESS, confirmed, render

routes = APIRouter()

Field = Annotated[str, Form()]


@routes.get("/login")
def login_page(request: Request, node: Node) -> Response:
    return _login_form(request, node)


@routes.post("/login")
def log_in(
    request: Request,
    node: Node,
    name: Field = "",
    password: Field = "",
    next_path: Annotated[str, Query(alias="next")] = "/",
) -> Response:
    try:
        secret = logins.log_in(node.database, name.strip(), password, address_of(request), utc_now())
    except (WrongPassword, TooManyAttempts) as error:
        return _login_form(request, node, 401 if isinstance(error, WrongPassword) else 429, str(error), name)
    response = RedirectResponse(next_path if re.fullmatch(PAGE_ADDRESS, next_path) else "/", 303)
    secure = request.url.scheme == "https"
    response.set_cookie(cookie_name(request), secret, httponly=True, samesite="lax", secure=secure)
    return response


@routes.post("/logout")
def log_out(request: Request, node: Node, visitor: Viewer) -> Response:
    with node.database.writing() as session:
        logins.log_out(session, request.cookies.get(cookie_name(request), ""), utc_now(), visitor.name)
    return RedirectResponse("/login", 303)


@routes.get("/password")
def password_page(request: Request, visitor: Viewer) -> Response:
    return render(request, "password")


@routes.post("/password")
def change_password(
    request: Request, node: Node, visitor: Viewer, current: Field = "", new: Field = "", again: Field = ""
) -> Response:
    if new != again:
        raise SctnodeError("The two new passwords differ.")
    logins.check_password(node.database, visitor.name, current, address_of(request), utc_now())
    password_hash = users.hashed(new)
    with node.database.writing() as session:
        users.set_password(session, visitor.name, password_hash, utc_now(), visitor.name)
    return confirmed("/login", "Your password is changed. Log in with the new one.")


def _login_form(request: Request, node: Context, status: int = 200, problem: str = "", name: str = "") -> Response:
    with node.database.reading() as session:
        has_accounts = bool(users.list_accounts(session))
    exposed = request.url.scheme != "https" and request.url.hostname not in ("127.0.0.1", "::1", "localhost")
    return render(request, "login", status, has_accounts=has_accounts, problem=problem, name=name, exposed=exposed)
