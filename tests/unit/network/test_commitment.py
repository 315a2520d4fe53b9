"""Storage Commitment on the sender's own association."""

from queue import Queue

import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance
from sqlalchemy import select

from clinic.inline import listener
from clinic.linac import association_with
from clinic.peers import LOOPBACK, broken_connections
from clinic.scans import varian_cbct
from sctnode.db.tables import Instance
from sctnode.demo.examples import save
from sctnode.network.sender import send_files

pytestmark = broken_connections

ASKING = [{"ae_title": "LINAC1", "commitment": True}]


def request_for(images):
    request = Dataset()
    request.TransactionUID, request.ReferencedSOPSequence = uid.generate_uid(), [Dataset() for _ in images]
    for item, image in zip(request.ReferencedSOPSequence, images, strict=True):
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = image.SOPClassUID, image.SOPInstanceUID
    return request


def ask(address, request, *, wait=True):
    reports, linac = Queue(), AE("LINAC1")
    linac.add_requested_context(StorageCommitmentPushModel)
    unanswered = []
    handlers = [
        (
            evt.EVT_N_EVENT_REPORT,
            lambda event: unanswered.append((event.event_type, event.event_information)) or (0, None),
        ),
        (evt.EVT_PDU_SENT, lambda _: unanswered and reports.put(unanswered.pop())),
    ]
    association = linac.associate(LOOPBACK, address.port, ae_title="SCTNODE", evt_handlers=handlers)
    status, _ = association.send_n_action(request, 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance)
    report = reports.get(timeout=60) if wait else None
    association.release()
    return status.Status, report


def listed(items):
    return [item.ReferencedSOPInstanceUID for item in items]


def test_only_what_is_whole_on_disk_is_committed(bench, tmp_path):
    good, damaged, never_sent = images = varian_cbct()[:3]
    with listener(bench, sources=ASKING) as address:
        send_files(save(images[:2], tmp_path / "linac"), address, "LINAC1", 60)
        status, (event_type, report) = ask(address, request := request_for(images[:2]))
        assert (status, event_type, report.TransactionUID) == (0, 1, request.TransactionUID)
        with bench.database.reading() as session:
            path = session.scalar(select(Instance.path).filter_by(uid=damaged.SOPInstanceUID))
        (bench.config.data_dir / path).write_bytes(b"torn")
        _, (event_type, report) = ask(address, request_for(images))
    assert (event_type, listed(report.ReferencedSOPSequence)) == (2, [good.SOPInstanceUID])
    assert listed(report.FailedSOPSequence) == [damaged.SOPInstanceUID, never_sent.SOPInstanceUID]


# The stand-in linac's pynetdicom raises in a thread if it answers the report after it has asked for the release.
@pytest.mark.filterwarnings("ignore:(?s).*Invalid event 'Evt9':pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(("images", "status"), [(1, 0), (0, 0x0115)])
def test_a_sender_may_leave_at_once_and_an_empty_request_is_refused(bench, images, status):
    with listener(bench, sources=ASKING) as address:
        assert ask(address, request_for(varian_cbct()[:images]), wait=False) == (status, None)


def test_a_source_that_is_not_set_to_get_it_can_store_but_gets_no_commitment(bench, caplog):
    (image,) = varian_cbct(1)
    with listener(bench) as address:
        with association_with(address, [StorageCommitmentPushModel]) as alone:
            assert not alone.is_established
        with association_with(address, [uid.CTImageStorage, StorageCommitmentPushModel]) as association:
            assert [each.abstract_syntax for each in association.accepted_contexts] == [uid.CTImageStorage]
            assert association.send_c_store(image).Status == 0
    assert "only a source with commitment = true" in caplog.text
