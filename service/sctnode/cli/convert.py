"""`sctnode convert`: one conversion, no server."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from sctnode.cli.options import AsJson, node_session
from sctnode.dicom.profiles import Companion, Profile
from sctnode.errors import SctnodeError
from sctnode.imaging.structure_rules import Action, StructureRule

if TYPE_CHECKING:
    from sctnode.conversion.any_format import Outcome

HELD = 3


class Alignment(StrEnum):
    AUTO = "auto"
    GIVEN = "given"
    REGISTER = "register"


AlignmentOption = Annotated[
    Alignment,
    typer.Option(help="For image files: as they lie (given), by registration, or that only if they do not fit (auto)."),
]
Bundle = Annotated[Path | None, typer.Option(metavar="BUNDLE", help="A model in place of the starter.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


def convert(
    cbct: Annotated[
        Path, typer.Argument(metavar="CBCT", help="A folder with the CBCT and any REG, or a NIfTI or MetaImage file.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A new or empty folder for DICOM, or a new NIfTI or MetaImage file.")
    ],
    planning: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="The planning CT and any structure set, in the CBCT's kind of format. A model that needs no "
            "calibration can do without.",
        ),
    ] = None,
    model: Bundle = None,
    device: Device = "auto",
    alignment: AlignmentOption = Alignment.AUTO,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A node's configuration, for its commissionings, density curve and structure rules."
        ),
    ] = None,
    destination: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write what this destination in --config would get.")
    ] = None,
    companion: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Also write contours, deformation, rtstruct, reg or sr. May be repeated."),
    ] = None,
    structure: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=ACTION",
            help="deform, rigid or omit, for a name such as 'CTV*' or for type:PTV. May be repeated.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert one CBCT into a synthetic CT.

    Exit 0: written. 3: written, but a check would hold it for a physicist. 2: refused, and nothing written.
    """
    from sctmodels.density import GENERIC_CURVE, DensityCurve
    from sctmodels.inference import load_model
    from sctnode.conversion.any_format import Options, Outcome, convert_paths
    from sctnode.coverage import NO_COVERAGE

    rules = tuple(map(_rule, structure or []))
    profile, loaded = _profile(config, destination, companion or []), load_model(model, device)
    curve: DensityCurve = GENERIC_CURVE
    coverage = NO_COVERAGE
    if config:
        from sctnode.registry.model_coverage import coverage_of
        from sctnode.registry.models import model_with_hash
        from sctnode.registry.self_testing import SelfTester

        with node_session(config) as (session, settings):
            coverage = coverage_of(model_with_hash(session, loaded.sha256), settings.data_dir)
        coverage = SelfTester().tested(coverage, loaded)
        curve, rules = settings.dose.density_curve, rules + settings.structures
    result = convert_paths(cbct, planning, out, loaded, Options(alignment.value, profile, curve, rules, coverage))
    if as_json:
        from sctnode.cli.printing import print_json

        print_json(result, Outcome)
    else:
        _describe(result, out, loaded.name)
    for reason in result.hold_reasons:
        typer.echo(f"Held: {reason}", err=True)
    if result.hold_reasons:
        raise typer.Exit(HELD)


def _describe(result: "Outcome", out: Path, model_name: str) -> None:
    from sctnode.conversion.without_planning import FIELD_OF_VIEW_ONLY

    typer.echo(f"Wrote {result.slices} slices to {out} in {sum(result.timings_s.values()):.1f} s.")
    opening = FIELD_OF_VIEW_ONLY if result.field_of_view_only else f"Alignment: {result.alignment}."
    typer.echo(f"{opening} Model: {model_name} ({result.model_hash[:12]}). Method: {result.method}.")
    for finding in result.findings:
        if finding.is_reported:
            typer.echo(f"  {finding.check}: {finding.value:.1f} {finding.unit}")
    if result.imager:
        typer.echo(f"  the raw scan: {result.imager}")
    if result.contours:
        typer.echo(" ".join(["Today's contours:", *result.contours.deformation_doubts]))
        for each in result.contours.structures:
            typer.echo(f"  {each.name}: {each.summary}")
    if result.nonclinical_reason:
        typer.echo(result.nonclinical_reason)


def _rule(option: str) -> StructureRule:
    what, _, action = option.rpartition("=")
    kind, name = (what.removeprefix("type:"), "") if what.startswith("type:") else ("", what)
    try:
        return StructureRule(cast(Action, action), kind, name)
    except ValueError as error:
        raise SctnodeError(f"--structure takes NAME=ACTION or type:TYPE=ACTION: {error}.") from None


def _profile(config: Path | None, destination: str | None, companions: list[str]) -> Profile:
    profile = Profile()
    if destination:
        from sctnode.config import load_config

        if not (found := load_config(config).destination(destination) if config else None):
            raise SctnodeError(f"--destination needs a --config that has a destination named {destination!r}.")
        profile = found.profile
    try:
        return replace(profile, companions=profile.companions | cast(set[Companion], set(companions)))
    except ValueError as error:
        raise SctnodeError(f"{error}.") from None
