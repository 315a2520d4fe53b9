"""Accounts for the status page and the API. Every change is audited."""

import re
from dataclasses import dataclass
from datetime import datetime

from argon2 import PasswordHasher
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.accounts.audit import NODE
from sctnode.db.account_roles import AccountRole
from sctnode.db.account_tables import Account, Credential, LoginAttempt, Upload
from sctnode.errors import SctnodeError

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 10, 256
_NAME = r"\w[\w.@-]{0,63}"


@dataclass(frozen=True)
class Person:
    name: str
    role: AccountRole


def add_account(session: Session, person: Person, password_hash: str, now: datetime, actor: str) -> None:
    if not re.fullmatch(_NAME, person.name):
        raise SctnodeError("A name is 1 to 64 letters, digits and . _ @ - characters, a letter or digit first.")
    if person.name.casefold() == NODE:
        raise SctnodeError(f'The name "{NODE}" stands for the node itself in histories. Choose another.')
    if find_account(session, person.name):
        raise SctnodeError(f"{person.name} already has an account.")
    # An earlier account of this name may have left uploads. Without an owner, they wait unseen for their removal.
    session.execute(update(Upload).where(Upload.owner == person.name).values(owner=""))
    session.add(Account(name=person.name, password_hash=password_hash, role=person.role))
    audit.record(session, actor, "added an account", now, detail=f"{person.name}, {person.role}")


def set_password(session: Session, name: str, password_hash: str, now: datetime, actor: str) -> None:
    """Change an account's password, and end its logins, its API tokens and any lockout."""
    account = existing_account(session, name)
    account.password_hash = password_hash
    session.execute(delete(Credential).where(Credential.user_id == account.id))
    session.execute(delete(LoginAttempt).where(LoginAttempt.name_hash == LoginAttempt.hash_of(name)))
    audit.record(session, actor, "changed a password", now, detail=account.name)


def set_role(session: Session, name: str, role: AccountRole, now: datetime, actor: str) -> None:
    account = _of_another(session, name, actor)
    account.role = role
    audit.record(session, actor, "changed a role", now, detail=f"{account.name}, {role}")


def remove_account(session: Session, name: str, now: datetime, actor: str) -> None:
    account = _of_another(session, name, actor)
    session.delete(account)
    audit.record(session, actor, "deleted an account", now, detail=account.name)


def list_accounts(session: Session) -> list[Person]:
    return [Person(*row) for row in session.execute(select(Account.name, Account.role).order_by(Account.name))]


def find_account(session: Session, name: str) -> Account | None:
    """Whatever the case of the name, which SQLite can fold only in ASCII."""
    return next((each for each in session.scalars(select(Account)) if each.name.casefold() == name.casefold()), None)


def existing_account(session: Session, name: str) -> Account:
    account = find_account(session, name)
    if account is None:
        raise SctnodeError(f"{name} has no account.")
    return account


def hashed(password: str) -> str:
    """A password's hash. It is slow on purpose, so call it outside a writing transaction."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise SctnodeError(f"A password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters.")
    return PasswordHasher().hash(password)


def _of_another(session: Session, name: str, actor: str) -> Account:
    """The account, which must not be the actor's own: so the page can never be left without an admin."""
    account = existing_account(session, name)
    if account.name == actor:
        raise SctnodeError("Another admin must change your role or remove your account.")
    return account
