"""Series of a few pixels, for tests that need only their headers."""

from copy import deepcopy

import numpy as np
from pydicom import Dataset, uid

from sctnode.demo import examples
from sctnode.demo.examples import Patient
from sctnode.imaging.volume import Grid, Volume

SLICES = 12


def _volume(slices=SLICES):
    shape = (slices, 2, 2)
    return Volume(np.zeros(shape, np.float32), Grid.axial(shape, (3.0, 1.0, 1.0)))


def _with(slices, attributes):
    for image in slices:
        for keyword, value in attributes.items():
            setattr(image, keyword, value)
    return slices


def planning_ct(slices=SLICES, **attributes):
    return _with(examples.planning_ct_slices(_volume(slices), Patient()), attributes)


def varian_cbct(slices=SLICES, **attributes):
    return _with(examples.cbct_slices(_volume(slices), Patient(), "varian"), attributes)


def elekta_cbct(**attributes):
    return _with(examples.cbct_slices(_volume(), Patient(), "elekta"), attributes)


def reg(cbct, planning):
    return examples.online_match(cbct, planning, np.eye(4))


def plan_for(structures, cbct):
    """A plan on that structure set, which the CBCT names from now on."""
    plan = deepcopy(structures)
    del plan[0x30060000:0x30070000]  # all that makes it a structure set
    plan.SOPClassUID, plan.SOPInstanceUID, plan.Modality = uid.RTPlanStorage, uid.generate_uid(), "RTPLAN"
    plan.ReferencedStructureSetSequence = [_reference(structures)]
    _with(cbct, {"ReferencedInstanceSequence": [_reference(plan)]})
    return plan


def _reference(dataset):
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = dataset.SOPClassUID, dataset.SOPInstanceUID
    return item
