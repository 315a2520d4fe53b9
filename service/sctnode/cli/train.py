"""`sctnode train`: from a training set to a model bundle."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sctmodels.bundle import Card
    from sctmodels.training.curves import Curves

_RECIPES = "fine-tune, starter, resunet, unet, resunet-adversarial, fc-densenet, or a TOML file."
_CHART = "curves.svg"


def train(
    training_set: Annotated[Path, typer.Argument(metavar="SET", help="A folder made by `sctnode prepare`.")],
    recipe: Annotated[str, typer.Option(metavar="NAME_OR_FILE", help=_RECIPES)],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="A new folder, or one to resume.")],
    start: Annotated[
        Path | None, typer.Option("--from", metavar="BUNDLE", help="The model to fine-tune. Default: the starter.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's name. Default: the recipe's.")] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Fit the schedule into so many steps.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Instead of the recipe's.")] = None,
    vgg: Annotated[
        Path | None, typer.Option(metavar="FILE", help="VGG16 weights for the perceptual loss. Default: download them.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Train a model. Run the same command again to go on from its last checkpoint."""
    from rich.progress import MofNCompleteColumn, Progress

    from sctmodels.devices import choose_device
    from sctmodels.training import loop
    from sctmodels.training.pairs import TrainingSet
    from sctmodels.training.plan import make_plan
    from sctmodels.training.process_group import join_process_group
    from sctmodels.training.recipe import load_recipe
    from sctnode.commissioning.training_chart import draw_curves

    chosen, pairs = load_recipe(recipe), TrainingSet.open(training_set)
    chosen = replace(chosen, name=name or chosen.name, seed=chosen.seed if seed is None else seed)
    with join_process_group(choose_device(device)) as group:
        plan = make_plan(pairs, chosen, start=start, vgg=vgg, max_steps=max_steps, processes=group.size)
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), disable=not group.leads) as progress:
            bar = progress.add_task(f"training on {group.device.type}", total=plan.recipe.steps)

            def report(step: int, curves: "Curves") -> None:
                progress.update(bar, completed=step)
                if group.leads and (scores := curves.scores.get(step)):
                    progress.print(
                        f"Step {step}: {scores['mae_hu']} HU on validation, from {scores['input_mae_hu']} HU."
                    )
                    if step:
                        draw_curves(curves, out / _CHART)

            card = loop.train(plan, out, group, report)
    if card:
        if card.training["diverged"]:
            typer.echo(f"Training diverged by step {card.training['stopped_at_step']}. Try a lower learning_rate.")
        typer.echo(f"{_verdict(card)}\nWrote the model {card.name} ({card.sha256[:12]}) to {out}.")


def _verdict(card: "Card") -> str:
    scores, kept = card.scores["validation"], card.training["kept_step"]
    if not kept:
        return "Fine-tuning did not lower the error on validation, so the weights are still those of the first model."
    if scores["mae_hu"] >= scores["input_mae_hu"]:
        return "This model is no better than its input. Train it for longer before any use."
    return f"Kept the weights of step {kept}, with {scores['mae_hu']} HU on validation."
