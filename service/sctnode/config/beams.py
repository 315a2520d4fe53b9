"""`[[dose.beams]]`: the model of each machine's beams."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from sctnode.config.fields import Curve, Name, Pairs, Section

# A filter flattens the dose at depth, which takes more fluence off the axis. Typical of 6 MV.
FLATTENED_PROFILE = ((0, 1), (20, 1.01), (40, 1.025), (100, 1.04), (200, 1.05))


def _profile(points: Pairs) -> Pairs:
    if points[0] != (0, 1) or not all(0 <= ratio <= 1.5 for _, ratio in points):
        raise ValueError("must be [mm off the axis, fluence relative to the axis] pairs that start with [0, 1]")
    return points


class BeamModel(Section):
    machine: Name | None = Field(default=None, description="The plan's TreatmentMachineName. Without it, any machine.")
    energy_mv: float = Field(gt=0, le=50, description="Its nominal energy.")
    fff: bool = Field(default=False, description="Whether it has no flattening filter.")
    tpr_20_10: float = Field(ge=0.6, le=0.81, description="Its quality index.")
    profile: Annotated[Curve, AfterValidator(_profile)] = Field(
        default=FLATTENED_PROFILE,
        description="Pairs of mm off the axis and fluence relative to the axis. Required with `fff`.",
    )
    gy_per_mu: float = Field(
        default=0.01, ge=0.003, le=0.03, description="Its calibration: in water, in a 10 cm field."
    )
    calibration_depth_mm: float | None = Field(
        default=None, ge=10, le=200, description="The depth of that calibration. Without it, that of the maximum."
    )
    calibration_ssd_mm: float | None = Field(
        default=None, ge=500, le=1500, description="Its source-surface distance. Without it, the source-axis distance."
    )
    leaf_transmission: float = Field(default=0.012, ge=0, le=0.1, description="The share that passes closed leaves.")
    leaf_gap_mm: float = Field(default=1, ge=0, le=5, description="The dosimetric leaf gap.")
    head_scatter: float = Field(
        default=0.05, ge=0, le=0.15, description="The share of a 10 cm field that is scattered in the head."
    )

    @model_validator(mode="after")
    def _unflattened_has_its_profile(self) -> Self:
        if self.fff and self.profile == FLATTENED_PROFILE:
            raise ValueError("with fff, give the beam's profile, since the default is that of a flattened beam")
        return self
