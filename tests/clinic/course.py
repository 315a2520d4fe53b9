"""A patient's objects through a course with replans. Days count from the first planning CT."""

from datetime import datetime, timedelta

import numpy as np
from pydicom import uid

from clinic import scans
from sctnode.demo import examples
from sctnode.demo.example_plans import beam, rtplan
from sctnode.dicom.attributes import item
from sctnode.dicom.rois import Roi

FIRST_DAY = datetime(2026, 1, 5)


def on(day, minute, *events):
    moment = FIRST_DAY + timedelta(days=day, hours=10, minutes=minute)
    return {
        f"{event}{part}": f"{moment:{form}}"
        for event in events
        for part, form in (("Date", "%Y%m%d"), ("Time", "%H%M%S"))
    }


def scanned(day, minute=0):
    return on(day, minute, "Acquisition", "Content", "Series")


def frame_of(series):
    return {"FrameOfReferenceUID": series[0].FrameOfReferenceUID}


def ct(day, **attributes):
    return scans.planning_ct(**scanned(day) | attributes)


def elekta(day, minute=0, **attributes):
    return scans.elekta_cbct(**scanned(day, minute) | attributes)


def varian(day, minute=0, **attributes):
    return scans.varian_cbct(**scanned(day, minute) | attributes)


def synthetic(cbct, real, grey_scale=None):
    """Our series of that CBCT, as it comes back with new UIDs and without ContributingEquipmentSequence."""
    derivation = (
        f"Synthetic CT from CBCT series {cbct[0].SeriesInstanceUID}; "
        f"grey scale of CT series {(grey_scale or real)[0].SeriesInstanceUID}; alignment: reg"
    )
    times = {keyword: cbct[0].get(keyword) for keyword in ("AcquisitionDate", "AcquisitionTime")}
    return scans.planning_ct(**frame_of(real), **times, SyntheticData="YES", DerivationDescription=derivation)


def contoured(series, day):
    structures = examples.structure_set(series, [Roi("PTV", "PTV", [])])
    structures.update(on(day, 60, "StructureSet"))
    return structures


def plan_on(structures, day, named_by=(), **attributes):
    """An approved plan, which the objects `named_by` name from now on."""
    plan = rtplan([beam()], structures, structures)
    plan.FrameOfReferenceUID = structures.ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID
    plan.update({"ApprovalStatus": "APPROVED", **on(day, 120, "RTPlan"), **attributes})
    for each in named_by:
        each.ReferencedInstanceSequence = [reference(plan)]
    return plan


def planned(series, day, named_by=(), **attributes):
    """A structure set and its plan."""
    structures = contoured(series, day)
    return [structures, plan_on(structures, day, named_by, **attributes)]


def dose_of(plan, summation="PLAN"):
    dose = examples.beside(plan, uid.RTDoseStorage, "RTDOSE")
    dose.DoseSummationType, dose.ReferencedRTPlanSequence = summation, [reference(plan)]
    return dose


def match(cbct, planning, left_mm=0, **attributes):
    reg = examples.online_match(cbct, planning, np.eye(4) + left_mm * np.eye(4, k=3))
    reg.update(attributes)
    return reg


def by_frames_only(reg):
    del reg.ReferencedSeriesSequence
    reg.pop("StudiesContainingOtherReferencedInstancesSequence", None)
    for each in reg.RegistrationSequence:
        del each.ReferencedImageSequence
    return reg


def deformable(reg):
    reg.SOPClassUID = uid.DeformableSpatialRegistrationStorage
    reg.DeformableRegistrationSequence = reg.pop("RegistrationSequence").value
    return reg


def reference(dataset):
    return item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID)


def uid_of(thing):
    """Of a series, or of a single object."""
    return thing[0].SeriesInstanceUID if isinstance(thing, list) else thing.SOPInstanceUID
