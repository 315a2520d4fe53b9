"""Accounts for the status page, and their logins."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from sctnode.errors import SctnodeError
from sctnode.jobs.database import Database
from sctnode.jobs.tables import Login, User

MIN_PASSWORD_LENGTH = 10
LOGIN_LIFETIME = timedelta(hours=12)
_NAME = r"[\w.@-]{1,64}"


def add_user(session: Session, name: str, password: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise SctnodeError("A user name is 1 to 64 letters, digits and . _ @ - characters.")
    if _find(session, name):
        raise SctnodeError(f"{name} already has an account. `sctnode user password {name}` changes its password.")
    session.add(User(name=name, password_hash=_hash(password)))


def set_password(session: Session, name: str, password: str) -> None:
    user = _existing(session, name)
    user.password_hash = _hash(password)
    session.execute(delete(Login).where(Login.user_id == user.id))


def remove_user(session: Session, name: str) -> None:
    session.delete(_existing(session, name))


def user_names(session: Session) -> list[str]:
    return list(session.scalars(select(User.name).order_by(User.name)))


def log_in(database: Database, name: str, password: str, now: datetime) -> str | None:
    """Return the token for the browser's cookie, or None if the name or the password is wrong."""
    with database.reading() as session:
        user = _find(session, name)
    if user is None:
        PasswordHasher().hash(password)  # takes as long as a check, so the time does not tell who has an account
        return None
    try:
        PasswordHasher().verify(user.password_hash, password)
    except VerificationError:
        return None
    token = secrets.token_urlsafe(32)
    with database.writing() as session:
        session.execute(delete(Login).where(Login.expires_at <= now))
        session.add(Login(token_hash=_digest(token), user_id=user.id, expires_at=now + LOGIN_LIFETIME))
    return token


def logged_in_user(session: Session, token: str, now: datetime) -> str | None:
    valid = select(User.name).join(Login).where(Login.token_hash == _digest(token), Login.expires_at > now)
    return session.scalar(valid)


def log_out(session: Session, token: str) -> None:
    session.execute(delete(Login).where(Login.token_hash == _digest(token)))


def _find(session: Session, name: str) -> User | None:
    return session.scalar(select(User).where(User.name == name)) if re.fullmatch(_NAME, name) else None


def _existing(session: Session, name: str) -> User:
    user = _find(session, name)
    if user is None:
        raise SctnodeError(f"{name} has no account. `sctnode user list` shows who has.")
    return user


def _hash(password: str) -> str:
    if len(password) < MIN_PASSWORD_LENGTH:
        raise SctnodeError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters.")
    return PasswordHasher().hash(password)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
