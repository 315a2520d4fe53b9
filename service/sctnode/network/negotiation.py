"""Which of a sender's presentation contexts the listener accepts."""

import logging
from collections.abc import Sequence

from pydicom import uid
from pynetdicom import build_context, evt
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StorageCommitmentPushModel,
    Verification,
    uid_to_service_class,
)

from sctnode.config import Source
from sctnode.dicom.pixels import LOSSLESS_SYNTAXES
from sctnode.dicom.summarising import CT_CLASSES

log = logging.getLogger(__name__)

# Explicit VR comes first, since it keeps the types of private elements. Deflate is left out,
# since the listener would have to inflate an object of any size to read its header.
CT_SYNTAXES = [syntax for syntax in LOSSLESS_SYNTAXES if not syntax.is_deflated]
# A console's screenshot or patient photo may be lossy, and must not fail its export.
OTHER_SYNTAXES = CT_SYNTAXES + [
    syntax for syntax in uid.AllTransferSyntaxes if syntax not in LOSSLESS_SYNTAXES and "Deflate" not in syntax.name
]
SERVICE_SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]


def contexts_for(proposed: Sequence[PresentationContext], source: Source) -> list[PresentationContext]:
    sop_classes = {context.abstract_syntax for context in proposed if context.abstract_syntax}
    ct_syntaxes = {syntax for each in proposed if each.abstract_syntax in CT_CLASSES for syntax in each.transfer_syntax}
    if ct_syntaxes and ct_syntaxes.isdisjoint(CT_SYNTAXES):
        log.warning("%r offers CT only lossy or deflated, which is refused. Set it to uncompressed", source.ae_title)
    if StorageCommitmentPushModel in sop_classes and not source.gets_commitment:
        log.warning("%r asks for Storage Commitment, which only a source with commitment = true gets", source.ae_title)
        sop_classes.remove(StorageCommitmentPushModel)
    return [build_context(each, syntaxes) for each in sop_classes if (syntaxes := _syntaxes(each))]


def storage_classes(event: evt.Event) -> dict[uid.UID, SOPClassCommonExtendedNegotiation]:
    """Handle EVT_SOP_COMMON: tell pynetdicom which classes are for storage, since it aborts on one that it lacks."""
    items = {}
    for context in event.assoc.acceptor.supported_contexts:
        if (sop_class := context.abstract_syntax) and is_storage(sop_class):
            items[sop_class] = item = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid, item.service_class_uid = sop_class, StorageServiceClass.uid
    return items


def is_storage(sop_class: uid.UID | None) -> bool:
    """A class that pynetdicom does not know is taken for a vendor's own, or a retired one."""
    service = uid_to_service_class(sop_class or "")
    return (
        bool(sop_class and sop_class.is_valid) if service is ServiceClass else issubclass(service, StorageServiceClass)
    )


def _syntaxes(sop_class: uid.UID) -> list[str]:
    if sop_class in (Verification, StorageCommitmentPushModel):
        return list(SERVICE_SYNTAXES)
    if not is_storage(sop_class):
        return []
    return list(CT_SYNTAXES if sop_class in CT_CLASSES else OTHER_SYNTAXES)
