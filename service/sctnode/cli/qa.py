"""`sctnode qa`: the analysis of a Catphan's scan, no server."""

from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.convert import Bundle, Device
from sctnode.cli.options import AsJson
from sctnode.errors import Refused

NOT_PASSED = 3


def qa(
    cbct: Annotated[Path, typer.Argument(metavar="DIR", help="A CBCT of a Catphan 503, 504 or 604.")],
    planning: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The phantom's planning CT. Default: one that is drawn.")
    ] = None,
    history: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder that keeps each analysis, for the baseline and trend.")
    ] = None,
    set_baseline: Annotated[
        bool, typer.Option("--set-baseline", help="Make this scan the baseline in --history from now on.")
    ] = False,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="A new HTML file: the sheet to sign.")] = None,
    model: Bundle = None,
    device: Device = "auto",
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A node's configuration, for its tolerances.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Analyse a Catphan's scan: the inserts raw and synthetic, uniformity and geometry.

    Exit 0: passed. 3: a reading is out of tolerance or could not be measured. 2: refused.
    """
    if set_baseline and not history:
        raise Refused("--set-baseline needs --history, the folder that keeps the baseline.")
    if sheet and sheet.exists():
        raise Refused("The sheet's file exists, and nothing is ever overwritten. Give a new name.")

    from sctmodels.inference import load_model
    from sctnode.cli.printing import plain, print_json, print_table, saying_os_errors
    from sctnode.clock import utc_now
    from sctnode.commissioning.catphan.analysing import analyse
    from sctnode.commissioning.catphan.history import History
    from sctnode.commissioning.catphan.records import Report, Verdict, judged
    from sctnode.commissioning.catphan.sheet import facts_of, sheet_of, tables_of
    from sctnode.config import load_config
    from sctnode.config.qa import QaSettings

    settings = load_config(config).qa if config else QaSettings()
    found = analyse(cbct, planning, load_model(model, device))
    with saying_os_errors():
        baseline, others = History(history).like(found.analysis) if history else (None, [])
        report = judged(found.analysis, baseline, settings)
        if history:
            History(history).keep(found.analysis, utc_now() if set_baseline else None)
        if sheet:
            sheet.parent.mkdir(parents=True, exist_ok=True)
            sheet.write_text(sheet_of(report, found.picture, [*others, found.analysis]), encoding="utf-8")
    if as_json:
        print_json(report, Report)
    else:
        for name, text in facts_of(found.analysis).items():
            typer.echo(f"{name}: {plain(text)}")
        for table in tables_of(report):
            typer.echo(f"\n{table.title}")
            print_table(table.headings, table.rows)
        typer.echo(f"\n{report.verdict.upper()}. {report.summary}{' This scan is now the baseline.' * set_baseline}")
    if report.verdict is not Verdict.PASSED:
        raise typer.Exit(NOT_PASSED)
