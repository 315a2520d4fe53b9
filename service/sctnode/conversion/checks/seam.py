"""Whether today's anatomy meets the planning CT's at the edge of the field of view."""

from collections.abc import Iterator

import torch
from scipy.ndimage import minimum_filter
from torch import Tensor

from sctmodels.arrays.filters import bounding_box, gaussian_mm
from sctnode.conversion.coarse_volumes import CoarseVolumes
from sctnode.imaging.body import filled
from sctnode.imaging.findings import Finding, at_most

_STEP_LIMIT_HU = 70
_STEP_LIMIT_MM, _FINEST_STEP_PIXELS = 2, 0.65  # on a very coarse CT, a smaller step cannot be measured
_POSTURE_LIMIT_MM = 11
_SKIN_HU = -500
_END_MM = 15
_LEAST_TISSUE_CC = 15
_LEAST_SKIN_CM2 = 10


def step_in_values(coarse: CoarseVolumes) -> Finding:
    change, soft = coarse.synthetic - coarse.planning, coarse.deep_soft_tissue
    changes = {name: change[part & soft] for name, part in _parts(coarse)}
    steps = {
        name: abs(float(values.median()))
        for name, values in changes.items()
        if len(values) * coarse.voxel_cc > _LEAST_TISSUE_CC
    }
    where, step_hu = _worst(steps, coarse)
    problem = (
        f"Soft tissue steps by {{:.0f}} HU where the CBCT meets the planning CT, {where} of the field of view. "
        "Look for a bright or dark rim in the CBCT. Use it only if no beam passes there."
    )
    return at_most("step in HU at the seam", step_hu, _STEP_LIMIT_HU, "HU", problem)


def step_in_outline(coarse: CoarseVolumes) -> Finding:
    """What is left after the planning CT's patient has been bent to meet today's."""
    with_couch = torch.where(coarse.unbent, torch.maximum(coarse.bent, coarse.planning), coarse.bent)
    where, step_mm = _between_skins(coarse, with_couch, filled(coarse.bent > _SKIN_HU))
    problem = (
        f"The skin steps by {{:.1f}} mm on average where the CBCT meets the planning CT, {where} of the field of view. "
        "Look for an arm, a bolus or an artefact there. Use it only if no beam passes there."
    )
    limit_mm = max(_STEP_LIMIT_MM, _FINEST_STEP_PIXELS * coarse.grid.spacing_mm[2])
    return at_most("step in the skin at the seam", step_mm, limit_mm, "mm", problem)


def posture(coarse: CoarseVolumes) -> Finding:
    """How far the patient had to be bent. Weight loss alone stays under the limit."""
    where, bent_mm = _between_skins(coarse, coarse.planning, coarse.planned_body)
    problem = (
        f"The skin lies {{:.0f}} mm on average from the planning CT's, {where} of the field of view, so the anatomy "
        "beyond is a guess. Check the patient's posture and the alignment. Use it only if no beam passes there."
    )
    return at_most("posture at the seam", bent_mm, _POSTURE_LIMIT_MM, "mm", problem)


def _between_skins(coarse: CoarseVolumes, other_hu: Tensor, other_body: Tensor) -> tuple[str, float | None]:
    """The volume between today's skin and another, over its area, where that is largest."""
    slice_mm, row_mm, column_mm = coarse.grid.spacing_mm
    # A lung that the box cuts open may count as body in one image alone, but it is hollow in both.
    between = (coarse.body != other_body) & ((coarse.synthetic > _SKIN_HU) != (other_hu > _SKIN_HU))
    skin = other_body & ~torch.from_numpy(
        minimum_filter(other_body.numpy(), footprint=[[[0, 1, 0], [1, 1, 1], [0, 1, 0]]])
    )
    between, skin = between & ~coarse.near_supports, skin & ~coarse.near_supports
    pixel_mm = (row_mm * column_mm) ** 0.5 * 0.9  # a curve is longer than its pixels laid end to end
    steps = {
        name: pixel_mm * int((between & part).sum()) / count
        for name, part in _parts(coarse)
        if (count := int((skin & part).sum())) * pixel_mm * slice_mm / 100 > _LEAST_SKIN_CM2
    }
    return _worst(steps, coarse)


def _worst(steps: dict[str, float], coarse: CoarseVolumes) -> tuple[str, float | None]:
    """A patient who does not reach the seam has no step there. With no tissue in view, nothing is known."""
    if not coarse.deep_soft_tissue.any():
        return "", None
    return max(steps.items(), key=lambda step: step[1], default=("", 0.0))


def _ends(coarse: CoarseVolumes) -> Iterator[tuple[str, Tensor]]:
    """The last 15 mm before the planning CT takes over. Where that ends first, there is no seam."""
    inside, depth = coarse.inside, max(round(_END_MM / coarse.grid.spacing_mm[0]), 1)
    counts = inside.cumsum(0, dtype=torch.int16)
    yield "at the lower end", inside & (counts <= depth) & ~inside[0]
    yield "at the upper end", inside & (counts > counts[-1] - depth) & ~inside[-1]


def _parts(coarse: CoarseVolumes) -> Iterator[tuple[str, Tensor]]:
    yield from _ends(coarse)
    inside = coarse.inside
    if not inside.any():
        return
    widest = inside.any(0, keepdim=True)
    rim = inside & (gaussian_mm(widest.float(), 8, coarse.grid.spacing_mm) < 0.9)
    _, rows, columns = bounding_box(widest, (0, 0, 0))
    y = torch.arange(inside.shape[1])[:, None] - (rows.start + rows.stop) / 2
    x = torch.arange(inside.shape[2]) - (columns.start + columns.stop) / 2
    sides = {"front": -y > x.abs(), "back": y > x.abs(), "left": x > y.abs(), "right": -x > y.abs()}
    yield from ((f"at the {name}", rim & side) for name, side in sides.items())
