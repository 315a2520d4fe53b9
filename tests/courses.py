"""Plans of several fractions, their doses and their treatment records."""

from pydicom.uid import RTBeamsTreatmentRecordStorage

from rt import rtdose
from sctnode.demo.example_plans import rtplan
from sctnode.demo.examples import beside
from sctnode.dicom.attributes import item


def reference(dataset, **more):
    return item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID, **more)


def course_plan(beams, image, structures, fractions, label="Example", prescribed_gy=None):
    plan = rtplan(beams, image, structures)
    plan.RTPlanLabel, plan.FractionGroupSequence[0].NumberOfFractionsPlanned = label, fractions
    if prescribed_gy:
        target = item(DoseReferenceNumber=1, DoseReferenceType="TARGET", TargetPrescriptionDose=prescribed_gy)
        plan.DoseReferenceSequence = [target]
    return plan


def plan_rtdose(dose, plan, beam=None, **attributes):
    named = reference(plan)
    if beam:
        group = item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=[item(ReferencedBeamNumber=beam)])
        named.ReferencedFractionGroupSequence, attributes = [group], {"DoseSummationType": "BEAM", **attributes}
    return rtdose(dose, plan, ReferencedRTPlanSequence=[named], **attributes)


def treatment_record(plan, at, number, delivered_mu=100, beam=1, kind="TREATMENT", specified_mu=100):
    record = beside(plan, RTBeamsTreatmentRecordStorage, "RTRECORD", framed=False)
    record.TreatmentDate, record.TreatmentTime = f"{at:%Y%m%d}", f"{at:%H%M%S}"
    given = item(ReferencedBeamNumber=beam, CurrentFractionNumber=number, TreatmentDeliveryType=kind)
    given.SpecifiedPrimaryMeterset, given.DeliveredPrimaryMeterset = specified_mu, delivered_mu
    record.ReferencedRTPlanSequence, record.TreatmentSessionBeamSequence = [reference(plan)], [given]
    return record
