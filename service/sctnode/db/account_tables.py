"""The tables of accounts, logins, uploads and the audit trail. A change here needs a migration."""

import hashlib
from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from sctnode.db.account_roles import AccountRole
from sctnode.db.columns import JsonRecord, enum_as_text
from sctnode.db.records import Result, UploadedPatient
from sctnode.db.tables import Base


class Account(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str]
    role: Mapped[AccountRole] = mapped_column(enum_as_text(AccountRole), server_default=AccountRole.VIEWER.value)


class Credential(Base):
    """A browser's login, or an account's API token."""

    __tablename__ = "logins"

    token_hash: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"))
    expires_at: Mapped[datetime]


class LoginAttempt(Base):
    """A password that was tried, and has not turned out right."""

    __tablename__ = "login_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(index=True)
    name_hash: Mapped[str]  # people type their password into the name's field
    address: Mapped[str]

    @staticmethod
    def hash_of(name: str) -> str:
        return hashlib.sha256(name.casefold().encode()).hexdigest()


class AuditEntry(Base):
    """One entry of the audit trail. It has no foreign keys, since it outlives the account and the job."""

    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(index=True)
    actor: Mapped[str]
    action: Mapped[str]
    job_id: Mapped[int | None] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    detail: Mapped[str]


class Upload(Base):
    """A trial conversion of files from a browser. It is no job: nothing is paired with it, and it is sent nowhere."""

    __tablename__ = "uploads"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    owner: Mapped[str]
    created_at: Mapped[datetime]
    lease_until: Mapped[datetime]  # renewed by the process that has it in hand
    problem: Mapped[str | None]
    result: Mapped[Result | None] = mapped_column(JsonRecord(Result))
    patient: Mapped[UploadedPatient | None] = mapped_column(JsonRecord(UploadedPatient))  # comes with the result
