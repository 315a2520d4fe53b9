"""What an RTPLAN prescribes: its fractions, the beams that give them, and its targets' doses."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from sctnode.dicom.attributes import integer, items, numbers, text
from sctnode.dicom.files import open_dataset, reading
from sctnode.dose.course_records import MOST_FRACTIONS
from sctnode.dose.plans import IMAGING_BEAMS
from sctnode.errors import Refused


@dataclass(frozen=True)
class PrescribedDose:
    gy: float  # of the whole plan
    roi_number: int | None


@dataclass(frozen=True)
class Prescription:
    fractions: int
    fraction_group: int
    beams: frozenset[int]
    doses: tuple[PrescribedDose, ...]


def read_prescription(path: Path) -> Prescription:
    """Raises Refused where the plan does not say what one fraction is."""
    plan = open_dataset(path, "The plan") or Dataset()
    with reading("The plan"):
        beams = items(plan, "BeamSequence")
        imaging = {
            integer(each, "BeamNumber") for each in beams if text(each, "TreatmentDeliveryType") in IMAGING_BEAMS
        }
        groups = [
            (group, given) for group in items(plan, "FractionGroupSequence") if (given := _given(group) - imaging)
        ]
        if len(groups) != 1:
            raise Refused(
                f"The plan has {len(groups)} fraction groups with monitor units, so the dose of one fraction is not "
                "known. Export a plan for each group."
            )
        ((group, given),) = groups
        if not 0 < (fractions := integer(group, "NumberOfFractionsPlanned", 0)) <= MOST_FRACTIONS:
            raise Refused("The plan does not state its number of fractions. Export it once it is prescribed.")
        return Prescription(fractions, integer(group, "FractionGroupNumber", 1), given, _doses(plan, group))


def _given(group: Dataset) -> frozenset[int]:
    beams = items(group, "ReferencedBeamSequence")
    return frozenset(integer(beam, "ReferencedBeamNumber") for beam in beams if any(numbers(beam, "BeamMeterset")))


def _doses(plan: Dataset, group: Dataset) -> tuple[PrescribedDose, ...]:
    """A dose reference's prescription may stand in the fraction group alone."""
    in_group = {
        text(each, "ReferencedDoseReferenceNumber"): numbers(each, "TargetPrescriptionDose")
        for each in items(group, "ReferencedDoseReferenceSequence")
    }
    doses = []
    for reference in items(plan, "DoseReferenceSequence"):
        gy = in_group.get(text(reference, "DoseReferenceNumber")) or numbers(reference, "TargetPrescriptionDose")
        if gy and gy[0] > 0 and text(reference, "DoseReferenceType") != "ORGAN_AT_RISK":
            roi = numbers(reference, "ReferencedROINumber")
            doses.append(PrescribedDose(gy[0], int(roi[0]) if roi else None))
    return tuple(doses)
