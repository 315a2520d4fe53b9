"""Trial conversions of files from a browser.

They stay apart from the clinic's work: nothing is paired with them, they are sent nowhere, only their owner sees them,
and they run one at a time in a process of low priority.
"""

import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from sctnode.accounts import audit
from sctnode.accounts.audit import NODE
from sctnode.child_process import ChildDied, call_in_child
from sctnode.clock import after, in_words, utc_now
from sctnode.config import Config
from sctnode.data_dir import UPLOADS
from sctnode.db.account_tables import Upload
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.records import Result, UploadedPatient
from sctnode.db.uptime import aged
from sctnode.errors import NotAllowed, NotFound, SctnodeError
from sctnode.periodic import repeating
from sctnode.registry.model_coverage import coverage_of
from sctnode.registry.models import Scope, active_model, bundle_folder, list_models
from sctnode.workers.leases import renewing
from sctnode.workers.upload_conversion import INPUTS, UploadTask, convert_upload, require_room

KEPT = timedelta(days=1)
MOST_AT_ONCE = 3
SWEEP_S = 600
NICENESS = 10
_INTERRUPTED = "The conversion was interrupted: the node stopped, or ran out of memory. Upload the files again."


@dataclass(frozen=True)
class UploadView:
    id: int
    created_at: datetime
    state: Literal["converting", "done", "failed"]
    problem: str | None
    result: Result | None  # it may have `hold_reasons`
    patient: UploadedPatient | None = None


@dataclass(frozen=True)
class Arrival:
    id: int
    folder: Path  # its files go into the INPUTS below it


class Uploads:
    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config
        self._turn, self._stopping = threading.Lock(), threading.Event()

    @contextmanager
    def tended(self) -> Iterator[None]:
        try:
            with repeating("Removing old uploads", SWEEP_S, lambda: self.sweep(utc_now()), at_once=True):
                yield
        finally:
            self._stopping.set()

    @contextmanager
    def receiving(self, owner: str, size_bytes: int) -> Iterator[Arrival]:
        """Yield a folder for an upload's files, and then convert them. If writing them fails, nothing stays."""
        require_room(self._config.data_dir, size_bytes)
        upload_id, lease_s = self._admit(owner), self._config.limits.lease_s
        folder, mine = self._folder(upload_id), update(Upload).where(Upload.id == upload_id)
        with ExitStack() as stack:
            stack.enter_context(renewing(self._database, lease_s, lambda until: mine.values(lease_until=until)))
            try:
                for name in INPUTS:
                    (folder / name).mkdir(parents=True)
                yield Arrival(upload_id, folder)
            except BaseException:
                self._remove(upload_id, NODE)
                raise
            threading.Thread(target=self._convert, args=(upload_id, stack.pop_all()), daemon=True).start()

    def of(self, owner: str) -> list[UploadView]:
        with self._database.reading() as session:
            return list(map(_view, session.scalars(select(Upload).filter_by(owner=owner).order_by(Upload.id.desc()))))

    def find(self, upload_id: int, owner: str) -> UploadView:
        for upload in self.of(owner):
            if upload.id == upload_id:
                return upload
        raise NotFound(f"You have no upload {upload_id}. Uploads are removed after a day.")

    def delete(self, upload_id: int, owner: str) -> None:
        if self.find(upload_id, owner).state == "converting":
            raise NotAllowed(f"Upload {upload_id} is being converted. Delete it when that has ended.")
        self._remove(upload_id, owner)

    def sweep(self, now: datetime) -> None:
        with self._database.reading() as session:
            old = session.scalars(select(Upload.id).where(Upload.created_at < aged(session, KEPT, now))).all()
        for upload_id in old:
            self._remove(upload_id, NODE)

    def _folder(self, upload_id: int) -> Path:
        return self._config.data_dir / UPLOADS / str(upload_id)

    def _admit(self, owner: str) -> int:
        now = utc_now()
        in_hand = Upload.lease_until > now, Upload.result.is_(None), Upload.problem.is_(None)
        with self._database.writing() as session:
            if session.execute(select(func.count()).where(*in_hand)).scalar_one() >= MOST_AT_ONCE:
                raise NotAllowed(f"{MOST_AT_ONCE} uploads are being converted. Try again in a few minutes.")
            upload = Upload(owner=owner, created_at=now, lease_until=after(now, self._config.limits.lease_s))
            session.add(upload)
            session.flush()
            audit.record(session, owner, "uploaded scans", now, detail=f"Upload {upload.id}")
        return upload.id

    def _remove(self, upload_id: int, actor: str) -> None:
        shutil.rmtree(self._folder(upload_id), ignore_errors=True)
        with self._database.writing() as session:
            if upload := session.get(Upload, upload_id):
                session.delete(upload)
                audit.record(session, actor, "deleted an upload", utc_now(), detail=f"Upload {upload_id}")

    def _convert(self, upload_id: int, lease: ExitStack) -> None:
        # Without the database, the lease runs out, and the upload shows as interrupted.
        with lease, self._turn, suppress(DatabaseUnavailable):
            with self._database.reading() as session:
                task = self._task(session, upload_id)
            outcome = _INTERRUPTED if self._stopping.is_set() else self._run(task)
            for name in INPUTS:
                shutil.rmtree(task.folder / name, ignore_errors=True)
            ended = {"problem": outcome} if isinstance(outcome, str) else {"result": outcome[0], "patient": outcome[1]}
            with self._database.writing() as session:
                session.execute(update(Upload).where(Upload.id == upload_id).values(ended))

    def _task(self, session: Session, upload_id: int) -> UploadTask:
        config, active = self._config, active_model(session, Scope())
        return UploadTask(
            folder=self._folder(upload_id),
            data_dir=config.data_dir,
            bundle=bundle_folder(config.data_dir, active) if active else config.model,
            coverages={each.sha256: coverage_of(each, config.data_dir) for each in list_models(session)},
            max_bytes=config.web.max_upload_mb * 1_000_000,
            density_curve=config.dose.density_curve,
            structure_rules=config.structures,
        )

    def _run(self, task: UploadTask) -> tuple[Result, UploadedPatient] | str:
        limit_s = self._config.limits.conversion_s
        try:
            result = call_in_child(convert_upload, task, niceness=NICENESS, limit_s=limit_s, stopping=self._stopping)
        except TimeoutError:
            return f"The conversion took over {in_words(limit_s)}."
        except ChildDied:
            return _INTERRUPTED
        except SctnodeError as error:
            return str(error)
        return result or _INTERRUPTED


def _view(upload: Upload) -> UploadView:
    if upload.result:
        return UploadView(upload.id, upload.created_at, "done", None, upload.result, upload.patient)
    if upload.problem or upload.lease_until < utc_now():
        return UploadView(upload.id, upload.created_at, "failed", upload.problem or _INTERRUPTED, None)
    return UploadView(upload.id, upload.created_at, "converting", None, None)
