"""`sctnode train`: from a training set to a model bundle."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer


def train(
    training_set: Annotated[Path, typer.Argument(metavar="SET", help="A folder made by `sctnode prepare`.")],
    recipe: Annotated[str, typer.Option(metavar="NAME_OR_FILE", help="`starter`, or a TOML file.")],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="A new folder, or one to resume.")],
    max_steps: Annotated[int | None, typer.Option(min=1, help="Fit the schedule into so many steps.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Train a model. Run the same command again to go on from its last checkpoint."""
    from rich.progress import Progress

    from sctmodels.devices import choose_device
    from sctmodels.training import loop
    from sctmodels.training.pairs import TrainingSet
    from sctmodels.training.recipe import load_recipe

    plan = load_recipe(recipe)
    plan = replace(plan, steps=min(plan.steps, max_steps or plan.steps))
    with Progress() as progress:
        bar = progress.add_task("training", total=plan.steps)

        def report(step: int, scores: Mapping[str, float] | None) -> None:
            progress.update(bar, completed=step)
            if scores:
                progress.print(f"Step {step}: {scores['mae_hu']} HU on validation, from {scores['input_mae_hu']} HU.")

        card = loop.train(TrainingSet.open(training_set), plan, out, choose_device(device), report)
    typer.echo(f"Wrote the model {card.name} ({card.sha256[:12]}) to {out}.")
