"""`sctnode model`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sctnode.cli.model_import import import_model
from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, operator
from sctnode.clock import utc_now

if TYPE_CHECKING:
    from sctnode.db.tables import StoredModel
    from sctnode.registry.model_registry import ModelRegistry

ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A bundle's folder, or a number, name or hash from `sctnode model list`.")
]
SourceName = Annotated[str | None, typer.Option(metavar="AE_TITLE", help="Only for CBCTs from this source.")]
SiteName = Annotated[
    str | None, typer.Option(metavar="BODY_PART", help="Only for this BodyPartExamined, such as HEADNECK or PELVIS.")
]
RecomputeHeld = Annotated[
    bool, typer.Option("--recompute-held", help="Convert the jobs that are held for this again, and send them.")
]


def model_commands() -> typer.Typer:
    app = typer.Typer(help="Add, commission, activate and roll back the node's models.", no_args_is_help=True)
    app.command("list")(list_models)
    for command in (show, add, commission, countersign, self_test, withdraw, activate, rollback):
        app.command()(command)
    app.command("import")(import_model)
    return app


def list_models(
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the models, who commissioned them, and which CBCTs each converts."""
    from sctnode.cli.model_printing import print_models, print_models_as_json

    with _registry(config) as registry:
        rows = registry.models_and_scopes()
    if as_json:
        return print_models_as_json(rows, registry.config.data_dir)
    print_models(rows)


def show(model: ModelName, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show a model's files, reports and history."""
    from sctnode.cli.model_printing import print_history

    with _registry(config) as registry:
        print_history(registry, registry.find(model))


def add(
    bundle: Annotated[Path, typer.Argument(help="The folder that `sctnode train` or `sctnode model import` wrote.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Test a bundle and copy it into the node. It converts nothing until it is activated."""
    from sctnode.cli.model_printing import commissioning_text
    from sctnode.registry.models import label

    with _registry(config) as registry:
        stored = registry.add(bundle)
    print(f"Model {stored.id} is {label(stored)}, {commissioning_text(stored)}.")


def commission(
    model: ModelName,
    report: Annotated[Path, typer.Option(metavar="PATH", help="What `sctnode evaluate` wrote for this model.")],
    by: Annotated[str, typer.Option(metavar="NAME", help="The physicist who takes responsibility.")],
    also_activate: Annotated[bool, typer.Option("--activate", help="Put it into service too.")] = False,
    source: SourceName = None,
    site: SiteName = None,
    override: Annotated[
        str | None, typer.Option(metavar="REASON", help="Accept a failing or simulated report. The reason is recorded.")
    ] = None,
    leave_out: Annotated[
        list[str] | None, typer.Option(metavar="SITE", help="A body site of the report not to cover. Repeat it.")
    ] = None,
    protocol_of: Annotated[
        list[Path] | None,
        typer.Option(metavar="CBCT", help="Cover this scan's imaging protocol, if the report names none. Repeat it."),
    ] = None,
    review_on: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Default: after commissioning.review_days."),
    ] = None,
    recompute_held: RecomputeHeld = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Accept a model for the body sites and imaging protocols of its report: their series are no longer NONCLINICAL."""
    from sctnode.cli.model_printing import print_service
    from sctnode.registry import terms

    if (source or site) and not also_activate:
        raise typer.BadParameter("--source and --site say what --activate is for. Add --activate.")
    protocols = [terms.protocol_of(path) for path in protocol_of or ()]
    decision = terms.Decision(by, override, leave_out or (), protocols, review_on.date() if review_on else None)
    with _registry(config) as registry:
        scope = registry.scope(source, site) if also_activate else None
        stored, accepted = registry.commission(model, report, decision, scope)
        _after_signing(registry, stored, accepted.warnings, recompute_held)
        if scope:
            print_service(registry.service(scope))


def countersign(
    model: ModelName,
    by: Annotated[str, typer.Option(metavar="NAME", help="A second physicist, who has read the report.")],
    recompute_held: RecomputeHeld = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Add a second signature to a model's newest commissioning."""
    with _registry(config) as registry:
        _after_signing(registry, registry.countersign(model, by), (), recompute_held)


def _after_signing(registry: "ModelRegistry", stored: "StoredModel", warnings: Sequence[str], recompute: bool) -> None:
    from sctnode.cli.model_printing import print_commissioned
    from sctnode.jobs.actions import recompute_nonclinical
    from sctnode.registry.commissioning import held_for_commissioning

    with registry.database.writing() as session:
        held = held_for_commissioning(session, stored)
        if recompute:
            recompute_nonclinical(session, held, stored, registry.config, utc_now(), registry.actor)
    print_commissioned(stored, warnings, len(held), recompute)


def self_test(model: ModelName, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Convert the generated case, and compare it with the result in the model's report. Exit 1 if it differs."""
    with _registry(config) as registry:
        runs = registry.self_test(model)
    for run in runs:
        print(run.outcome)
    if not all(run.passed for run in runs):
        raise typer.Exit(1)


def withdraw(model: ModelName, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Take a model's commissioning back: its new series are marked NONCLINICAL and held again."""
    from sctnode.registry.models import label

    with _registry(config) as registry:
        stored = registry.withdraw(model)
    print(f"{label(stored)} is no longer commissioned. Its new series are marked NONCLINICAL.")


def activate(
    model: ModelName, source: SourceName = None, site: SiteName = None, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Convert with this model from the next job on. The node needs no restart."""
    from sctnode.cli.model_printing import print_service

    with _registry(config) as registry:
        scope = registry.scope(source, site)
        registry.activate(model, scope)
        print_service(registry.service(scope))


def rollback(source: SourceName = None, site: SiteName = None, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Undo the newest activation for that source and site, or else the newest for every CBCT."""
    from sctnode.cli.model_printing import print_service

    with _registry(config) as registry:
        scope = registry.scope(source, site)
        registry.roll_back(scope)
        print_service(registry.service(scope))


@contextmanager
def _registry(path: Path) -> Iterator["ModelRegistry"]:
    from sctnode.config import load_config
    from sctnode.db.database import open_database
    from sctnode.registry.model_registry import ModelRegistry

    config = load_config(path)
    with open_database(config) as database:
        yield ModelRegistry(database, config, operator())
