"""`sctnode convert`: one conversion, no server."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

HELD = 3


def convert(
    cbct: Annotated[Path, typer.Argument(metavar="CBCT_DIR", help="The CBCT, and its REG if it has one.")],
    planning: Annotated[Path, typer.Option(metavar="DIR", help="The planning CT, and its structure set if any.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the synthetic CT.")],
    model: Annotated[Path | None, typer.Option(metavar="BUNDLE", help="A model in place of the starter.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Convert one CBCT into a synthetic CT.

    Exit 0: written. 3: written, but a check would hold it for a physicist. 2: refused, and nothing written.
    """
    from sctmodels.inference import load_model
    from sctnode import conversion

    # pydicom's warnings quote the values that they object to, which can be the patient's.
    warnings.filterwarnings("ignore", module="pydicom")
    loaded = load_model(model, device)
    result = conversion.convert(cbct, planning, out, loaded)
    typer.echo(f"Wrote {len(result.files)} slices to {out} in {sum(result.timings_s.values()):.1f} s.")
    typer.echo(f"Alignment: {result.alignment}. Model: {loaded.name} ({result.model_hash[:12]}).")
    if not loaded.commissioned:
        typer.echo("No physicist has commissioned this model, so the series is marked NONCLINICAL.")
    for reason in result.hold_reasons:
        typer.echo(f"Held: {reason}", err=True)
    if result.hold_reasons:
        raise typer.Exit(HELD)
