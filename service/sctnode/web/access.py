"""Who is asking, and whether they may. A route names the least role it needs as the type of a parameter."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from sctnode.accounts.logins import holder_of
from sctnode.clock import utc_now
from sctnode.db.account_roles import AccountRole
from sctnode.web.context import Node
from sctnode.web.guards import SAFE_METHODS

SHARED_TOKEN_NAME = "the API token"

_bearer = HTTPBearer(
    auto_error=False, description="The node's `api_token`, which only reads, or one from `sctnode user token`."
)


@dataclass(frozen=True)
class Visitor:
    name: str
    role: AccountRole
    csrf_token: str | None = None  # for a browser, which sends its cookie whoever asks it to

    @property
    def may_act(self) -> bool:
        return self.role.covers(AccountRole.PHYSICIST)


def cookie_name(request: Request) -> str:
    """The login cookie's name. Its prefix makes a browser refuse one from a neighbouring host or over plain HTTP."""
    return "__Host-sctnode_login" if request.url.scheme == "https" else "sctnode_login"


def address_of(request: Request) -> str:
    return request.client.host[:64] if request.client else "an unknown address"


def _identify(
    request: Request, node: Node, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Visitor:
    shared = node.config.api_token.get_secret_value() if node.config.api_token else ""
    if bearer and shared and _same(bearer.credentials, shared):
        # It names no person, and a decision on a patient's images must.
        return Visitor(SHARED_TOKEN_NAME, AccountRole.VIEWER)
    secret = bearer.credentials if bearer else request.cookies.get(cookie_name(request), "")
    with node.database.reading() as session:
        person = holder_of(session, secret, utc_now())
    if person is None:
        raise HTTPException(401, "Log in, or send an API token.", {"WWW-Authenticate": "Bearer"})
    csrf_token = None if bearer else hmac.new(secret.encode(), b"csrf", hashlib.sha256).hexdigest()
    request.state.visitor = Visitor(person.name, person.role, csrf_token)
    return request.state.visitor


def _at_least(role: AccountRole) -> Callable[..., Awaitable[Visitor]]:
    async def admit(request: Request, visitor: Annotated[Visitor, Depends(_identify)]) -> Visitor:
        if not visitor.role.covers(role):
            raise HTTPException(403, f"This needs the role {role}, and {visitor.name} has the role {visitor.role}.")
        changes = request.method not in SAFE_METHODS
        if changes and visitor.csrf_token and not _same(await _given_csrf_token(request), visitor.csrf_token):
            raise HTTPException(403, "The form is from another login or another site. Reload the page, and try again.")
        return visitor

    return admit


async def _given_csrf_token(request: Request) -> str:
    if request.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded"):
        return str((await request.form()).get("csrf_token", ""))
    return request.headers.get("X-CSRF-Token", "")


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


Viewer = Annotated[Visitor, Depends(_at_least(AccountRole.VIEWER))]
Physicist = Annotated[Visitor, Depends(_at_least(AccountRole.PHYSICIST))]
Admin = Annotated[Visitor, Depends(_at_least(AccountRole.ADMIN))]
