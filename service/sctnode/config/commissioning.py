"""The `[commissioning]` section: what a report must show before a model is used on patients."""

from typing import Annotated

from pydantic import AfterValidator, Field

from sctmodels.regions import REGIONS
from sctnode.config.fields import Count, Section

Positive = Annotated[float, Field(gt=0, le=10_000)]
Share = Annotated[float, Field(ge=0, le=100)]


def _site(name: str) -> str:
    if name not in REGIONS:
        raise ValueError(f"a body site is one of: {', '.join(REGIONS)}")
    return name


class Tolerances(Section):
    """Each is for the held-out patients of one body site. The defaults are set by judgement."""

    patients: Count = Field(default=10, description="The fewest held-out patients of a body site.")
    protocol_patients: Count = Field(
        default=3, description="The fewest of them, not held by the checks, with which an imaging protocol is covered."
    )
    mae_hu: Positive = Field(default=60, description="The highest mean absolute error, as the mean over the patients.")
    path_error_mm: Positive = Field(
        default=3,
        description="The highest error in water-equivalent path length, as the mean over the rays and patients.",
    )
    surviving_changes_percent: Share = Field(
        default=90, description="The lowest share of inserted changes that survive."
    )
    target_dose_percent: Positive = Field(
        default=2,
        description="The largest deviation of a target's mean dose or D95, in any patient who would not be held.",
    )
    gamma_percent: Share = Field(
        default=95, description="The lowest gamma pass rate at 2%/2 mm, in any patient who would not be held."
    )
    held_percent: Share = Field(default=20, description="The highest share of patients whom the checks would hold.")


class CommissioningSettings(Section):
    tolerances: Tolerances = Field(default=Tolerances(), description="What the report of `sctnode evaluate` must show.")
    sites: dict[Annotated[str, AfterValidator(_site)], Tolerances] = Field(
        default={}, description="Tolerances that differ for a body site, by its name."
    )
    review_days: Annotated[Count, Field(le=3660)] = Field(
        default=365, description="The time from a commissioning to its review, unless `--review-on` gives a date."
    )
    second_signature: bool = Field(
        default=False, description="Whether a new commissioning counts only after `sctnode model countersign`."
    )

    def tolerances_for(self, site: str) -> Tolerances:
        return self.tolerances.model_copy(update=self.sites.get(site, Tolerances()).model_dump(exclude_unset=True))
