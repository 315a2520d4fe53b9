"""The conversion from files to files: the one path of the command line, the worker and Python users."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from sctmodels.arrays.threads import in_the_background, side_by_side
from sctmodels.density import GENERIC_CURVE, DensityCurve
from sctmodels.inference import Model, load_model
from sctnode.conversion.alignment import AlignmentSource, align
from sctnode.conversion.body_sites import body_sites
from sctnode.conversion.changes import report_changes
from sctnode.conversion.companions import companion_makers
from sctnode.conversion.contours import todays_contours
from sctnode.conversion.imager import imager_figures
from sctnode.conversion.inputs import check_completeness, check_identity, check_plan, planned_structures
from sctnode.conversion.review import ReviewWriter, write_review
from sctnode.conversion.steps import Steps
from sctnode.conversion.synthesis import inputs_for, synthesise_from
from sctnode.coverage import NO_COVERAGE, Coverage, ScanType
from sctnode.dicom.exports import open_export
from sctnode.dicom.files import Paths
from sctnode.dicom.folders import require_vacant
from sctnode.dicom.profiles import Output, Profile
from sctnode.dicom.reader import Reader
from sctnode.dicom.reading import read_cbct
from sctnode.dicom.resolver import Pairing
from sctnode.dicom.writing import Provenance, write_outputs
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.findings import Finding, problems_of
from sctnode.imaging.imager import ImagerFigures
from sctnode.imaging.structure_rules import StructureRule
from sctnode.imaging.volume import Matrix


@dataclass(frozen=True, eq=False)
class Conversion:
    outputs: Mapping[str, Output]  # for each profile, by its name
    alignment: AlignmentSource
    findings: tuple[Finding, ...]
    model_hash: str
    timings_s: Mapping[str, float]
    cbct_to_planning: Matrix
    scan_types: tuple[ScanType, ...]  # looked for only if the model is commissioned for any
    nonclinical_reason: str | None  # why the series is marked NONCLINICAL
    contours: ContourReport | None = None  # if a companion needs them, or a review with planned structures
    imager: ImagerFigures | None = None

    @property
    def commissioned(self) -> bool:
        return self.nonclinical_reason is None

    @property
    def files(self) -> tuple[Path, ...]:
        """The first profile's slices, in order."""
        return next(iter(self.outputs.values())).slices

    @property
    def series_uid(self) -> str:
        return next(iter(self.outputs.values())).series_uid

    @property
    def hold_reasons(self) -> tuple[str, ...]:
        """Why a physicist must look at the series before it is used. Empty if every check passed."""
        return problems_of(self.findings)


def convert(
    cbct: Paths,
    planning: Paths,
    out: Path | str,
    model: Model | None = None,
    *,
    version: int = 1,
    profiles: Mapping[str, Profile] | None = None,
    review: Path | None = None,
    on_step: Callable[[str], None] | None = None,
    density_curve: DensityCurve = GENERIC_CURVE,
    pairing: Pairing | None = None,
    structure_rules: Sequence[StructureRule] = (),
    reader: Reader | None = None,
    postpone: Callable[[ReviewWriter], None] | None = None,
    coverage: Coverage = NO_COVERAGE,
) -> Conversion:
    """Write the synthetic CT of a CBCT into `out`, a new or empty folder.

    `cbct` and `planning` are each a folder, or a list of files and folders; a REG, RTSTRUCT or RTPLAN may be among
    either. `model` is the starter model unless given, and `version` appears in the series description.
    `profiles` say what each destination gets, `review` is a folder for `open_review`, and `on_step` hears the name of
    each step as it starts. `density_curve` is the planning scanner's, for the changes in water-equivalent path length.
    `pairing` is the resolver's answer for these files, from a caller that knows more of the patient than they show.
    `structure_rules` come before the default ones, for today's contours. `reader` may have read files ahead.
    With `postpone` the review is not written: it gets the function that does so.
    `coverage` is what the model is commissioned for. The series of any other scan is marked NONCLINICAL.
    Raises Refused, with nothing written, for input that cannot be converted, and its subclass IncompleteSeries
    where slices are missing. A doubtful result is written, and has `hold_reasons`.
    """
    step = Steps(on_step)
    require_vacant(Path(out))
    reader, wanted, contours = reader or Reader(), profiles or {"default": Profile()}, None
    needs_contours = any(each.companions & {"contours", "deformation"} for each in wanted.values())
    with step("read"):
        export = open_export(cbct, planning, pairing, reader.instance)
        findings = [check_identity(export), check_completeness(export), *check_plan(export)]
        scans = partial(read_cbct, export.cbct), partial(reader.planning_ct, export.planning)
        cbct_volume, planning_volume = side_by_side(scans, torch.device("cpu"))
        real_ct = reader.planning_ct(export.grey_scale) if export.grey_scale else None
        planned, readable = planned_structures(export, reader.structures)
    with in_the_background() as meanwhile:
        with step("align"):
            alignment = align(export, cbct_volume, planning_volume)
        with step("synthesise"):  # steps 3 to 7
            model = model or load_model()
            inputs = inputs_for(model, cbct_volume, planning_volume, alignment.cbct_to_planning, real_ct, meanwhile)
            alignment = replace(alignment, checks=meanwhile(alignment.checks))  # the calibration leaves a core idle
            del cbct_volume, planning_volume, real_ct  # before the network takes its memory
            synthesis = synthesise_from(inputs, model, meanwhile, refine=needs_contours)
            targets = planned.targets if planned else ()
            changes = report_changes(synthesis.coarse, targets, density_curve)
            findings += [readable, *alignment.findings, *synthesis.findings, *changes]
            sites = body_sites(inputs.planning, inputs.box[0], targets) if coverage.acceptances else []
            scan_types = tuple(ScanType(site, export.cbct.first.protocol) for site in sites)
            objection = coverage.objection(scan_types)
        if needs_contours:
            with step("contour"):
                contours = todays_contours(synthesis, planned, structure_rules)
    with step("write"):
        provenance = Provenance(
            export.cbct.first, alignment.source, version, model.sha256, objection is None, export.grey_scale
        )
        makers = companion_makers(export.cbct, alignment, synthesis, planned, findings, contours)
        outputs = write_outputs(synthesis.volume, export.planning, provenance, Path(out), wanted, makers)
    report = contours.report if contours else None
    if review:
        write = partial(write_review, review, synthesis, export.cbct, alignment, planned, contours, structure_rules)
        if postpone:
            postpone(write)
        else:
            with step("review"):
                report = write()
    return Conversion(
        outputs,
        alignment.source,
        tuple(findings),
        model.sha256,
        step.timings_s,
        alignment.cbct_to_planning,
        scan_types,
        objection,
        report,
        imager=imager_figures(synthesis.cbct),
    )
