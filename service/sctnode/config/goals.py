"""The `[[goals]]` tables: the clinic's goals for the dose of a whole course."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sctnode.config.fields import Section
from sctnode.imaging.structure_rules import name_fits

Limit = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]
Pattern = Annotated[str, Field(min_length=1, max_length=64)]


@dataclass(frozen=True)
class Metric:
    """A figure of a DVH: the mean, the dose to the hottest `amount` of a volume, or the volume at `amount` Gy."""

    kind: Literal["mean", "D", "V"]
    amount: float = 0
    volume_unit: Literal["%", "cc"] = "%"

    @classmethod
    def parse(cls, written: str) -> "Metric":
        words = written.replace(" ", "").casefold()
        if words in ("mean", "dmean"):
            return cls("mean")
        if words in ("max", "dmax", "maximum"):
            return MAXIMUM
        if (found := re.fullmatch(r"d(\d+\.?\d*)(%|cc)", words)) and (found[2] == "cc" or float(found[1]) <= 100):
            return cls("D", float(found[1]), "cc" if found[2] == "cc" else "%")
        if found := re.fullmatch(r"v(\d+\.?\d*)gy(\[cc\]|\[%\])?", words):
            return cls("V", float(found[1]), "cc" if found[2] == "[cc]" else "%")
        raise ValueError("`metric` must be mean, max, or like D95%, D2cc, V20Gy or V20Gy[cc]")

    @property
    def unit(self) -> str:
        return self.volume_unit if self.kind == "V" else "Gy"

    def __str__(self) -> str:
        return {"mean": "mean", "D": f"D{self.amount:g}{self.volume_unit}", "V": f"V{self.amount:g}Gy"}[self.kind]


MAXIMUM = Metric("D", 0.03, "cc")


class Goal(Section):
    """A clinical goal for the dose of a whole course."""

    structure: Pattern = Field(description="The name of the structures it is for. Case is ignored; `*` is any text.")
    metric: str = Field(description="`mean`, `max` (D0.03cc), or like `D95%`, `D2cc`, `V20Gy` or `V20Gy[cc]`.")
    at_most: Limit | None = Field(default=None, description="The upper limit: in Gy, or for `V` in percent or cc.")
    at_least: Limit | None = Field(default=None, description="The lower limit. It replaces a target's default goal.")
    plan: Pattern = Field(default="*", description="The label of the plans it is for, as a pattern like `structure`.")

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        if (self.at_most is None) == (self.at_least is None):
            raise ValueError("give either at_most or at_least")
        if Metric.parse(self.metric).unit == "%" and self.limit > 100:
            raise ValueError("a volume in percent cannot be over 100; for one in cc, write the metric like V20Gy[cc]")
        return self

    @property
    def limit(self) -> float:
        return self.at_most or self.at_least or 0

    def is_for(self, structure_name: str, plan_label: str) -> bool:
        return name_fits(self.structure, structure_name) and name_fits(self.plan, plan_label)
