"""The node's models: which it has, which are commissioned, and which one converts a job."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from sctnode.accounts.audit import record
from sctnode.data_dir import MODELS
from sctnode.db.states import State
from sctnode.db.tables import Activation, Job, Series, StoredModel
from sctnode.errors import SctnodeError
from sctnode.method import METHOD_VERSION

SHORTEST_HASH = 8


@dataclass(frozen=True)
class Scope:
    """The CBCTs that an activation is for. An empty part stands for all."""

    source: str = ""
    site: str = ""

    def __str__(self) -> str:
        if not (self.source or self.site):
            return "every CBCT"
        return " ".join(filter(None, [self.site, "CBCTs", self.source and f"from {self.source}"]))


def site_code(text: str) -> str:
    """A body site as BodyPartExamined spells it: "head-neck" is HEADNECK."""
    return re.sub(r"[\W_]", "", text).upper()


def label(model: StoredModel) -> str:
    return f"{model.name} ({model.sha256[:12]})"


def list_models(session: Session) -> list[StoredModel]:
    return list(session.scalars(select(StoredModel).order_by(StoredModel.id)))


def model_with_hash(session: Session, sha256: str) -> StoredModel | None:
    return session.scalar(select(StoredModel).where(StoredModel.sha256 == sha256))


def find_model(session: Session, given: str) -> StoredModel:
    """The model with that number, name, or start of its hash."""
    models = list_models(session)
    by_hash = [each for each in models if len(given) >= SHORTEST_HASH and each.sha256.startswith(given.lower())]
    found = [each for each in models if str(each.id) == given] or [e for e in models if e.name == given] or by_hash
    if not found:
        raise SctnodeError(f"{given!r} is neither a folder nor one of the node's models. See `sctnode model list`.")
    if len(found) > 1:
        numbers = ", ".join(str(each.id) for each in found)
        raise SctnodeError(f"Models {numbers} are all called {given!r}. Give the number or the hash of one.")
    return found[0]


def register(session: Session, name: str, sha256: str, now: datetime, actor: str) -> StoredModel:
    """Record a bundle whose copy is on disk, unless it is known."""
    if known := model_with_hash(session, sha256):
        return known
    model = StoredModel(name=name, sha256=sha256, added_at=now, added_by=actor, commissionings=[])
    session.add(model)
    record(session, actor, "added a model", now, detail=label(model))
    session.flush()
    return model


def lapse_of(model: StoredModel | None) -> str | None:
    """Say what has happened and what to do, if a change of the method has ended the model's commissioning."""
    if not (model and (lapsed := model.lapsed_commissioning)):
        return None
    return (
        f"The model {label(model)} was commissioned under method {lapsed.method}, and this release converts by method "
        f"{METHOD_VERSION}, which gives other values. Its series are marked NONCLINICAL until it is commissioned "
        "again: run `sctnode evaluate`, and then `sctnode model commission` with `--recompute-held`."
    )


def lapses_in_service(session: Session, other_hashes: Iterable[str | None]) -> dict[str, str]:
    """`lapse_of` each model that is activated or has one of these hashes, by its hash."""
    serving = {*other_hashes, *(each.model.sha256 for each in activations_in_force(session))}
    return {each.sha256: text for each in list_models(session) if each.sha256 in serving and (text := lapse_of(each))}


def withdraw_commissioning(session: Session, model: StoredModel, now: datetime, actor: str) -> None:
    """Lapsed ones too, so that going back to an earlier method does not bring one into force again."""
    if not model.not_withdrawn:
        raise SctnodeError(f"{label(model)} is not commissioned.")
    for commissioning in model.not_withdrawn:
        commissioning.withdrawn_at, commissioning.withdrawn_by = now, actor
    on_their_way = update(Job).where(Job.state == State.SENDING, Job.model_hash == model.sha256)
    session.execute(on_their_way.values(due_at=now))  # so that the scheduler holds them now, not at their next attempt
    record(session, actor, "withdrew a commissioning", now, detail=label(model))


def activations_in_force(session: Session) -> list[Activation]:
    """For each scope, the newest activation that has not been rolled back."""
    in_force = session.scalars(select(Activation).where(Activation.rolled_back_at.is_(None)).order_by(Activation.id))
    return list({(each.source, each.site): each for each in in_force}.values())


def active_model(session: Session, scope: Scope) -> StoredModel | None:
    """The model that converts the scope, or None for the default model.

    Anatomy matters more than the machine, so a site outranks a source.
    """
    in_force = _by_scope(session)
    fitting = scope, Scope(site=scope.site), Scope(source=scope.source), Scope()
    return next((in_force[each].model for each in sorted(fitting, key=_width) if each in in_force), None)


def activate(session: Session, model: StoredModel, scope: Scope, now: datetime, actor: str) -> None:
    current = _by_scope(session).get(scope)
    # Said twice, it would take two rollbacks to undo.
    if current is None or current.model is not model:
        session.add(Activation(model=model, source=scope.source, site=scope.site, at=now, actor=actor))
        record(session, actor, "activated a model", now, detail=f"{label(model)} for {scope}")


def model_before(session: Session, scope: Scope) -> StoredModel | None:
    """The model that a rollback would bring back, if the scope has had another."""
    in_force = select(Activation).filter_by(source=scope.source, site=scope.site, rolled_back_at=None)
    earlier = session.scalar(in_force.order_by(Activation.id.desc()).offset(1).limit(1))
    return earlier.model if earlier else None


def roll_back(session: Session, scope: Scope, now: datetime, actor: str) -> None:
    """Undo the scope's newest activation."""
    in_force = _by_scope(session)
    if scope not in in_force:
        others = f" There are activations for: {'; '.join(map(str, in_force))}." if in_force else ""
        raise SctnodeError(f"No model was activated for {scope}, so there is nothing to roll back.{others}")
    in_force[scope].rolled_back_at, in_force[scope].rolled_back_by = now, actor
    record(session, actor, "rolled a model back", now, detail=f"{label(in_force[scope].model)} for {scope}")


def model_for(session: Session, job: Job) -> StoredModel | None:
    """The model that a person chose for the job, else the active one. None stands for the default model."""
    if job.chosen_model_id is not None:
        return session.get_one(StoredModel, job.chosen_model_id)
    return active_model(session, scope_of(session, job))


def bundle_folder(data_dir: Path, model: StoredModel) -> Path:
    return data_dir / MODELS / model.sha256


def scope_of(session: Session, job: Job) -> Scope:
    planning = session.get(Series, job.planning_id) if job.planning_id else None
    site = (planning and planning.header.body_part) or job.cbct.header.body_part
    return Scope(job.cbct.source, site_code(site))


def _by_scope(session: Session) -> dict[Scope, Activation]:
    return {Scope(each.source, each.site): each for each in activations_in_force(session)}


def _width(scope: Scope) -> tuple[bool, bool]:
    return not scope.site, not scope.source
