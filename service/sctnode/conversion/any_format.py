"""One conversion between paths of any format, and its outcome as the commands report it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from sctmodels.density import GENERIC_CURVE, DensityCurve
from sctmodels.inference import Model
from sctnode.conversion.pipeline import Conversion, convert
from sctnode.conversion.steps import Steps
from sctnode.conversion.without_planning import require_no_calibration
from sctnode.coverage import NO_COVERAGE, Coverage
from sctnode.dicom.exports import CtSeries, ct_series, only_cbct, open_instances
from sctnode.dicom.files import Paths
from sctnode.dicom.profiles import Profile
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.dicom.resolver import Pairing
from sctnode.errors import Refused
from sctnode.image_names import SUFFIXES, image_suffix
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.findings import Finding
from sctnode.imaging.imager import ImagerFigures
from sctnode.imaging.structure_rules import StructureRule
from sctnode.method import METHOD_VERSION
from sctnode.reasons import ReasonCode

if TYPE_CHECKING:
    from sctnode.conversion.images import AlignmentMode, ImageConversion

FOR_RESEARCH = "A NIfTI or MetaImage file is for research, and is marked NONCLINICAL."


@dataclass(frozen=True)
class Options:
    alignment: "AlignmentMode" = "auto"
    profile: Profile = field(default_factory=Profile)
    density_curve: DensityCurve = GENERIC_CURVE
    structure_rules: Sequence[StructureRule] = ()
    coverage: Coverage = NO_COVERAGE


@dataclass(frozen=True)
class Outcome:
    slices: int
    series_uid: str | None  # of DICOM output
    commissioned: bool
    nonclinical_reason: str | None
    field_of_view_only: bool
    alignment: str | None
    cbct_to_planning: list[list[float]] | None
    hold_reasons: tuple[str, ...]
    findings: tuple[Finding, ...]
    contours: ContourReport | None
    imager: ImagerFigures | None
    model_hash: str
    method: int
    timings_s: Mapping[str, float]


def convert_paths(
    cbct: Paths, planning: Paths | None, out: Path, model: Model, options: Options, pairing: Pairing | None = None
) -> Outcome:
    """Each path is a NIfTI or MetaImage file if its suffix says so, and DICOM otherwise."""
    cbct_file, planning_file = _image_file(cbct), _image_file(planning)
    from_dicom = planning is not None and not cbct_file
    if planning is None:
        require_no_calibration(model)
    elif bool(cbct_file) != bool(planning_file):
        raise _refused("Give the CBCT and the planning CT both as DICOM, or both as NIfTI or MetaImage files.")
    if from_dicom and options.alignment != "auto":
        raise _refused("--alignment is for NIfTI and MetaImage files. DICOM says itself how its series are aligned.")
    if not image_suffix(out):
        if from_dicom:
            result = _from_dicom(cbct, planning or (), out, model, options, pairing)
            return replace(
                _outcome(result, len(result.files)),
                series_uid=result.series_uid,
                commissioned=result.commissioned,
                nonclinical_reason=result.nonclinical_reason,
                contours=result.contours,
            )
        raise _refused(
            f"DICOM is written only for a DICOM planning CT. End the output's name in {', '.join(SUFFIXES)}."
        )
    if options.profile != Profile() or options.structure_rules:
        raise _refused("Companions, structures and destinations need DICOM output. Give a folder as the output.")
    # Here, since DICOM to DICOM need not wait for SimpleITK to load.
    from sctnode.conversion.images import convert_volumes
    from sctnode.image_files import read_as_stored, require_new_file, write_image

    require_new_file(out)
    if from_dicom:
        return _dicom_to_file(cbct, planning or (), out, model, options, pairing)
    step = Steps()
    with step("read"):
        if cbct_file:
            cbct_volume = read_as_stored(cbct_file, "The CBCT")
        else:
            cbct_volume = read_cbct(only_cbct(ct_series(open_instances(cbct, "CBCT"), "CBCT")))
        planning_volume = read_as_stored(planning_file, "The planning CT") if planning_file else None
    made = convert_volumes(cbct_volume, planning_volume, model, options.alignment, options.density_curve, step)
    with step("write"):
        write_image(out, made.image)
    return _outcome(made, made.image.GetDepth())


def _image_file(paths: Paths | None) -> Path | None:
    return Path(paths) if isinstance(paths, str | Path) and image_suffix(paths) and not Path(paths).is_dir() else None


def _from_dicom(
    cbct: Paths, planning: Paths, out: Path, model: Model, options: Options, pairing: Pairing | None
) -> Conversion:
    return convert(
        cbct,
        planning,
        out,
        model,
        profiles={"out": options.profile},
        density_curve=options.density_curve,
        pairing=pairing,
        structure_rules=options.structure_rules,
        coverage=options.coverage,
    )


def _dicom_to_file(
    cbct: Paths, planning: Paths, out: Path, model: Model, options: Options, pairing: Pairing | None
) -> Outcome:
    from sctnode.conversion.images import file_note
    from sctnode.image_files import image_of, write_image

    with TemporaryDirectory(prefix="sctnode-") as folder:
        result = _from_dicom(cbct, planning, Path(folder), model, options, pairing)
        slices = tuple(open_instances(result.files, "synthetic CT"))
        volume = read_planning_ct(CtSeries("synthetic CT", slices))
    write_image(out, image_of(volume, file_note(result.model_hash, result.findings, field_of_view_only=False)))
    return _outcome(result, len(slices))


def _outcome(result: "Conversion | ImageConversion", slices: int) -> Outcome:
    """As for an image file."""
    matrix = result.cbct_to_planning
    return Outcome(
        slices=slices,
        series_uid=None,
        commissioned=False,
        nonclinical_reason=FOR_RESEARCH,
        field_of_view_only=result.alignment is None,
        alignment=result.alignment,
        cbct_to_planning=None if matrix is None else matrix.tolist(),
        hold_reasons=result.hold_reasons,
        findings=result.findings,
        contours=None,
        imager=result.imager,
        model_hash=result.model_hash,
        method=METHOD_VERSION,
        timings_s=result.timings_s,
    )


def _refused(message: str) -> Refused:
    return Refused(message, ReasonCode.WRONG_PATH)
