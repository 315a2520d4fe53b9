"""What the `sctnode model` commands do and print. A bundle is tested before anything is changed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from sctmodels.inference import Model, load_model
from sctnode.accounts import audit
from sctnode.cli.options import operator
from sctnode.clock import utc_now
from sctnode.config import Config, load_config
from sctnode.db.database import Database, open_database
from sctnode.db.tables import Activation, Commissioning, Series, StoredModel
from sctnode.errors import SctnodeError
from sctnode.jobs.reconciling import recompute
from sctnode.registry import commissioning, models
from sctnode.registry.bundles import keep_copy, load_stored, tried_bundle
from sctnode.registry.models import Scope, label
from sctnode.web.views.wording import local_time

RECENT_SERIES = 1000


@contextmanager
def open_registry(path: Path) -> Iterator["ModelRegistry"]:
    config = load_config(path)
    with open_database(config) as database:
        yield ModelRegistry(database, config)


@dataclass(frozen=True)
class ModelRegistry:
    database: Database
    config: Config

    def scope(self, source: str | None, site: str | None) -> Scope:
        if site is not None and not models.site_code(site):
            raise SctnodeError("--site needs a value of BodyPartExamined, such as HEADNECK.")
        if source is not None and not self.config.source(source):
            with self.database.reading() as session:
                # One that has left the configuration can still be rolled back.
                if not source or source not in [each.source for each in models.activations_in_force(session)]:
                    known = ", ".join(each.ae_title for each in self.config.sources) or "none"
                    raise SctnodeError(f"{source!r} is not the AE title of a source. The configuration has: {known}.")
        return Scope(source or "", models.site_code(site or ""))

    def add(self, bundle: Path) -> None:
        stored = self._keep(bundle, tried_bundle(bundle))
        print(f"Model {stored.id} is {label(stored)}, {_commissioning_text(stored.commissioning)}.")

    def commission(self, given: str, report_path: Path, physicist: str, scope: Scope | None, redo: bool) -> None:
        if not physicist.strip() or not physicist.isprintable():
            raise SctnodeError("--by needs the name of the physicist who commissions the model.")
        bundle, model = self._tested(given)
        report = commissioning.read_report(report_path, model.name, model.sha256)
        number = self._keep(bundle, model).id
        with self.database.writing() as session:
            stored, now = session.get_one(StoredModel, number), utc_now()
            commissioning.commission(session, self.config.data_dir, stored, report, physicist.strip(), now, operator())
            if scope:
                models.activate(session, stored, scope, now, operator())
            held = commissioning.held_as_nonclinical(session, stored)
            for job in held if redo else ():
                audit.record(session, operator(), "recomputed", now, job, detail=label(stored))
                recompute(session, job, stored.id, self.config, now, operator())
        print(f"Model {stored.id}, {label(stored)}, is {_commissioning_text(stored.commissioning)}.")
        for warning in report.warnings:
            print(f"The report warns: {warning}")
        if held:
            advice = "They are converted again." if redo else "--recompute-held converts them again, and sends them."
            print(f"Held jobs with a NONCLINICAL series of this model: {len(held)}. {advice}")
        if scope:
            self._print_service(scope)

    def withdraw(self, given: str) -> None:
        number = self._known(given).id
        with self.database.writing() as session:
            stored = session.get_one(StoredModel, number)
            models.withdraw_commissioning(session, stored, utc_now(), operator())
        print(f"{label(stored)} is no longer commissioned. Its new series are marked NONCLINICAL.")

    def activate(self, given: str, scope: Scope) -> None:
        number = self._keep(*self._tested(given)).id
        with self.database.writing() as session:
            models.activate(session, session.get_one(StoredModel, number), scope, utc_now(), operator())
        self._print_service(scope)

    def roll_back(self, scope: Scope) -> None:
        with self.database.reading() as session:
            if earlier := models.model_before(session, scope):
                load_stored(self.config.data_dir, earlier, "cpu")
        with self.database.writing() as session:
            models.roll_back(session, scope, utc_now(), operator())
        self._print_service(scope)

    def print_models(self, as_json: bool) -> None:
        default = self._default()
        with self.database.reading() as session:
            serving = [(each.model_id, Scope(each.source, each.site)) for each in models.activations_in_force(session)]
            if Scope() not in [scope for _, scope in serving]:
                serving.append((default.id, Scope()))
            rows = [(model, [s for n, s in serving if n == model.id]) for model in models.list_models(session)]
        if as_json:
            print(json.dumps([self._record(*row) for row in rows], indent=2))
            return
        for model, scopes in rows:
            converts = "; ".join(map(str, scopes)) or "nothing"
            if Scope() in scopes and len(serving) > 1:
                converts = converts.replace(str(Scope()), "every other CBCT")
            print(
                f"{model.id:3}  {label(model)}, {_commissioning_text(model.commissioning)}\n     converts: {converts}"
            )

    def print_history(self, given: str) -> None:
        model = self._known(given)
        events = [(model.added_at, f"added by {model.added_by}")]
        for each in model.commissionings:
            report = self.config.data_dir / each.report
            events.append((each.at, f"commissioned by {each.physicist} (entered by {each.actor}) on {report}"))
            if each.withdrawn_at:
                events.append((each.withdrawn_at, f"commissioning withdrawn by {each.withdrawn_by}"))
        with self.database.reading() as session:
            for activation in session.scalars(select(Activation).where(Activation.model_id == model.id)):
                scope = Scope(activation.source, activation.site)
                events.append((activation.at, f"activated for {scope} by {activation.actor}"))
                if activation.rolled_back_at:
                    events.append(
                        (activation.rolled_back_at, f"rolled back for {scope} by {activation.rolled_back_by}")
                    )
        print(f"Model {model.id}: {model.name}\nSHA-256: {model.sha256}\nBundle: {self._folder(model)}")
        for at, what in sorted(events, key=lambda event: event[0]):
            print(f"{local_time(at)}  {what}")

    def _tested(self, given: str) -> tuple[Path, Model]:
        if Path(given).exists():
            return Path(given), tried_bundle(Path(given))
        stored = self._known(given)
        return self._folder(stored), load_stored(self.config.data_dir, stored, "cpu")

    def _known(self, given: str) -> StoredModel:
        self._default()
        with self.database.reading() as session:
            return models.find_model(session, load_model(Path(given), "cpu").sha256 if Path(given).exists() else given)

    def _default(self) -> StoredModel:
        return self._keep(self.config.model, load_model(self.config.model, "cpu"))

    def _keep(self, bundle: Path | None, model: Model) -> StoredModel:
        keep_copy(self.config.data_dir, bundle, model)
        with self.database.writing() as session:
            return models.register(session, model.name, model.sha256, utc_now(), operator())

    def _folder(self, model: StoredModel) -> Path:
        return models.bundle_folder(self.config.data_dir, model)

    def _print_service(self, scope: Scope) -> None:
        with self.database.reading() as session:
            model = models.active_model(session, scope)
            narrower = [Scope(e.source, e.site) for e in models.activations_in_force(session) if e.model is not model]
            seen = _sites_seen(session)
        model = model or self._default()
        print(f"From the next job on, {label(model)} converts {scope}.")
        if scope == Scope() and narrower:
            print(f"These keep their own models: {'; '.join(map(str, narrower))}.")
        if not model.commissioning:
            print("It is not commissioned, so its series are marked NONCLINICAL and held.")
        if scope.site and seen and scope.site not in seen:
            print(f"No recent scan has the body site {scope.site}. They have: {', '.join(sorted(seen))}.")

    def _record(self, model: StoredModel, scopes: list[Scope]) -> dict[str, object]:
        word = model.commissioning
        return {
            "id": model.id,
            "name": model.name,
            "sha256": model.sha256,
            "commissioned": word is not None,
            "commissioned_by": word and word.physicist,
            "commissioned_at": word and word.at.isoformat(),
            "report": word and str(self.config.data_dir / word.report),
            "active_for": [{"source": scope.source or None, "site": scope.site or None} for scope in scopes],
        }


def _sites_seen(session: Session) -> set[str]:
    headers = session.scalars(select(Series.header).order_by(Series.id.desc()).limit(RECENT_SERIES))
    return {models.site_code(header.body_part) or "none" for header in headers}


def _commissioning_text(word: Commissioning | None) -> str:
    if word is None:
        return "not commissioned"
    return f"commissioned by {word.physicist} at {local_time(word.at)}" + ", on simulated data only" * word.simulated
