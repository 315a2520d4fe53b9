"""Who is asking."""

import secrets

from fastapi import Request

from sctnode.config import Config
from sctnode.jobs.clock import utc_now
from sctnode.jobs.database import Database
from sctnode.web.accounts import logged_in_user

LOGIN_COOKIE = "sctnode_login"


def user_of(request: Request, database: Database) -> str | None:
    with database.reading() as session:
        return logged_in_user(session, request.cookies.get(LOGIN_COOKIE, ""), utc_now())


def has_api_token(request: Request, config: Config) -> bool:
    expected = config.api_token.get_secret_value() if config.api_token else ""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return bool(expected) and scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), expected.encode())
