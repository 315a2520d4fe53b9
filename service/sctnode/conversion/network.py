"""Step 5: the model's answer for the patient in the field of view."""

from collections.abc import Sequence

from torch import Tensor

from sctmodels.inference import Model, Prediction
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.errors import Refused
from sctnode.reasons import ReasonCode


def run_network(cbct: CalibratedCbct, model: Model) -> Prediction:
    return predict(model, cbct.hu, cbct.region, cbct.conditions)


def predict(model: Model, hu: Tensor, region: Tensor, conditions: Sequence[float]) -> Prediction:
    prediction = model.predict(hu, region, conditions, sparing=True)
    if not prediction.hu.sum().isfinite():
        raise Refused(
            "The model gave values that are not numbers. Check the model, and the CBCT's grey values.",
            ReasonCode.MODEL_OUTPUT_INVALID,
        )
    return prediction
