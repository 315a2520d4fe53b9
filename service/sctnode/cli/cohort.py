"""`sctnode cohort`: many conversions, and one table."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.convert import HELD, Alignment, AlignmentOption, Bundle, Device
from sctnode.cli.options import AsJson, ImageFormat

NOT_ALL_WRITTEN = 4


def cohort(
    source: Annotated[Path, typer.Argument(help="A SynthRAD folder, or a DICOM export in any layout.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder, or one to resume.")],
    model: Bundle = None,
    device: Device = "auto",
    image_format: Annotated[
        ImageFormat | None, typer.Option("--format", help="Of the synthetic CTs. Default: that of the input.")
    ] = None,
    alignment: AlignmentOption = Alignment.AUTO,
    without_planning: Annotated[
        bool, typer.Option("--without-planning", help="Use no CT, with a model that needs no calibration.")
    ] = False,
    cbct_model: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="How a linac's ManufacturerModelName starts.")
    ] = None,
    planning_ct_model: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="And that of a CT scanner.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert every CBCT of a cohort, and list them all in results.csv. Run it again to resume.

    Exit 0: all passed. 3: all written, but some are held. 4: some are not written. 2: refused as a whole.
    """
    from sctmodels.inference import load_model
    from sctnode.cli.printing import long_run, print_json, print_table
    from sctnode.cohorts.cases import find_cases
    from sctnode.cohorts.running import TABLE, Cohort
    from sctnode.cohorts.table import Row, Status
    from sctnode.conversion.any_format import Options
    from sctnode.conversion.without_planning import FIELD_OF_VIEW_ONLY, require_no_calibration
    from sctnode.dicom.scanners import rules_for_models

    loaded, rules = load_model(model, device), rules_for_models(cbct_model or [], planning_ct_model or [])
    if without_planning:
        require_no_calibration(loaded)
    work = Cohort(out, loaded, Options(alignment.value), image_format and f".{image_format}", without_planning)
    with long_run(stderr=True) as progress:
        rows = work.run(find_cases(source, out, rules, progress, without_planning=without_planning), progress)
    counts = Counter(row.status for row in rows)
    if as_json:
        print_json(rows, list[Row])
    else:
        if others := [(row.case, row.status, row.reason) for row in rows if row.status is not Status.PASSED]:
            print_table(("Case", "Status", "Reason"), others)
        if alone := sum(bool(row.field_of_view_only) for row in rows):
            typer.echo(f"For {alone} cases: {FIELD_OF_VIEW_ONLY}")
        summary = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        typer.echo(f"{out / TABLE} lists {len(rows)} cases: {summary}. Every image is NONCLINICAL.")
    if counts.keys() - {Status.PASSED}:
        raise typer.Exit(NOT_ALL_WRITTEN if counts.keys() - {Status.PASSED, Status.HELD} else HELD)
