"""The `[qa]` table, and the `[[phantoms]]` rules."""

from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, model_validator

from sctnode.config.fields import Section
from sctnode.dicom.headers import Header

Tolerance = Annotated[float, Field(gt=0, le=1000)]


class QaSettings(Section):
    phantom_hu: Tolerance = Field(default=40, description="How far a Catphan's values may lie from the baseline.")
    phantom_mm: Tolerance = Field(default=1, description="How far its distances may lie from the baseline.")
    phantom_days: Annotated[int, Field(ge=0, le=3660)] = Field(
        default=35,
        description="With a `[[phantoms]]` rule: after so many days, a linac and protocol in use is overdue for its "
        "phantom scan. 0 reminds of none.",
    )
    drift_hu: Tolerance = Field(
        default=70, description="The least drift in the raw value of air or water in patients' scans that is told."
    )
    drift_gain_percent: Tolerance = Field(default=8, description="The least drift in the fitted gain that is told.")
    drift_noise_percent: Tolerance = Field(default=40, description="The least drift in the noise that is told.")


class PhantomRule(Section):
    """A site's rule that marks a CBCT as one of a phantom."""

    patient_id: str | None = Field(default=None, description='The PatientID. `""` fits a scan that has none.')
    patient_name: str | None = Field(default=None, description="The PatientName, with its `^`.")
    description: str | None = Field(default=None, description="The SeriesDescription.")

    @model_validator(mode="after")
    def _leaves_the_patients(self) -> Self:
        # Many linacs give every scan an empty description.
        texts = self.patient_id, self.patient_name, self.description or None
        if all(text is None or ("*" in text and not text.strip("*?^")) for text in texts):
            raise ValueError("give patient_id, patient_name or description, or every patient would count as a phantom")
        return self

    def fits(self, header: Header) -> bool:
        pairs = (
            (self.patient_id, header.identity.patient_id),
            (self.patient_name, header.identity.name),
            (self.description, header.description),
        )
        return all(text is None or fnmatchcase(value.casefold(), text.casefold()) for text, value in pairs)
