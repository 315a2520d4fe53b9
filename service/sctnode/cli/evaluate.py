"""`sctnode evaluate`: scores on held-out patients, and the commissioning report with its verdict."""

from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.options import DEFAULT_CONFIG, ImageFormat, KeyFile


def evaluate(
    training_set: Annotated[Path, typer.Argument(metavar="SET", help="A folder made by `sctnode prepare`.")],
    out: Annotated[Path, typer.Option(metavar="REPORT", help="A new or empty folder for the report.")],
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="BUNDLE", help="A model to score, or `starter`, the default. Repeat it to compare."),
    ] = None,
    dicom: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write each patient's series here, for a planning system."),
    ] = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write each patient's images here, as NIfTI or MetaImage files."),
    ] = None,
    image_format: Annotated[ImageFormat, typer.Option(help="The format of --images.")] = ImageFormat.NIFTI,
    dose: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Results of `sctnode dose compare` to add, or a folder of them."),
    ] = None,
    key: KeyFile = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config",
            "-c",
            envvar="SCTNODE_CONFIG",
            metavar="FILE",
            help="A node's configuration, for its tolerances and beams. Default: sctnode.toml, if there is one.",
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Score models on a set's held-out patients, beside the raw CBCT, and write the report with its verdict."""
    from sctnode.cli.printing import long_run, print_table
    from sctnode.commissioning.evaluation import tables
    from sctnode.commissioning.evaluation.evaluating import Evaluation
    from sctnode.commissioning.evaluation.image_folder import ImageFolder
    from sctnode.commissioning.evaluation.running import STARTER
    from sctnode.config import Config, load_config

    settings = load_config(config or DEFAULT_CONFIG) if config or DEFAULT_CONFIG.exists() else Config()
    folder = ImageFolder(images, f".{image_format}") if images else None
    evaluation = Evaluation(training_set, out, model or [STARTER], device, settings, key, dose or (), dicom, folder)
    with long_run() as progress:
        results = evaluation.run(progress)
    for table in tables.terminal_tables(results):
        typer.echo(table.title)
        print_table(table.headings, table.rows)
    for line in (*results.warnings(), *(tables.conclusion(results, label) for label in results.models)):
        typer.echo(line)
    typer.echo(f"Read {out / 'report.html'}. Beside it, report.json and report.csv hold the figures.")
