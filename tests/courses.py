"""The doses of plans of several fractions."""

from rt import rtdose
from sctnode.demo.example_plans import reference
from sctnode.dicom.attributes import item


def plan_rtdose(dose, plan, beam=None, **attributes):
    named = reference(plan)
    if beam:
        group = item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=[item(ReferencedBeamNumber=beam)])
        named.ReferencedFractionGroupSequence, attributes = [group], {"DoseSummationType": "BEAM", **attributes}
    return rtdose(dose, plan, ReferencedRTPlanSequence=[named], **attributes)
