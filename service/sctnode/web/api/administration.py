"""Accounts and the audit trail, for admins."""

from fastapi import APIRouter, Response
from pydantic import BaseModel

from sctnode.accounts import audit, users
from sctnode.accounts.audit import AuditView
from sctnode.accounts.users import Person
from sctnode.clock import utc_now
from sctnode.db.account_roles import AccountRole
from sctnode.web.access import Admin
from sctnode.web.api.queries import AuditQuery, Paging, csv_download
from sctnode.web.context import Node

routes = APIRouter(tags=["administration"])


class NewAccount(BaseModel):
    name: str
    role: AccountRole
    password: str


class AccountChange(BaseModel):
    role: AccountRole | None = None
    password: str | None = None


@routes.get("/accounts")
def list_accounts(node: Node, visitor: Admin) -> list[Person]:
    with node.database.reading() as session:
        return users.list_accounts(session)


@routes.post("/accounts", status_code=204)
def add_account(node: Node, visitor: Admin, account: NewAccount) -> None:
    person, password_hash = Person(account.name.strip(), account.role), users.hashed(account.password)
    with node.database.writing() as session:
        users.add_account(session, person, password_hash, utc_now(), visitor.name)


@routes.patch("/accounts/{name}", status_code=204)
def change_account(node: Node, visitor: Admin, name: str, change: AccountChange) -> None:
    """Change an account's role or password. A new password also ends its logins, its API tokens and any lockout."""
    password_hash = None if change.password is None else users.hashed(change.password)
    with node.database.writing() as session:
        if change.role:
            users.set_role(session, name, change.role, utc_now(), visitor.name)
        if password_hash:
            users.set_password(session, name, password_hash, utc_now(), visitor.name)


@routes.delete("/accounts/{name}", status_code=204)
def remove_account(node: Node, visitor: Admin, name: str) -> None:
    with node.database.writing() as session:
        users.remove_account(session, name, utc_now(), visitor.name)


@routes.get("/audit")
def read_audit_trail(node: Node, visitor: Admin, wanted: AuditQuery, paging: Paging) -> list[AuditView]:
    """The audit trail, newest first."""
    audit.record_view(node.database, visitor.name, "the audit trail", utc_now())
    with node.database.reading() as session:
        return audit.read_trail(session, wanted, paging.limit, paging.offset)


@routes.get("/audit.csv", response_class=Response)
def export_audit_trail(node: Node, visitor: Admin, wanted: AuditQuery) -> Response:
    return csv_download("audit", audit.export_trail(node.database, wanted, visitor.name))
