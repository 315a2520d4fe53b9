"""Changing which models a node has and uses. A bundle is tested before anything is changed."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from sctmodels.bundle import STARTER, Card, read_card
from sctnode.clock import site_time, utc_now
from sctnode.commissioning.verdict import SELF_TEST
from sctnode.config import Config
from sctnode.coverage import listed
from sctnode.db.commissioning_records import SelfTestRun, Signature
from sctnode.db.database import Database
from sctnode.db.tables import Activation, Series, StoredModel
from sctnode.errors import SctnodeError
from sctnode.registry import commissioning, models
from sctnode.registry.bundles import keep_copy, load_stored, tried_bundle
from sctnode.registry.model_coverage import coverage_of
from sctnode.registry.models import Scope
from sctnode.registry.reports import Report, read_report
from sctnode.registry.terms import Decision, checked_name, terms_of

if TYPE_CHECKING:
    from sctmodels.inference import Model

RECENT_SERIES = 1000


@dataclass(frozen=True)
class Service:
    """What converts a scope's CBCTs."""

    scope: Scope
    model: StoredModel
    other_scopes: tuple[Scope, ...]  # those that have another model
    sites_seen: frozenset[str]  # the body sites of recent scans


@dataclass(frozen=True)
class ModelRegistry:
    """A model is `given` as a bundle's folder, or as the number, name or hash of one that the node has."""

    database: Database
    config: Config
    actor: str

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

    def add(self, bundle: Path) -> StoredModel:
        return self._keep(bundle, tried_bundle(bundle).card)

    def commission(
        self, given: str, report_path: Path, decision: Decision, scope: Scope | None
    ) -> tuple[StoredModel, Report]:
        """Commission the model on that report, and activate it for `scope` if there is one."""
        from sctnode.registry.self_testing import run_self_test

        signature = self._signature(decision.physicist)
        # The command may run on a machine without the workers' GPU.
        bundle, model = self._tested(given, "cpu" if self.config.device == "cpu" else "auto")
        report = read_report(report_path, model.name, model.sha256)
        terms = terms_of(report, decision, self.config.commissioning, site_time(signature.at).date())
        if not (run := run_self_test(model, report.files[SELF_TEST])).passed:
            raise SctnodeError(run.outcome)
        number = self._keep(bundle, model.card).id
        with self.database.writing() as session:
            stored = session.get_one(StoredModel, number)
            commissioning.commission(session, self.config.data_dir, stored, report, terms, signature)
            if scope:
                models.activate(session, stored, scope, signature.at, self.actor)
        return stored, report

    def countersign(self, given: str, physicist: str) -> StoredModel:
        number = self.find(given).id
        with self.database.writing() as session:
            stored = session.get_one(StoredModel, number)
            commissioning.countersign(session, stored, self._signature(physicist))
        return stored

    def self_test(self, given: str) -> list[SelfTestRun]:
        """That of each commissioning in force, on the configured device."""
        from sctnode.registry.self_testing import SelfTester

        stored = self.find(given)
        if not (acceptances := coverage_of(stored, self.config.data_dir).acceptances):
            raise SctnodeError(f"{models.label(stored)} has no commissioning in force, so no result to compare with.")
        model = load_stored(self.config.data_dir, stored, self.config.device)
        return [SelfTester(self.database, self.actor).run(each, model) for each in acceptances]

    def withdraw(self, given: str) -> StoredModel:
        number = self.find(given).id
        with self.database.writing() as session:
            stored = session.get_one(StoredModel, number)
            models.withdraw_commissioning(session, stored, utc_now(), self.actor)
        return stored

    def activate(self, given: str, scope: Scope) -> None:
        bundle, model = self._tested(given)
        number = self._keep(bundle, model.card).id
        with self.database.writing() as session:
            models.activate(session, session.get_one(StoredModel, number), scope, utc_now(), self.actor)

    def roll_back(self, scope: Scope) -> None:
        with self.database.reading() as session:
            if earlier := models.model_before(session, scope):
                load_stored(self.config.data_dir, earlier, "cpu")
        with self.database.writing() as session:
            models.roll_back(session, scope, utc_now(), self.actor)

    def find(self, given: str) -> StoredModel:
        self._default()
        with self.database.reading() as session:
            return models.find_model(session, read_card(Path(given)).sha256 if Path(given).exists() else given)

    def models_and_scopes(self) -> list[tuple[StoredModel, list[Scope]]]:
        """Every model, with the scopes whose CBCTs it converts."""
        default = self._default()
        with self.database.reading() as session:
            serving = [(each.model_id, Scope(each.source, each.site)) for each in models.activations_in_force(session)]
            if Scope() not in [scope for _, scope in serving]:
                serving.append((default.id, Scope()))
            return [(model, [s for n, s in serving if n == model.id]) for model in models.list_models(session)]

    def service(self, scope: Scope) -> Service:
        with self.database.reading() as session:
            model = models.active_model(session, scope)
            others = [Scope(e.source, e.site) for e in models.activations_in_force(session) if e.model is not model]
            headers = session.scalars(select(Series.header).order_by(Series.id.desc()).limit(RECENT_SERIES))
            seen = frozenset(models.site_code(header.body_part) or "none" for header in headers)
        return Service(scope, model or self._default(), tuple(others), seen)

    def history(self, model: StoredModel) -> list[tuple[datetime, str]]:
        """What was done with the model and when, oldest first."""
        events = [(model.added_at, f"added by {model.added_by}")]
        for each in model.commissionings:
            report = self.config.data_dir / each.report
            who = f"{each.physicist} (entered by {each.actor})"
            events.append((each.at, f"commissioned under method {each.method} by {who} on {report}"))
            if each.terms.covers:
                events.append((each.at, f"for {listed(each.terms.covers)}"))
            if each.terms.override_reason:
                failures = " ".join(each.terms.failures)
                events.append((each.at, f"with the override “{each.terms.override_reason}”. {failures}".strip()))
            if second := each.second_signature:
                events.append((second.at, f"countersigned by {second.physicist} (entered by {second.actor})"))
            if run := each.last_self_test:
                events.append((run.at, run.outcome))
            if each.withdrawn_at:
                events.append((each.withdrawn_at, f"commissioning withdrawn by {each.withdrawn_by}"))
        with self.database.reading() as session:
            for use in session.scalars(select(Activation).where(Activation.model_id == model.id)):
                scope = Scope(use.source, use.site)
                events.append((use.at, f"activated for {scope} by {use.actor}"))
                if use.rolled_back_at:
                    events.append((use.rolled_back_at, f"rolled back for {scope} by {use.rolled_back_by}"))
        return sorted(events, key=lambda event: event[0])

    def folder(self, model: StoredModel) -> Path:
        return models.bundle_folder(self.config.data_dir, model)

    def _signature(self, physicist: str) -> Signature:
        return Signature(checked_name(physicist), utc_now(), self.actor)

    def _tested(self, given: str, device: str = "cpu") -> tuple[Path, "Model"]:
        if Path(given).exists():
            return Path(given), tried_bundle(Path(given), device)
        stored = self.find(given)
        return self.folder(stored), load_stored(self.config.data_dir, stored, device)

    def _default(self) -> StoredModel:
        return self._keep(self.config.model, read_card(self.config.model or STARTER))

    def _keep(self, bundle: Path | None, card: Card) -> StoredModel:
        keep_copy(self.config.data_dir, bundle, card)
        with self.database.writing() as session:
            return models.register(session, card.name, card.sha256, utc_now(), self.actor)
