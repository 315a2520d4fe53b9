"""The conversion of scans that come without DICOM's identities and references: SimpleITK images, and their files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import SimpleITK as sitk

from sctmodels.density import GENERIC_CURVE, DensityCurve
from sctmodels.inference import Model, load_model
from sctnode.conversion.alignment import Alignment, given, registered
from sctnode.conversion.changes import report_changes
from sctnode.conversion.imager import imager_figures
from sctnode.conversion.steps import Steps
from sctnode.conversion.synthesis import synthesise
from sctnode.conversion.without_planning import synthesise_alone
from sctnode.dicom.geometry import grid_of, stack_planes
from sctnode.dicom.headers import Plane
from sctnode.dicom.profiles import NONCLINICAL
from sctnode.dicom.reading import LOWEST_HU
from sctnode.errors import Refused, SctnodeError
from sctnode.image_files import image_of, volume_of
from sctnode.imaging.findings import ANATOMY_MATCH, Finding, problems_of
from sctnode.imaging.imager import ImagerFigures
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.resampling import index_to_index
from sctnode.imaging.volume import AIR_HU, Matrix, Volume
from sctnode.method import METHOD_VERSION
from sctnode.reasons import ReasonCode

AlignmentMode = Literal["auto", "given", "register"]
_LEAST_RANGE = 300  # grey values; on any scanner, air and water lie further apart
_AIR_BELOW_HU = -800


@dataclass(frozen=True, eq=False)
class ImageConversion:
    image: sitk.Image  # on the planning CT's grid, or without one on the CBCT's
    alignment: str | None  # None without a planning CT, as is the matrix
    cbct_to_planning: Matrix | None
    findings: tuple[Finding, ...]
    model_hash: str
    timings_s: Mapping[str, float]
    imager: ImagerFigures | None

    @property
    def field_of_view_only(self) -> bool:
        return self.alignment is None

    @property
    def hold_reasons(self) -> tuple[str, ...]:
        return problems_of(self.findings)


def convert_image(
    cbct: sitk.Image,
    planning: sitk.Image | None = None,
    model: Model | None = None,
    *,
    alignment: AlignmentMode = "auto",
    density_curve: DensityCurve = GENERIC_CURVE,
) -> ImageConversion:
    """The synthetic CT of a CBCT, in whole HU, on the planning CT's grid. The images are left as they are.

    `alignment` is "given" to take both images as they lie, "register" for our own rigid registration, or "auto" to
    register only if they do not fit as they lie. `model` is the starter unless given. A model that needs no calibration
    can do without `planning`: the result is then on the CBCT's grid, and covers its field of view only.
    Raises Refused for images that cannot be converted. A doubtful result has `hold_reasons`.
    """
    planning_volume = None if planning is None else volume_of(planning, "The planning CT")
    return convert_volumes(volume_of(cbct, "The CBCT"), planning_volume, model, alignment, density_curve, Steps())


def convert_volumes(
    cbct: Volume, planning: Volume | None, model: Model | None, mode: AlignmentMode, curve: DensityCurve, step: Steps
) -> ImageConversion:
    """The volumes are laid out as their files are, and so is the result."""
    if mode not in get_args(AlignmentMode):
        raise SctnodeError(f"The alignment must be one of {', '.join(get_args(AlignmentMode))}.")
    model, layout = model or load_model(), (planning or cbct).grid
    cbct, alignment, imager = _upright(cbct, "CBCT"), None, None
    if planning is None:
        with step("synthesise"):
            synthetic, findings = synthesise_alone(cbct, model)
    else:
        planning = _planning_ct(_upright(planning, "planning CT"), cbct)
        with step("align"):
            alignment = _aligned(cbct, planning, mode)
        with step("synthesise"):
            synthesis = synthesise(cbct, planning, alignment.cbct_to_planning, model)
            synthetic, imager = synthesis.volume, imager_figures(synthesis.cbct)
            findings = (*alignment.findings, *synthesis.findings, *report_changes(synthesis.coarse, (), curve))
    stored = Volume(Reorientation.upright(layout).undone(synthetic.hu.clip(min=LOWEST_HU)), layout)
    image = image_of(stored, file_note(model.sha256, findings, field_of_view_only=planning is None))
    source, matrix = (alignment.source, alignment.cbct_to_planning) if alignment else (None, None)
    return ImageConversion(image, source, matrix, findings, model.sha256, step.timings_s, imager)


def file_note(model_hash: str, findings: tuple[Finding, ...], *, field_of_view_only: bool) -> str:
    """What a file says of itself. With no identity and no protocol in it, no commissioning can cover it."""
    limits = ["field of view only"] * field_of_view_only + ["held"] * bool(problems_of(findings))
    return ", ".join([f"{NONCLINICAL}sCT", *limits, f"model {model_hash[:12]}", f"method {METHOD_VERSION}"])


def _upright(volume: Volume, what: str) -> Volume:
    """Refuses a grid that a DICOM series may not have either, and what only an image file can lack."""
    if np.array_equal(np.abs(volume.grid.index_to_patient), np.eye(4)):
        raise Refused(
            f"The {what} has no usable geometry: its voxels are 1 mm cubes from the origin, as those of a bare array "
            "are. Set the scan's spacing, origin and direction.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    volume = Reorientation.upright(volume.grid).of(volume)
    (slices, rows, columns), spacing_mm = volume.grid.shape, volume.grid.spacing_mm
    along_row, down_column, to_next, first = volume.grid.index_to_patient[:3].T
    orientation = (*along_row / spacing_mm[2], *down_column / spacing_mm[1])
    stack = stack_planes([Plane(tuple(first + at * to_next), orientation) for at in range(slices)], what)
    grid_of(stack, (rows, columns), spacing_mm[1:], what)
    if (span := np.ptp(volume.hu)) < _LEAST_RANGE:
        raise Refused(
            f"The values of the {what} span only {span:.3g}, so it is blank, a mask or normalised. "
            "Give the scanner's own values.",
            ReasonCode.NOT_CT_VALUES,
        )
    return volume


def _planning_ct(ct: Volume, cbct: Volume) -> Volume:
    if np.array_equal(ct.hu, cbct.hu):
        raise Refused("The CBCT and the planning CT are the same image. Check the two files.", ReasonCode.WRONG_SERIES)
    if not ct.hu.min() < _AIR_BELOW_HU < 0 < ct.hu.max():
        raise Refused(
            f"The planning CT is not in HU: its values run from {ct.hu.min():.0f} to {ct.hu.max():.0f}, and air must "
            "be near -1000. Apply its rescale intercept.",
            ReasonCode.NOT_CT_VALUES,
        )
    return Volume(np.where(ct.hu < LOWEST_HU, np.float32(AIR_HU), ct.hu), ct.grid)


def _aligned(cbct: Volume, planning: Volume, mode: AlignmentMode) -> Alignment:
    """A file names no frame of reference, so only the images can show whether two files share one.

    Somebody has aligned a CBCT that lies on the planning CT's voxels. An offset of its bones is then held, not undone.
    """
    if mode != "register":
        as_they_lie = given("shared frame", np.eye(4), cbct, planning)
        to_planning = index_to_index(cbct.grid, planning.grid)
        resampled = np.array_equal(to_planning, np.rint(to_planning)) and np.array_equal(to_planning[:3, :3], np.eye(3))
        against = (each for each in as_they_lie.findings if each.check == ANATOMY_MATCH or not resampled)
        if mode == "given" or not problems_of(against):
            return as_they_lie
    return registered(cbct, planning)
