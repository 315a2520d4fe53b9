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
from sctnode.network.calling import SendError, associated

log = logging.getLogger(__name__)

SUCCESS, NO_SUCH_INSTANCE, INVALID_ARGUMENT, NO_SUCH_ACTION = 0x0000, 0x0112, 0x0115, 0x0123
REQUEST_COMMITMENT = 1
ALL_KEPT, SOME_FAILED = 1, 2
CALLBACK_PAUSES_S = (0.2, 2, 10, 60, 300)

Keeps = Callable[[str, str], bool]


def commit(event: evt.Event, config: Config, source: Source, keeps: Keeps) -> tuple[int, None]:
    """Handle EVT_N_ACTION."""
    if event.action_type != REQUEST_COMMITMENT:
        return NO_SUCH_ACTION, None
    request = event.action_information
    if not request.get("TransactionUID") or not request.get("ReferencedSOPSequence"):
        return INVALID_ARGUMENT, None
    report = _report(request, keeps)
    if source.commitment_port is None:
        _report_after_the_response(event, report)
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
        threading.Thread(target=_call_back, args=(peer, report, config), name="commitment", daemon=True).start()
    return SUCCESS, None


def _report(request: Dataset, keeps: Keeps) -> Dataset:
    report, kept, failed = Dataset(), [], []
    for asked in items(request, "ReferencedSOPSequence"):
        item = Dataset()
        uids = text(asked, "ReferencedSOPClassUID"), text(asked, "ReferencedSOPInstanceUID")
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = uids
        if keeps(*uids):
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
    return SOME_FAILED if "FailedSOPSequence" in report else ALL_KEPT


def _report_after_the_response(event: evt.Event, report: Dataset) -> None:
    """pynetdicom's own method would wait for an answer, and so keep a sender that releases at once waiting too."""
    dimse, syntax = event.assoc.dimse, event.context.transfer_syntax
    message, send = N_EVENT_REPORT(), dimse.send_msg
    message.MessageID, message.EventTypeID = event.message_id, _event_type(report)
    message.AffectedSOPClassUID = StorageCommitmentPushModel
    message.AffectedSOPInstanceUID = StorageCommitmentPushModelInstance
    message.EventInformation = BytesIO(encode(report, syntax.is_implicit_VR, syntax.is_little_endian) or b"")

    def send_both(response: N_EVENT_REPORT, context_id: int) -> None:
        del dimse.send_msg
        send(response, context_id)
        send(message, context_id)

    dimse.send_msg = send_both  # type: ignore[method-assign, assignment]


def _call_back(peer: Peer, report: Dataset, config: Config) -> None:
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
        except (SendError, RuntimeError) as error:  # pynetdicom's word for an association that has already ended
            problem = str(error)
    log.warning("%r did not get its Storage Commitment report: %s", peer.ae_title, problem)
