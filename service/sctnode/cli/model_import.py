"""`sctnode model import`: a bundle from a network that was trained elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from sctmodels.regions import REGIONS
from sctnode.errors import Refused


def import_model(
    files: Annotated[list[Path], typer.Argument(metavar="ONNX...", help="One file for all planes, or one for each.")],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="A new folder.")],
    plane: Annotated[list[str], typer.Option(help="axial, coronal or sagittal. Repeat it, in the files' order.")],
    pixel_mm: Annotated[float, typer.Option(help="The pixel size that it was trained on.")],
    clip_hu: Annotated[tuple[float, float], typer.Option(metavar="LOW HIGH", help="The input's range.")],
    hu_per_unit: Annotated[float, typer.Option(help="The input is (HU - zero) divided by this.")],
    covers: Annotated[
        list[str], typer.Option(metavar="REGION", help=f"What it was trained on: {', '.join(REGIONS)}. Repeat it.")
    ],
    zero_hu: Annotated[float, typer.Option(help="The HU that an input of 0 stands for.")] = 0,
    output_scaling: Annotated[
        tuple[float, float] | None, typer.Option(metavar="ZERO UNIT", help="The same two for the output, if others.")
    ] = None,
    correction: Annotated[bool, typer.Option("--correction", help="Its output is to be added to the CBCT.")] = False,
    slice_mm: Annotated[
        float | None, typer.Option(help="The slice spacing, unless it sees single axial slices.")
    ] = None,
    neighbours: Annotated[int, typer.Option(help="Slices on each side that it takes as channels.")] = 0,
    median: Annotated[bool, typer.Option("--median", help="Join three planes by their median, not mean.")] = False,
    calibrate: Annotated[bool, typer.Option("--calibrate", help="It was trained on calibrated scans.")] = False,
    parity: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="CBCT SCT", help="A scan and its result from your own pipeline, as NIfTI or MetaImage."),
    ] = None,
    tolerance_hu: Annotated[float, typer.Option(min=0, help="The mean difference that the parity test allows.")] = 5,
    name: Annotated[str | None, typer.Option(help="The model's name. Default: the folder's.")] = None,
    credit: Annotated[str, typer.Option(help="Who trained it, and on what, for the model's card.")] = "",
) -> None:
    """Make a bundle of an ONNX network, and test it. It still has to be evaluated and commissioned."""
    from sctmodels.bundle import Card
    from sctmodels.design import Design, Preprocessing
    from sctmodels.importing import import_onnx
    from sctnode.commissioning.parity import read_sample

    design = Design(
        planes=tuple(plane),
        neighbours=neighbours,
        clip_hu=clip_hu,
        hu_per_unit=hu_per_unit,
        zero_hu=zero_hu,
        output_scaling=output_scaling or (),
        correction=correction,
        fusion="median" if median else "mean",
    )
    if slice_mm is None and (neighbours or plane != ["axial"]):
        raise Refused("This network sees across slices. State their spacing with --slice-mm.")
    finest, coarsest = (0.3, 10) if slice_mm is None else (slice_mm, slice_mm)
    preprocessing = Preprocessing(calibrate, (finest, pixel_mm, pixel_mm), (coarsest, pixel_mm, pixel_mm))
    training = {"data": {"kind": "Trained elsewhere, and imported as ONNX.", "credit": credit}}
    card = Card(name or out.resolve().name, design, preprocessing, training, covers=tuple(covers))
    card = import_onnx(files, card, read_sample(*parity, tolerance_hu) if parity else None, out)
    if parity:
        typer.echo(f"Parity: {card.scores['parity']['mean_difference_hu']} HU from the sample on average.")
    else:
        typer.echo("It gives plausible values on a phantom. Only --parity can show that it runs as it did for you.")
    typer.echo(f"Wrote the model {card.name} ({card.sha256[:12]}) to {out}.")
