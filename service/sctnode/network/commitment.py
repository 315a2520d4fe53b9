"""Storage Commitment, push model: a sender asks whether the node has its objects, and gets a report."""

import logging
import threading
import time
from collections.abc import Callable
from io import BytesIO

from pydicom import Dataset
from pynetdicom import build_role, evt
from pynetdicom.dimse_primitives import N_EVENT_REPORT
from pynetdicom.dsutils import encode
from pynetdicom.sop_class import (  # type: ignore[attr-defined]
    StorageCommitmentPushModel,
    StorageCommitmentPushModelInstance,
)

from sctnode.config import Config, Peer, Source
from sctnode.dicom.attributes import items, text
from sctnode.network.association import PeerError, associated
from sctnode.network.pynetdicom_patches import send_after_next_response
from sctnode.network.transport import SUCCESS

log = logging.getLogger(__name__)

NO_SUCH_INSTANCE, INVALID_ARGUMENT, NO_SUCH_ACTION = 0x0112, 0x0115, 0x0123
REQUEST_COMMITMENT = 1  # the action type (PS3.4 J.3.2)
ALL_COMMITTED, SOME_FAILED = 1, 2  # the event types (PS3.4 J.3.3)
# Before each attempt. The first lets the sender read the response; the rest outlast a restart of the sender.
CALLBACK_PAUSES_S = (0.2, 2, 10, 60, 300)

IsStored = Callable[[str, str], bool]


def commit(event: evt.Event, config: Config, source: Source, is_stored: IsStored) -> tuple[int, None]:
    """Handle EVT_N_ACTION."""
    if event.action_type != REQUEST_COMMITMENT:
        return NO_SUCH_ACTION, None
    request = event.action_information
    if not request.get("TransactionUID") or not request.get("ReferencedSOPSequence"):
        return INVALID_ARGUMENT, None
    report = _report(request, is_stored)
    if source.commitment_port is None:
        _report_on_same_association(event, report)
    else:
        host = source.host or event.assoc.requestor.address
        peer = Peer(
            name=source.ae_title,
            ae_title=source.ae_title,
            host=host,
            port=source.commitment_port,
            tls=config.dicom.tls if source.tls else None,
            certificate_name=source.certificate_name,
        )
        arguments = peer, report, config
        threading.Thread(target=_report_on_new_association, args=arguments, name="commitment", daemon=True).start()
    return SUCCESS, None


def _report(request: Dataset, is_stored: IsStored) -> Dataset:
    report, kept, failed = Dataset(), [], []
    for asked in items(request, "ReferencedSOPSequence"):
        item = Dataset()
        uids = text(asked, "ReferencedSOPClassUID"), text(asked, "ReferencedSOPInstanceUID")
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = uids
        if is_stored(*uids):
            kept.append(item)
        else:
            item.FailureReason = NO_SUCH_INSTANCE
            failed.append(item)
    report.TransactionUID = request.TransactionUID
    if kept:
        report.ReferencedSOPSequence = kept
    if failed:
        report.FailedSOPSequence = failed
    return report


def _event_type(report: Dataset) -> int:
    return SOME_FAILED if "FailedSOPSequence" in report else ALL_COMMITTED


def _report_on_same_association(event: evt.Event, report: Dataset) -> None:
    syntax, message = event.context.transfer_syntax, N_EVENT_REPORT()
    message.MessageID, message.EventTypeID = event.message_id, _event_type(report)
    message.AffectedSOPClassUID = StorageCommitmentPushModel
    message.AffectedSOPInstanceUID = StorageCommitmentPushModelInstance
    message.EventInformation = BytesIO(encode(report, syntax.is_implicit_VR, syntax.is_little_endian) or b"")
    send_after_next_response(event.assoc, message)


def _report_on_new_association(peer: Peer, report: Dataset, config: Config) -> None:
    sop_class, problem = StorageCommitmentPushModel, "it did not accept the report"
    for pause_s in CALLBACK_PAUSES_S:
        time.sleep(pause_s)
        try:
            as_provider = [build_role(sop_class, scp_role=True)]
            with associated(peer, config.dicom.ae_title, config.dicom.timeout_s, [sop_class], as_provider) as call:
                instance = StorageCommitmentPushModelInstance
                if (
                    call.send_n_event_report(report, _event_type(report), sop_class, instance)[0].get("Status")
                    == SUCCESS
                ):
                    return
        except (PeerError, RuntimeError) as error:  # pynetdicom's word for an association that has already ended
            problem = str(error)
    log.warning("%r did not get its Storage Commitment report: %s", peer.ae_title, problem)
