"""`sctnode model`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sctnode.cli.model_import import import_model
from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, operator
from sctnode.clock import utc_now

if TYPE_CHECKING:
    from sctnode.registry.model_registry import ModelRegistry

ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A bundle's folder, or a number, name or hash from `sctnode model list`.")
]
SourceName = Annotated[str | None, typer.Option(metavar="AE_TITLE", help="Only for CBCTs from this source.")]
SiteName = Annotated[
    str | None, typer.Option(metavar="BODY_PART", help="Only for this BodyPartExamined, such as HEADNECK or PELVIS.")
]


def model_commands() -> typer.Typer:
    app = typer.Typer(help="Add, commission, activate and roll back the node's models.", no_args_is_help=True)
    app.command("list")(list_models)
    for command in (show, add, commission, withdraw, activate, rollback):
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
    recompute_held: Annotated[
        bool, typer.Option("--recompute-held", help="Convert the jobs that are held for this again, and send them.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Accept a model for clinical use: its new series are no longer marked NONCLINICAL, or held for that."""
    from sctnode.cli.model_printing import print_commissioned, print_service
    from sctnode.jobs.actions import recompute_nonclinical
    from sctnode.registry.commissioning import held_for_commissioning

    if (source or site) and not also_activate:
        raise typer.BadParameter("--source and --site say what --activate is for. Add --activate.")
    with _registry(config) as registry:
        scope = registry.scope(source, site) if also_activate else None
        stored, accepted = registry.commission(model, report, by, scope)
        with registry.database.writing() as session:
            held = held_for_commissioning(session, stored)
            if recompute_held:
                recompute_nonclinical(session, held, stored, registry.config, utc_now(), registry.actor)
        print_commissioned(stored, accepted.warnings, len(held), recompute_held)
        if scope:
            print_service(registry.service(scope))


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
