"""`sctnode prepare`: a training set."""

import os
from pathlib import Path
from typing import Annotated

import typer


def prepare(
    source: Annotated[Path, typer.Argument(help="A folder of CTs in MetaImage or NIfTI format, one for each patient.")],
    out: Annotated[Path, typer.Option(metavar="SET", help="A new folder, or one to resume.")],
    pairs: Annotated[int, typer.Option(min=1, help="How many pairs to simulate for training.")] = 200,
    validation_pairs: Annotated[int, typer.Option(min=1, help="And how many for validation.")] = 24,
    validate_on: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A CT to keep out of training. Default: every sixth.")
    ] = None,
    credit: Annotated[str, typer.Option(help="Whose data it is, for the model's card.")] = "",
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    processes: Annotated[int, typer.Option(min=1, help="Each needs about 3 GB.")] = min(os.cpu_count() or 1, 4),
) -> None:
    """Make a training set by simulating CBCTs of CTs."""
    from rich.progress import Progress

    from sctmodels.design import Preprocessing
    from sctmodels.devices import choose_device
    from sctmodels.training.pairs import TrainingSet
    from sctnode.site.ct_files import read_cts, split
    from sctnode.site.simulated_set import describe, simulate_pairs

    where = choose_device(device)
    training, validation = split(read_cts(source), validate_on or ())
    made = TrainingSet(out, Preprocessing(), describe(training, validation, credit))
    made.create()
    with Progress() as progress:
        for name, cts, count in (("validation", validation, validation_pairs), ("train", training, pairs)):
            bar = progress.add_task(name, total=count)
            for ready in simulate_pairs(made, name, cts, count, where, processes):
                progress.advance(bar, ready)
    typer.echo(f"{out} holds {len(made.paths('train'))} training and {len(made.paths('validation'))} validation pairs.")
