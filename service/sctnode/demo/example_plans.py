"""A plan of open photon fields, and the records of its fractions. For the demo and for tests."""

from collections.abc import Sequence
from datetime import datetime

from pydicom import Dataset
from pydicom.uid import RTBeamsTreatmentRecordStorage, RTPlanStorage

from sctnode.demo.examples import beside
from sctnode.dicom.attributes import item


def openings(**positions_mm: Sequence[float]) -> list[Dataset]:
    return [item(RTBeamLimitingDeviceType=kind, LeafJawPositions=list(at)) for kind, at in positions_mm.items()]


def beam(
    x: Sequence[float] = (-25, 25),
    y: Sequence[float] = (-25, 25),
    gantry: float = 0,
    collimator: float = 0,
    couch: float = 0,
    isocentre: Sequence[float] = (0, 0, 0),
    energy: float = 6,
) -> Dataset:
    """An open field that stands still. In mm, degrees and MV."""
    first = item(CumulativeMetersetWeight=0, NominalBeamEnergy=energy, IsocenterPosition=list(isocentre))
    first.GantryAngle, first.BeamLimitingDeviceAngle, first.PatientSupportAngle = gantry, collimator, couch
    first.GantryRotationDirection, first.BeamLimitingDevicePositionSequence = "NONE", openings(ASYMX=x, ASYMY=y)
    return item(
        RadiationType="PHOTON",
        TreatmentDeliveryType="TREATMENT",
        SourceAxisDistance=1000,
        BeamLimitingDeviceSequence=[item(RTBeamLimitingDeviceType=kind) for kind in ("ASYMX", "ASYMY")],
        NumberOfControlPoints=2,
        ControlPointSequence=[first, item(CumulativeMetersetWeight=1)],
    )


def rtplan(
    beams: list[Dataset], image: Dataset | None = None, structures: Dataset | None = None, position: str = "HFS"
) -> Dataset:
    """100 MU for each beam, in one fraction."""
    plan = beside(image or Dataset(), RTPlanStorage, "RTPLAN")
    plan.RTPlanLabel, plan.RTPlanGeometry, plan.BeamSequence = "Example", "PATIENT", beams
    for number, each in enumerate(beams, 1):
        each.BeamNumber = number
    references = [item(ReferencedBeamNumber=each.BeamNumber, BeamMeterset=100) for each in beams]
    plan.FractionGroupSequence = [item(NumberOfFractionsPlanned=1, ReferencedBeamSequence=references)]
    plan.PatientSetupSequence = [item(PatientSetupNumber=1, PatientPosition=position)]
    if structures:
        plan.ReferencedStructureSetSequence = [reference(structures)]
    return plan


def reference(dataset: Dataset, **more: object) -> Dataset:
    return item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID, **more)


def course_plan(
    beams: list[Dataset],
    image: Dataset,
    structures: Dataset,
    fractions: int,
    label: str = "Example",
    prescribed_gy: float | None = None,
) -> Dataset:
    plan = rtplan(beams, image, structures)
    plan.RTPlanLabel, plan.FractionGroupSequence[0].NumberOfFractionsPlanned = label, fractions
    if prescribed_gy:
        target = item(DoseReferenceNumber=1, DoseReferenceType="TARGET", TargetPrescriptionDose=prescribed_gy)
        plan.DoseReferenceSequence = [target]
    return plan


def treatment_record(
    plan: Dataset,
    at: datetime,
    number: int,
    delivered_mu: float = 100,
    beam: int = 1,
    kind: str = "TREATMENT",
    specified_mu: float = 100,
) -> Dataset:
    record = beside(plan, RTBeamsTreatmentRecordStorage, "RTRECORD", framed=False)
    record.TreatmentDate, record.TreatmentTime = f"{at:%Y%m%d}", f"{at:%H%M%S}"
    given = item(ReferencedBeamNumber=beam, CurrentFractionNumber=number, TreatmentDeliveryType=kind)
    given.SpecifiedPrimaryMeterset, given.DeliveredPrimaryMeterset = specified_mu, delivered_mu
    record.ReferencedRTPlanSequence, record.TreatmentSessionBeamSequence = [reference(plan)], [given]
    return record
