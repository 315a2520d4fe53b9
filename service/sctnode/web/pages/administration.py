"""The pages of accounts and of the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from sctnode.db.account_roles import AccountRole
from sctnode.web.access import Admin
from sctnode.web.api import administration as api
from sctnode.web.api.queries import AuditQuery, Page
from sctnode.web.context import Node
from sctnode.web.rendering import confirmed, render

routes = APIRouter()


@routes.get("/accounts")
def accounts_page(request: Request, node: Node, visitor: Admin) -> Response:
    return render(request, "accounts", accounts=api.list_accounts(node, visitor), roles=list(AccountRole))


@routes.post("/accounts")
def add_account(node: Node, visitor: Admin, account: Annotated[api.NewAccount, Form()]) -> Response:
    api.add_account(node, visitor, account)
    return confirmed("/accounts", f"{account.name.strip()} has an account now, with the role {account.role}.")


@routes.post("/accounts/{name}")
def change_account(node: Node, visitor: Admin, name: str, change: Annotated[api.AccountChange, Form()]) -> Response:
    api.change_account(node, visitor, name, change)
    role = f"{name} has the role {change.role} now." if change.role else ""
    password = f"{name} has a new password, and is logged out everywhere." if change.password else ""
    return confirmed("/accounts", f"{role} {password}".strip())


@routes.post("/accounts/{name}/remove")
def remove_account(node: Node, visitor: Admin, name: str) -> Response:
    api.remove_account(node, visitor, name)
    return confirmed("/accounts", f"The account of {name} is removed.")


@routes.get("/audit")
def audit_page(request: Request, node: Node, visitor: Admin, wanted: AuditQuery, page: Page) -> Response:
    return render(request, "audit", entries=api.read_audit_trail(node, visitor, wanted, page), wanted=wanted, page=page)
