"""The `[dose]` section: the recalculation, and the thresholds of the dose of the day."""

from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field

from sctmodels.density import GENERIC_CURVE
from sctnode.config.beams import BeamModel
from sctnode.config.fields import Curve, Pairs, PositiveSeconds, Section


def _density_curve(points: Pairs) -> Pairs:
    if not all(before[1] <= after[1] for before, after in pairwise(points)):
        raise ValueError("density must not fall as HU rise")
    if not (points[0][0] < -900 and 0 <= points[0][1] < 0.1 and points[-1][0] > 500 and 1 < points[-1][1] < 25):
        raise ValueError("must be [HU, density relative to water] pairs that run from air to bone or beyond")
    return points


Percent = Annotated[float, Field(gt=0, le=100)]


class DoseSettings(Section):
    enabled: bool = Field(default=True, description="Whether the `dose` role computes anything.")
    density_curve: Annotated[Curve, AfterValidator(_density_curve)] = Field(
        default=GENERIC_CURVE,
        description="The planning scanner's HU against electron density relative to water. It is flat beyond its ends.",
    )
    beams: tuple[BeamModel, ...] = Field(default=(), description="The clinic's beams, in place of generic ones.")
    target_d95_drop_percent: Percent = Field(
        default=3, description="For a target's D95, in percent of the planned target dose."
    )
    organ_mean_rise_percent: Percent = Field(default=3, description="Likewise for an organ's mean.")
    organ_max_rise_percent: Percent = Field(default=3, description="For an organ's maximum.")
    hot_spot_rise_percent: Percent = Field(default=5, description="For the maximum in a target or the body.")
    calculation_s: PositiveSeconds = Field(default=3600, description="The limit on one recalculation.")
