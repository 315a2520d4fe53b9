import gc
import warnings

import pytest
from pydicom import uid
from pynetdicom.dimse import DIMSEServiceProvider

from clinic.peers import ABORT, broken_connections, destination, free_port, scripted_peer, wait_for
from clinic.scans import SLICES, planning_ct
from sctnode.demo.examples import save
from sctnode.network.association import PeerError
from sctnode.network.sender import echo, send_files

pytestmark = broken_connections


@pytest.fixture
def files(tmp_path):
    return save(planning_ct(), tmp_path)


def send(files, to):
    return send_files(files, to, "SCTNODE", 10)


def test_a_refused_connection_leaves_no_socket_open():
    gc.collect()
    with warnings.catch_warnings(record=True, action="always") as seen:
        with pytest.raises(PeerError, match="no DICOM service answers"):
            echo(destination(free_port()), "SCTNODE", 10)
        gc.collect()
    assert [each.message for each in seen if each.category is ResourceWarning] == []


def test_the_peer_gets_the_bytes_that_are_on_disk_and_its_warnings_are_kept(files):
    with scripted_peer(0, 0xB007, 0x0111) as (tps, received):
        assert send(files, tps) == [0x0111, 0xB007]
    assert all(path.read_bytes().endswith(sent) for path, sent in zip(files, received, strict=True))


@pytest.mark.parametrize("max_pdu", [0, 64, 16383])
def test_a_slice_is_cut_to_the_pdu_size_that_the_peer_asks_for(tmp_path, max_pdu):
    files = save(planning_ct(1, Rows=128, Columns=128, PixelData=bytes(range(256)) * 128), tmp_path)
    with scripted_peer(max_pdu=max_pdu) as (tps, received):
        send(files, tps)
    assert len(received[0]) > 32768
    assert files[0].read_bytes().endswith(received[0])


@pytest.mark.parametrize(
    ("answer", "retry"), [(0xA700, True), (0x0213, True), (ABORT, True), (0xA900, False), (0xC123, False)]
)
def test_a_failure_names_the_image_and_says_whether_a_retry_can_help(files, answer, retry):
    with scripted_peer(0, answer) as (tps, received), pytest.raises(PeerError, match=f"object 2 of {SLICES}") as error:
        send(files, tps)
    assert (error.value.retry, len(received)) == (retry, 2)


def test_a_peer_that_is_down_is_tried_again(files):
    with pytest.raises(PeerError, match="no DICOM service answers") as error:
        send(files, destination(free_port()))
    assert error.value.retry


def test_a_wrong_ae_title_is_named_as_the_cause():
    with scripted_peer() as (tps, _):
        echo(tps, "SCTNODE", 10)
        with pytest.raises(PeerError, match="check that it is OTHER"):
            echo(destination(tps.port, ae_title="OTHER"), "SCTNODE", 10)


def test_a_peer_that_takes_no_ct_is_not_tried_again(files):
    with scripted_peer(sop_class=uid.MRImageStorage) as (tps, _), pytest.raises(PeerError, match="kind") as error:
        send(files, tps)
    assert not error.value.retry


def test_a_file_that_is_gone_is_not_tried_again(files):
    files[3].unlink()
    with scripted_peer() as (tps, _), pytest.raises(PeerError, match="cannot be read") as error:
        send(files, tps)
    assert not error.value.retry


def test_no_response_is_lost_when_pynetdicoms_thread_misses_its_cue_to_pause(monkeypatch):
    send_message = DIMSEServiceProvider.send_msg

    def send_and_poll_as_that_thread_would(dimse, *message):
        send_message(dimse, *message)
        if dimse.assoc.is_requestor:
            wait_for(lambda: dimse.peek_msg()[1] is not None, "the response")
            dimse.get_msg(block=False)

    monkeypatch.setattr(DIMSEServiceProvider, "send_msg", send_and_poll_as_that_thread_would)
    with scripted_peer() as (tps, _):
        echo(tps, "SCTNODE", 10)
