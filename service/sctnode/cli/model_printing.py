"""Models as text for a terminal."""

import json
from collections.abc import Sequence
from pathlib import Path

from sctnode.db.tables import StoredModel
from sctnode.method import METHOD_VERSION
from sctnode.registry.model_registry import ModelRegistry, Service
from sctnode.registry.models import Scope, label, lapse_of
from sctnode.web.views.wording import local_time

Rows = Sequence[tuple[StoredModel, list[Scope]]]


def print_models(rows: Rows) -> None:
    several_scopes = sum(len(scopes) for _, scopes in rows) > 1
    for model, scopes in rows:
        converts = "; ".join("every other CBCT" if s == Scope() and several_scopes else str(s) for s in scopes)
        print(f"{model.id:3}  {label(model)}, {commissioning_text(model)}\n     converts: {converts or 'nothing'}")
    for lapse in filter(None, (lapse_of(model) for model, scopes in rows if scopes)):
        print(lapse)


def print_models_as_json(rows: Rows, data_dir: Path) -> None:
    print(json.dumps([_record(model, scopes, data_dir) for model, scopes in rows], indent=2))


def print_history(registry: ModelRegistry, model: StoredModel) -> None:
    print(f"Model {model.id}: {model.name}\nSHA-256: {model.sha256}\nBundle: {registry.folder(model)}")
    for at, what in registry.history(model):
        print(f"{local_time(at)}  {what}")
    if lapse := lapse_of(model):
        print(lapse)


def print_service(service: Service) -> None:
    scope, seen = service.scope, service.sites_seen
    print(f"From the next job on, {label(service.model)} converts {scope}.")
    if scope == Scope() and service.other_scopes:
        print(f"These keep their own models: {'; '.join(map(str, service.other_scopes))}.")
    if not service.model.commissioning:
        print(lapse_of(service.model) or "It is not commissioned, so its series are marked NONCLINICAL and held.")
    if scope.site and seen and scope.site not in seen:
        print(f"No recent scan has the body site {scope.site}. They have: {', '.join(sorted(seen))}.")


def print_commissioned(model: StoredModel, warnings: Sequence[str], held: int, recomputed: bool) -> None:
    print(f"Model {model.id}, {label(model)}, is {commissioning_text(model)}.")
    for warning in warnings:
        print(f"The report warns: {warning}")
    if held:
        advice = "They are converted again." if recomputed else "--recompute-held converts them again, and sends them."
        print(f"Held jobs of this model whose series is NONCLINICAL or of another method: {held}. {advice}")


def commissioning_text(model: StoredModel) -> str:
    if lapsed := model.lapsed_commissioning:
        return f"not commissioned under method {METHOD_VERSION} ({lapsed.physicist} did so under {lapsed.method})"
    if (commissioning := model.commissioning) is None:
        return "not commissioned"
    caveat = ", on simulated data only" if commissioning.simulated else ""
    return f"commissioned by {commissioning.physicist} at {local_time(commissioning.at)}{caveat}"


def _record(model: StoredModel, scopes: list[Scope], data_dir: Path) -> dict[str, object]:
    commissioning = model.commissioning
    return {
        "id": model.id,
        "name": model.name,
        "sha256": model.sha256,
        "commissioned": commissioning is not None,
        "commissioned_by": commissioning and commissioning.physicist,
        "commissioned_at": commissioning and commissioning.at.isoformat(),
        "report": commissioning and str(data_dir / commissioning.report),
        "method": METHOD_VERSION,
        "lapsed_method": model.lapsed_commissioning and model.lapsed_commissioning.method,
        "active_for": [{"source": scope.source or None, "site": scope.site or None} for scope in scopes],
    }
