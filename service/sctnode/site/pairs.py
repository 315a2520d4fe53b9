"""A training pair from a CBCT and the CT that it should become, through the code that serving uses."""

import torch

from sctmodels.design import Preprocessing
from sctmodels.filters import bounding_box, resize
from sctmodels.training.pairs import Pair
from sctnode.conversion.preparation import prepare
from sctnode.errors import Refused
from sctnode.imaging.body import filled
from sctnode.imaging.volume import Volume

_FEWEST_VOXELS = 5000


def make_pair(
    cbct: Volume, planning: Volume, target: Volume, preprocessing: Preprocessing, device: torch.device
) -> Pair:
    """All three are upright and in one frame, and `target` is on the planning CT's grid."""
    prepared = prepare(cbct, planning, preprocessing, device)
    target_hu = resize(torch.from_numpy(target.hu[prepared.box]).to(device), prepared.grid.shape)
    body = filled((target_hu > -500) & (prepared.patient == 1)) & (prepared.in_view == 1)
    if body.sum() < _FEWEST_VOXELS:
        raise Refused("Too little of the patient lies in the CBCT's field of view.")
    box = bounding_box(prepared.region, (2, 6, 6))
    conditions, spacing_mm = torch.tensor(prepared.conditions), torch.tensor(prepared.grid.spacing_mm)
    return Pair(prepared.hu[box], target_hu[box], prepared.region[box], body[box], conditions, spacing_mm)
