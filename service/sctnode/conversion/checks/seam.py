"""Whether today's anatomy meets the planning CT's at the edge of the field of view."""

from collections.abc import Iterator

import torch
from scipy.ndimage import minimum_filter
from torch import Tensor

from sctmodels.arrays.filters import bounding_box, gaussian_mm
from sctnode.conversion.coarse_volumes import CoarseVolumes
from sctnode.imaging.findings import Finding, at_most

_STEP_LIMIT_HU = 70
_STEP_LIMIT_MM = 11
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
        "Look for a bright or dark rim in the CBCT. Approve it if no beam passes there."
    )
    return at_most("step in HU at the seam", step_hu, _STEP_LIMIT_HU, "HU", problem)


def step_in_outline(coarse: CoarseVolumes) -> Finding:
    """The volume between the two days' skins, over its area. Weight loss alone stays under the limit."""
    slice_mm, row_mm, column_mm = coarse.grid.spacing_mm
    between, body = coarse.body != coarse.planned_body, coarse.planned_body
    skin = body & ~torch.from_numpy(minimum_filter(body.numpy(), footprint=[[[0, 1, 0], [1, 1, 1], [0, 1, 0]]]))
    pixel_mm = (row_mm * column_mm) ** 0.5 * 0.9  # a curve is longer than its pixels laid end to end
    steps = {
        name: pixel_mm * int((between & part).sum()) / count
        for name, part in _ends(coarse)
        if (count := int((skin & part).sum())) * pixel_mm * slice_mm / 100 > _LEAST_SKIN_CM2
    }
    where, step_mm = _worst(steps, coarse)
    problem = (
        f"The skin steps by {{:.0f}} mm on average where the CBCT meets the planning CT, {where} of the field of view. "
        "Check the patient's posture and the alignment. Approve it if no beam passes there."
    )
    return at_most("step in the skin at the seam", step_mm, _STEP_LIMIT_MM, "mm", problem)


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
