"""A CBCT alone, through a model that takes the scanner's own values. Nothing is calibrated or stitched."""

import numpy as np
import torch
from scipy.ndimage import maximum_filter

from sctmodels.arrays.filters import resize
from sctmodels.design import CONDITIONS
from sctmodels.inference import Model
from sctnode.conversion.checks.values import planes_agree
from sctnode.conversion.network import predict
from sctnode.conversion.working_grid import seen_box, working_grid
from sctnode.errors import Refused
from sctnode.imaging.body import find_body
from sctnode.imaging.field_of_view import find_field_of_view
from sctnode.imaging.findings import Finding, at_most
from sctnode.imaging.volume import AIR_HU, Volume
from sctnode.reasons import ReasonCode

FIELD_OF_VIEW_ONLY = (
    "No planning CT was used, so the result covers the CBCT's field of view only. All beyond it is air, patient or not."
)
_TISSUE_HU = -400  # above lung and gas
_LEVEL_LIMIT_HU = 150  # fat and muscle both lie within it


def require_no_calibration(model: Model) -> None:
    if model.card.preprocessing.calibrate:
        raise Refused(
            f"The model {model.name} is calibrated against a planning CT, and none was given. Give the planning CT, "
            "or a model that takes the scanner's own values, as those of the papers' recipes do.",
            ReasonCode.PLANNING_CT_MISSING,
        )


def synthesise_alone(cbct: Volume, model: Model) -> tuple[Volume, tuple[Finding, ...]]:
    """The model's answer inside the field of view and air beyond it, on the upright CBCT's grid."""
    require_no_calibration(model)
    inner = find_field_of_view(cbct, lambda: np.zeros(cbct.grid.shape[1:], np.bool_))
    seen = maximum_filter(inner, 3)  # with its outermost voxels, for which there is no better source here
    box, grid = working_grid(cbct.grid, seen_box(seen), cbct.grid, model.card.preprocessing)
    raw, share = (resize(torch.from_numpy(each[box]).to(model.device).float(), grid.shape) for each in (cbct.hu, seen))
    prediction = predict(model, raw, share > 0, (0.0,) * CONDITIONS)
    hu = np.full(cbct.grid.shape, AIR_HU, np.float32)
    np.copyto(hu[box], resize(prediction.hu, hu[box].shape).cpu().numpy(), where=seen[box])

    tissue = find_body(prediction.hu, grid.spacing_mm) & (prediction.hu > _TISSUE_HU) & (share > 0.5)
    off_hu = abs(float(prediction.hu[tissue].median())) if tissue.any() else None
    problem = "Most of the patient is {:.0f} HU off water. Check that the model was trained for this scanner."
    level = at_most("level of soft tissue", off_hu, _LEVEL_LIMIT_HU, "HU", problem)
    return Volume(hu, cbct.grid), (level, planes_agree(prediction))
