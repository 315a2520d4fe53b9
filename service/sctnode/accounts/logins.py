"""Checking passwords, within a limit on attempts, and the secrets that stand for an account afterwards."""

import hashlib
import secrets
import threading
from datetime import datetime, timedelta

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.accounts.users import Person, existing_account, find_account
from sctnode.db.account_tables import Account, Credential, LoginAttempt
from sctnode.db.database import Database
from sctnode.db.uptime import aged
from sctnode.errors import SctnodeError

EXPIRED_KEPT = timedelta(days=30)  # so that a clock that is ahead for a while costs nobody their API token
LOGIN_LIFETIME = timedelta(hours=12)
ATTEMPT_MEMORY = timedelta(minutes=15)
# The first is the lowest, so that somebody guessing from one machine does not lock a physicist out of another.
ATTEMPTS_AT_A_NAME_FROM_AN_ADDRESS, ATTEMPTS_AT_A_NAME, ATTEMPTS_FROM_AN_ADDRESS = 5, 25, 50

_hashing = threading.BoundedSemaphore(2)  # each check takes 64 MB


class WrongPassword(SctnodeError):
    def __init__(self) -> None:
        super().__init__("That name and password do not match.")


class TooManyAttempts(SctnodeError):
    def __init__(self) -> None:
        minutes = ATTEMPT_MEMORY.seconds // 60
        super().__init__(f"Too many wrong passwords. Try again in {minutes} minutes, or have an admin set a new one.")


def log_in(database: Database, name: str, password: str, address: str, now: datetime) -> str:
    """Return the secret for the browser's cookie."""
    checked = check_password(database, name, password, address, now)
    with database.writing() as session:
        account = find_account(session, name)
        if account is None or account.password_hash != checked:
            raise WrongPassword
        audit.record(session, account.name, "logged in", now, detail=f"From {address}")
        return _issue(session, account, now, LOGIN_LIFETIME)


def check_password(database: Database, name: str, password: str, address: str, now: datetime) -> str:
    """Return the stored hash that it matches. A name without an account is treated alike, and takes as long."""
    name_hash = LoginAttempt.hash_of(name)
    at_name, from_address = LoginAttempt.name_hash == name_hash, LoginAttempt.address == address
    with database.reading() as session:
        _require_attempts_left(session, at_name, from_address, now)  # so a flood does not queue up with the writers
    # Counted before it is checked, or guesses made at the same time would all be let through.
    with database.writing() as session:
        _require_attempts_left(session, at_name, from_address, now)
        session.execute(delete(LoginAttempt).where(LoginAttempt.at <= now - ATTEMPT_MEMORY))
        session.add(LoginAttempt(at=now, name_hash=name_hash, address=address))
        account = find_account(session, name)
    right = _matches(account, password)
    with database.writing() as session:
        if account and right:
            session.execute(delete(LoginAttempt).where(at_name, from_address))
            return account.password_hash
        who = account.name if account else "an unknown name"
        audit.record(session, who, "failed to log in", now, detail=f"From {address}")
    raise WrongPassword


def issue_api_token(session: Session, name: str, lifetime: timedelta, now: datetime, actor: str) -> str:
    audit.record(session, actor, "made an API token", now, detail=name)
    return _issue(session, existing_account(session, name), now, lifetime)


def holder_of(session: Session, secret: str, now: datetime) -> Person | None:
    valid = Credential.token_hash == _digest(secret), Credential.expires_at > now
    row = session.execute(select(Account.name, Account.role).join(Credential).where(*valid)).first()
    return Person(*row) if row else None


def log_out(session: Session, secret: str, now: datetime, actor: str) -> None:
    session.execute(delete(Credential).where(Credential.token_hash == _digest(secret)))
    audit.record(session, actor, "logged out", now)


def _require_attempts_left(
    session: Session, at_name: ColumnElement[bool], from_address: ColumnElement[bool], now: datetime
) -> None:
    limits = (
        (at_name & from_address, ATTEMPTS_AT_A_NAME_FROM_AN_ADDRESS),
        (at_name, ATTEMPTS_AT_A_NAME),
        (from_address, ATTEMPTS_FROM_AN_ADDRESS),
    )
    recent = select(func.count()).where(LoginAttempt.at > now - ATTEMPT_MEMORY)
    if any(session.execute(recent.where(which)).scalar_one() >= most for which, most in limits):
        raise TooManyAttempts


def _matches(account: Account | None, password: str) -> bool:
    with _hashing:
        if account is None:
            PasswordHasher().hash(password)
            return False
        try:
            return PasswordHasher().verify(account.password_hash, password)
        except VerificationError:
            return False


def _issue(session: Session, account: Account, now: datetime, lifetime: timedelta) -> str:
    secret = secrets.token_urlsafe(32)
    session.execute(delete(Credential).where(Credential.expires_at <= aged(session, EXPIRED_KEPT, now)))
    session.add(Credential(token_hash=_digest(secret), user_id=account.id, expires_at=now + lifetime))
    return secret


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
