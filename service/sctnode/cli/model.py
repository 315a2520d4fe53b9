"""`sctnode model`."""

from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.model_import import import_model
from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, node_session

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
    from sctnode.cli.model_registry import open_registry

    with open_registry(config) as registry:
        registry.print_models(as_json)


def show(model: ModelName, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show a model's files, reports and history."""
    from sctnode.cli.model_registry import open_registry

    with open_registry(config) as registry:
        registry.print_history(model)


def add(
    bundle: Annotated[Path, typer.Argument(help="The folder that `sctnode train` or `sctnode model import` wrote.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Test a bundle and copy it into the node. It converts nothing until it is activated."""
    from sctnode.cli.model_registry import open_registry

    with open_registry(config) as registry:
        registry.add(bundle)


def commission(
    model: ModelName,
    report: Annotated[Path, typer.Option(metavar="PATH", help="What `sctnode evaluate` wrote for this model.")],
    by: Annotated[str, typer.Option(metavar="NAME", help="The physicist who takes responsibility.")],
    also_activate: Annotated[bool, typer.Option("--activate", help="Put it into service too.")] = False,
    source: SourceName = None,
    site: SiteName = None,
    recompute_held: Annotated[
        bool, typer.Option("--recompute-held", help="Convert this model's held NONCLINICAL jobs again, and send them.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Accept a model for clinical use: its new series are no longer marked NONCLINICAL, or held for that."""
    from sctnode.cli.model_registry import open_registry

    if (source or site) and not also_activate:
        raise typer.BadParameter("--source and --site say what --activate is for. Add --activate.")
    with open_registry(config) as registry:
        registry.commission(model, report, by, registry.scope(source, site) if also_activate else None, recompute_held)


def withdraw(model: ModelName, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Take a model's commissioning back: its new series are marked NONCLINICAL and held again."""
    from sctnode.cli.model_registry import open_registry

    with open_registry(config) as registry:
        registry.withdraw(model)


def activate(
    model: ModelName, source: SourceName = None, site: SiteName = None, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Convert with this model from the next job on. The node needs no restart."""
    from sctnode.cli.model_registry import open_registry

    with open_registry(config) as registry:
        registry.activate(model, registry.scope(source, site))


def rollback(source: SourceName = None, site: SiteName = None, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Undo the newest activation for that source and site, or else the newest for every CBCT."""
    from sctnode.cli.model_registry import open_registry

    with open_registry(config) as registry:
        registry.roll_back(registry.scope(source, site))


def commissioned_at(config: Path, sha256: str) -> bool:
    """Whether the node that this file configures has the model with this hash commissioned."""
    from sctnode.registry.models import model_with_hash

    with node_session(config) as (session, _):
        model = model_with_hash(session, sha256)
        return bool(model and model.commissioning)
