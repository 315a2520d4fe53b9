"""How a plan's dose changes from the planning CT to a synthetic CT, by one engine on both."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import binary_dilation, binary_erosion, find_objects, label

from sctnode.config.dose import DoseSettings
from sctnode.dicom.exports import CtSeries, open_instances
from sctnode.dicom.files import Paths, open_dataset
from sctnode.dicom.headers import Header, Kind, Scan
from sctnode.dicom.identity import conflicts, require_one_patient
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.summarising import header_of
from sctnode.dose.comparison import DosePair, left_out, role_of, structures_for
from sctnode.dose.distribution import Dose
from sctnode.dose.dvh import histograms
from sctnode.dose.plans import Plan, read_plan
from sctnode.dose.records import NO_SUBSTITUTE, PLANNING_CONTOURS, DoseChange, StructureChange
from sctnode.errors import Refused, SctnodeError
from sctnode.imaging.body import find_body
from sctnode.imaging.contours import Structure
from sctnode.imaging.resampling import averaged_for, resample, resized
from sctnode.imaging.volume import Grid, Mask, Volume

VOXEL_MM = 2.5
BEYOND_THE_SKIN_VOXELS = 4
# An erosion by so many voxels removes a couch top of up to 15 mm, and the dilation brings ears and nose back.
COUCH_EROSION_VOXELS, REGROWTH_VOXELS = 3, 8
SMALLEST_PIECE_SHARE = 0.02  # of the largest piece that the erosion leaves
SAME_GRID_MM = 0.05


def recalculate(
    plan_file: Path, planning: Paths, synthetic: Paths, structures: Path | None, settings: DoseSettings
) -> DoseChange:
    if not find_spec("pydosert"):
        raise SctnodeError("Recalculating dose needs the extra `dose`. In a clone, run: pip install '.[dose]'")
    from sctnode.dose.engine import compute_doses

    plan = read_plan(plan_file)
    planned, today = _only_series(planning, "planning CT"), _only_series(synthetic, "synthetic CT")
    _require_one_setup(plan, planned.first, today.first)
    _require_made_on(plan.header, planned.first, structures)
    drawn = structures_for(structures, planned.first, "planning CT") if structures else ()
    scans = read_planning_ct(planned), read_planning_ct(today)
    _require_same_extent(scans[0].grid, scans[1].grid)
    grid, body, region = dose_grid(scans[0])
    planned_dose, todays_dose = compute_doses(plan.beams, scans, grid, region, settings)
    change = change_between(planned_dose, todays_dose, body, drawn)
    return replace(change, notes=(f"The plan is {plan.label or 'unlabelled'}.", *change.notes))


def dose_grid(planning: Volume, voxel_mm: float = VOXEL_MM) -> tuple[Grid, Mask, Mask]:
    """A grid around the patient; the patient on it; and that with a margin, which is where dose is computed."""
    extent_mm = np.multiply(planning.grid.shape, planning.grid.spacing_mm)
    whole = resized(planning.grid, tuple(np.rint(extent_mm / voxel_mm).astype(int).tolist()))
    coarse = resample(Volume(averaged_for(planning, whole.spacing_mm), planning.grid), whole)
    body = _without_couch(find_body(torch.from_numpy(coarse.hu), whole.spacing_mm).numpy())
    region = binary_dilation(body, np.ones((3, 3, 3)), BEYOND_THE_SKIN_VOXELS)
    (box,) = find_objects(region.view(np.uint8))
    return whole.cropped(box), body[box], region[box]


def _without_couch(body: Mask) -> Mask:
    """The body without a solid couch top that touches it, which is thinner than any part worth keeping."""
    pieces, count = label(binary_erosion(body, iterations=COUCH_EROSION_VOXELS, border_value=1))
    if not count:
        raise Refused("No patient was found in the planning CT. Check that its values are HU.")
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    return binary_dilation((sizes > SMALLEST_PIECE_SHARE * sizes.max())[pieces], iterations=REGROWTH_VOXELS, mask=body)


def change_between(planned: Dose, today: Dose, body: Mask, structures: Sequence[Structure]) -> DoseChange:
    if not (planned.values * body).any():
        raise Refused("The plan's beams miss the patient. Check that it belongs to this planning CT.")
    doses = DosePair.of(planned, today, within=body)
    # A target that is drawn out into the air would have its D95 there, and hide what happens inside.
    in_body = Dose(np.where(body, planned.values, np.nan), planned.grid)
    pairs = histograms(structures, in_body, today)
    targets = [pair.reference.figures.dmean for pair in pairs if role_of(pair.structure) == "target"]
    # A target of another plan, out in the low dose, must not set the scale.
    target_dose = max([mean for mean in targets if mean > doses.maximum / 2], default=None)
    rows = []
    for pair in pairs:
        changes = np.subtract(astuple(pair.evaluated.figures), astuple(pair.reference.figures))
        percent = (100 * changes / (target_dose or doses.maximum)).tolist()
        rows.append(StructureChange(pair.structure.name, role_of(pair.structure), pair.volume_cc, *percent))
    notes = [NO_SUBSTITUTE, *([PLANNING_CONTOURS] if rows else []), *left_out(structures, pairs, "the patient")]
    if rows and not target_dose:
        notes.append("No target lies in the high dose, so the changes are in percent of the planned maximum.")
    return DoseChange(doses.agreement(), tuple(rows), tuple(notes))


def _only_series(paths: Paths, what: str) -> CtSeries:
    images = tuple(each for each in open_instances(paths, what) if each.header.kind is Kind.CT)
    if (count := len({image.header.series_uid for image in images})) != 1:
        raise Refused(f"There are {count} CT series where the {what} should be. Give a folder with just that one.")
    return CtSeries(what, images)


def _require_one_setup(plan: Plan, planning: Header, synthetic: Header) -> None:
    identities = [header.identity for header in (plan.header, planning, synthetic)]
    require_one_patient(identities, "the plan and the two scans")
    if differing := conflicts(identities):
        raise Refused(f"The plan and the two scans differ in {' and '.join(differing)}. Check whose they are.")
    if synthetic.frame_uid != planning.frame_uid:
        raise Refused("The synthetic CT is not in the planning CT's frame of reference. Give the CT it was made on.")


def _require_made_on(plan: Header, planning: Header, structures: Path | None) -> None:
    """A plan may leave its frame out, as Monaco's do. Then its structure set, which has one, ties it to the CT."""
    if plan.frame_uid not in ("", planning.frame_uid):
        raise Refused("The plan is not in the planning CT's frame of reference. Give the CT that it was made on.")
    dataset = open_dataset(structures, "The structure set") if structures else None
    given = header_of(dataset) if dataset else None
    its_own = given if given and given.sop_instance_uid in plan.structure_set_uids else None
    if not plan.frame_uid and not its_own:
        raise Refused(
            "The plan names no frame of reference, so only its own structure set can tie it to this CT. "
            "Give that one as --structures."
        )
    if planning.own_output and not (its_own and Scan(planning).is_among(its_own.listings)):
        raise Refused(
            "The series given as the planning CT is a synthetic CT. Check the two folders. "
            "If the plan was made on it, give the plan's structure set as --structures."
        )


def _require_same_extent(planning: Grid, synthetic: Grid) -> None:
    """Refuse different grids. What one scan holds and the other does not would look like a change in the patient."""
    if planning.shape != synthetic.shape or not np.allclose(
        planning.index_to_patient, synthetic.index_to_patient, atol=SAME_GRID_MM
    ):
        raise Refused("The synthetic CT is not on the planning CT's grid. Give the whole of both series.")
