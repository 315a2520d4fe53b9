"""`sctnode evaluate`: scores on held-out patients, and the commissioning report."""

from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.options import KeyFile
from sctnode.errors import Refused


def evaluate(
    training_set: Annotated[Path, typer.Argument(metavar="SET", help="A folder made by `sctnode prepare`.")],
    out: Annotated[Path, typer.Option(metavar="REPORT", help="A new or empty folder for the report.")],
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="BUNDLE", help="A model to score, or `starter`, the default. Repeat it to compare."),
    ] = None,
    dicom: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write each patient's series here, to recalculate dose on."),
    ] = None,
    dose: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Results of `sctnode dose compare` to add, or a folder of them."),
    ] = None,
    key: KeyFile = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Score models on a set's held-out patients, beside the raw CBCT, and write the commissioning report."""
    from sctmodels.training.pairs import TrainingSet
    from sctnode.cli.printing import long_run, print_table
    from sctnode.commissioning.evaluation.report import write_report
    from sctnode.commissioning.evaluation.results import Results, doses_by_label
    from sctnode.commissioning.evaluation.running import STARTER, load_models, run_models
    from sctnode.commissioning.evaluation.scores import OVERALL
    from sctnode.commissioning.evaluation.series import SeriesFolder
    from sctnode.commissioning.evaluation.tables import means_table, survival_table
    from sctnode.commissioning.key import default_key
    from sctnode.dicom.folders import require_vacant
    from sctnode.dose.records import read_comparisons

    require_vacant(out)
    if dicom and dicom.resolve().is_relative_to(out.resolve()):
        raise Refused("The DICOM series name the patients, so --dicom must lie outside the report's folder.")
    pairs, models = TrainingSet.open(training_set), load_models(model or [STARTER], device)
    doses = doses_by_label(read_comparisons(dose or ()), models)
    with long_run() as progress:
        series = SeriesFolder.open(dicom, pairs, key or default_key(training_set), models, progress) if dicom else None
        results = Results(pairs, models, run_models(pairs, models, series.write if series else None, progress), doses)
        write_report(results, out)
    for table in (means_table(results, OVERALL), *(survival_table(results, label) for label in models)):
        typer.echo(table.title)
        print_table(table.headings, table.rows)
    for warning in results.warnings():
        typer.echo(warning)
    typer.echo(f"Read {out / 'report.html'}. Beside it, report.json and report.csv hold the figures.")
