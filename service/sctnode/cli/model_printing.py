"""Models as text for a terminal."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from sctnode.clock import utc_now
from sctnode.coverage import listed
from sctnode.db.tables import StoredModel
from sctnode.method import METHOD_VERSION
from sctnode.registry.model_coverage import commissionings_in_force, concerns_about
from sctnode.registry.model_registry import ModelRegistry, Service
from sctnode.registry.models import Scope, label, lapse_of
from sctnode.web.views.wording import local_time

Rows = Sequence[tuple[StoredModel, list[Scope]]]


def print_models(rows: Rows) -> None:
    several_scopes = sum(len(scopes) for _, scopes in rows) > 1
    for model, scopes in rows:
        converts = "; ".join("every other CBCT" if s == Scope() and several_scopes else str(s) for s in scopes)
        print(f"{model.id:3}  {label(model)}, {commissioning_text(model)}\n     converts: {converts or 'nothing'}")
        for line in _coverage_lines(model):
            print(f"     {line}")
    for lapse in filter(None, (lapse_of(model) for model, scopes in rows if scopes)):
        print(lapse)


def print_models_as_json(rows: Rows, data_dir: Path) -> None:
    print(json.dumps([_record(model, scopes, data_dir) for model, scopes in rows], indent=2))


def print_history(registry: ModelRegistry, model: StoredModel) -> None:
    print(f"Model {model.id}: {model.name}\nSHA-256: {model.sha256}\nBundle: {registry.folder(model)}")
    for at, what in registry.history(model):
        print(f"{local_time(at)}  {what}")
    for line in _coverage_lines(model):
        print(line)
    if lapse := lapse_of(model):
        print(lapse)


def print_service(service: Service) -> None:
    scope, seen = service.scope, service.sites_seen
    print(f"From the next job on, {label(service.model)} converts {scope}.")
    if scope == Scope() and service.other_scopes:
        print(f"These keep their own models: {'; '.join(map(str, service.other_scopes))}.")
    if not service.model.commissioning:
        print(lapse_of(service.model) or "It is not commissioned, so its series are marked NONCLINICAL and held.")
    else:
        print("A CBCT that its commissioning does not cover is marked NONCLINICAL and held.")
    if scope.site and seen and scope.site not in seen:
        print(f"No recent scan has the body site {scope.site}. They have: {', '.join(sorted(seen))}.")


def print_commissioned(model: StoredModel, warnings: Sequence[str], held: int, recomputed: bool) -> None:
    print(f"Model {model.id}, {label(model)}, is {commissioning_text(model)}.")
    for line in _coverage_lines(model):
        print(line)
    if left_out := model.current_commissionings[0].terms.left_out:
        print(f"not covered, although in the report: {listed(left_out)}")
    for warning in warnings:
        print(f"The report warns: {warning}")
    if held:
        advice = "They are converted again." if recomputed else "--recompute-held converts them again, and sends them."
        print(f"Held jobs of this model whose series is NONCLINICAL or of another method: {held}. {advice}")


def _coverage_lines(model: StoredModel) -> Iterator[str]:
    for each, scan_types in commissionings_in_force(model).items():
        override = each.terms.override_reason and f", by the override “{each.terms.override_reason}”"
        yield f"covers: {listed(scan_types)}{override}. Review on {each.terms.review_on}."
    for each in (each for each in model.current_commissionings if each.awaits_signature):
        yield f"awaits `sctnode model countersign` for: {listed(each.terms.covers)}"
    yield from concerns_about(model, utc_now())


def commissioning_text(model: StoredModel) -> str:
    if lapsed := model.lapsed_commissioning:
        return f"not commissioned under method {METHOD_VERSION} ({lapsed.physicist} did so under {lapsed.method})"
    if (commissioning := model.commissioning) is None:
        return "not commissioned"
    caveat = ", on simulated data only" if commissioning.simulated else ""
    second = f" and {commissioning.second_signature.physicist}" if commissioning.second_signature else ""
    return f"commissioned by {commissioning.physicist}{second} at {local_time(commissioning.at)}{caveat}"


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
        "covers": [
            asdict(scan_type)
            | {
                "review_on": str(each.terms.review_on),
                "override": each.terms.override_reason or None,
                "countersigned_by": each.second_signature and each.second_signature.physicist,
                "self_test_passed": each.last_self_test and each.last_self_test.passed,
            }
            for each, scan_types in commissionings_in_force(model).items()
            for scan_type in sorted(scan_types)
        ],
        "method": METHOD_VERSION,
        "lapsed_method": model.lapsed_commissioning and model.lapsed_commissioning.method,
        "active_for": [{"source": scope.source or None, "site": scope.site or None} for scope in scopes],
    }
