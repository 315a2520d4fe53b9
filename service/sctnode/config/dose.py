"""The `[dose]` section: the recalculation, and the thresholds of the dose of the day."""

from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field

from sctmodels.density import GENERIC_CURVE
from sctnode.config.fields import PositiveSeconds, Section

Points = tuple[tuple[float, float], ...]


def _rising(points: Points) -> Points:
    if not all(before[0] < after[0] for before, after in pairwise(points)):
        raise ValueError("the first numbers of the pairs must rise")
    return points


def _density_curve(points: Points) -> Points:
    if not all(before[1] <= after[1] for before, after in pairwise(points)):
        raise ValueError("density must not fall as HU rise")
    if not (points[0][0] < -900 and 0 <= points[0][1] < 0.1 and points[-1][0] > 500 and 1 < points[-1][1] < 25):
        raise ValueError("must be [HU, density relative to water] pairs that run from air to bone or beyond")
    return points


def _profile(points: Points) -> Points:
    if points[0] != (0, 1) or not all(0 <= ratio <= 1.5 for _, ratio in points):
        raise ValueError("must be [mm off the axis, fluence relative to the axis] pairs that start with [0, 1]")
    return points


Curve = Annotated[Points, Field(min_length=2, max_length=200), AfterValidator(_rising)]
Percent = Annotated[float, Field(gt=0, le=100)]


class BeamQuality(Section):
    energy_mv: float = Field(gt=0, le=50, description="Its nominal energy.")
    fff: bool = Field(default=False, description="Whether it has no flattening filter.")
    tpr_20_10: float = Field(ge=0.6, le=0.81, description="Its quality index.")
    profile: Annotated[Curve, AfterValidator(_profile)] = Field(
        default=((0, 1), (300, 1)), description="Pairs of mm off the axis and fluence relative to the axis."
    )


def _peaked(half_mm: float) -> Points:
    """The rough shape of an unflattened beam, which is down to a half at `half_mm` off the axis."""
    return tuple((mm, 1 / (1 + (mm / half_mm) ** 1.5)) for mm in range(0, 300, 10))


USUAL_BEAMS = (
    *(
        BeamQuality(energy_mv=energy, tpr_20_10=tpr)
        for energy, tpr in ((4, 0.63), (6, 0.67), (8, 0.71), (10, 0.74), (15, 0.76), (18, 0.78))
    ),
    BeamQuality(energy_mv=6, fff=True, tpr_20_10=0.63, profile=_peaked(220)),
    BeamQuality(energy_mv=10, fff=True, tpr_20_10=0.705, profile=_peaked(140)),
)


class DoseSettings(Section):
    enabled: bool = Field(default=True, description="Whether the `dose` role computes anything.")
    density_curve: Annotated[Curve, AfterValidator(_density_curve)] = Field(
        default=GENERIC_CURVE,
        description="The planning scanner's HU against electron density relative to water. It is flat beyond its ends.",
    )
    beams: tuple[BeamQuality, ...] = Field(default=(), description="The clinic's beams, in place of generic ones.")
    target_d95_drop_percent: Percent = Field(
        default=3, description="For a target's D95, in percent of the planned target dose."
    )
    organ_mean_rise_percent: Percent = Field(default=3, description="Likewise for an organ's mean.")
    organ_max_rise_percent: Percent = Field(default=3, description="For an organ's maximum.")
    hot_spot_rise_percent: Percent = Field(default=5, description="For the maximum in a target or the body.")
    calculation_s: PositiveSeconds = Field(default=3600, description="The limit on one recalculation.")

    def quality(self, energy_mv: float, fff: bool) -> BeamQuality | None:
        known = (*self.beams, *USUAL_BEAMS)
        return next((beam for beam in known if (beam.energy_mv, beam.fff) == (energy_mv, fff)), None)
