"""`sctnode prepare`: a training set."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sctnode.cli.options import KeyFile
from sctnode.errors import Refused

if TYPE_CHECKING:
    from sctnode.dicom.scanners import Rule

_REAL, _SIMULATED = "Real pairs", "CTs alone"


def _source_and_rules(source: Path, cbct_models: list[str], ct_models: list[str]) -> tuple[Path, list["Rule"]]:
    from sctnode.dicom.scanners import rules_for_models

    rules = rules_for_models(cbct_models, ct_models)
    if source.suffix != ".toml":
        return source, rules
    from sctnode.config import load_config
    from sctnode.data_dir import RECEIVED
    from sctnode.jobs.scanner_rules import site_rules

    config = load_config(source)
    return config.data_dir / RECEIVED, [*rules, *site_rules(config)]


def prepare(
    source: Annotated[
        Path,
        typer.Argument(
            help="A DICOM export, a SynthRAD folder, a folder of CTs alone, or a node's configuration file for the "
            "scans that it has received."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="SET", help="A new folder, or one to resume.")],
    split: Annotated[
        tuple[int, int, int],
        typer.Option(metavar="TRAIN VALIDATION TEST", help="Shares of the patients.", rich_help_panel=_REAL),
    ] = (70, 10, 20),
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A pair to drop from the set.", rich_help_panel=_REAL)
    ] = None,
    cbct_model: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="How a linac's ManufacturerModelName starts.", rich_help_panel=_REAL),
    ] = None,
    planning_ct_model: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="And that of a CT scanner.", rich_help_panel=_REAL)
    ] = None,
    pairs: Annotated[
        int, typer.Option(min=1, help="How many pairs to simulate for training.", rich_help_panel=_SIMULATED)
    ] = 200,
    validation_pairs: Annotated[
        int, typer.Option(min=1, help="And how many for validation.", rich_help_panel=_SIMULATED)
    ] = 24,
    validate_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A CT to keep out of training. Default: every sixth.", rich_help_panel=_SIMULATED
        ),
    ] = None,
    key: KeyFile = None,
    spacing_mm: Annotated[
        tuple[float, float, float] | None,
        typer.Option(metavar="Z Y X", help="Resample to these voxels. Default: about the planning CT's."),
    ] = None,
    credit: Annotated[str, typer.Option(help="Whose data it is, for the model's card.")] = "",
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    processes: Annotated[int, typer.Option(min=1, help="Each needs about 3 GB.")] = min(os.cpu_count() or 1, 4),
) -> None:
    """Make a training set from CBCTs and their planning CTs, or from CTs alone by simulation."""
    if min(split[:2]) < 1 or split[2] < 0:
        raise Refused("--split needs a share above zero for training and for validation, and none below zero.")
    if spacing_mm and not all(0.4 <= step <= 8 for step in spacing_mm):
        raise Refused("--spacing-mm takes three sizes from 0.4 to 8 mm.")

    from sctmodels.design import Preprocessing
    from sctmodels.devices import choose_device
    from sctnode.cli.printing import long_run
    from sctnode.commissioning.key import default_key
    from sctnode.commissioning.preparing import Preparation

    folder, rules = _source_and_rules(source, cbct_model or [], planning_ct_model or [])
    with long_run() as progress:
        Preparation(
            out=out,
            preprocessing=Preprocessing(True, spacing_mm, spacing_mm) if spacing_mm else Preprocessing(),
            credit=credit,
            device=choose_device(device),
            processes=processes,
            progress=progress,
            say=lambda text: progress.console.print(text, markup=False, highlight=False, soft_wrap=True),
            rules=rules,
            key=key or default_key(out),
            shares=split,
            exclude=exclude or (),
            pairs=pairs,
            validation_pairs=validation_pairs,
            validate_on=validate_on or (),
        ).run(folder)
