"""A sender in the test's hands."""

from contextlib import contextmanager
from io import BytesIO

from pydicom import FileMetaDataset, dcmread, dcmwrite, uid
from pynetdicom import AE

from clinic.peers import LOOPBACK
from sctnode.network.pynetdicom_patches import reserve_responses


@contextmanager
def association_with(address, sop_classes=(uid.CTImageStorage,), syntax=uid.ImplicitVRLittleEndian, ae_title="LINAC1"):
    linac = AE(ae_title)
    for sop_class in sop_classes:
        linac.add_requested_context(sop_class, syntax)
    association = linac.associate(LOOPBACK, address.port, ae_title="SCTNODE")
    reserve_responses(association)
    try:
        yield association
    finally:
        association.release()


def store(address, datasets, syntax=uid.ImplicitVRLittleEndian):
    """The node's answers to a sender that releases in good order whatever they are."""
    with association_with(address, {each.SOPClassUID for each in datasets}, syntax) as association:
        return [association.send_c_store(dcmread(BytesIO(encoded(dataset, syntax)))) for dataset in datasets]


def encoded(dataset, syntax=uid.ImplicitVRLittleEndian):
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dcmwrite(buffer := BytesIO(), dataset, enforce_file_format=True)
    return buffer.getvalue()
