"""Senders that stall, overstep a limit or meet a full disk, and a listener that is told to stop."""

import errno
import select
import shutil
import socket
import struct
import subprocess
import threading
import time
import tracemalloc
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from pydicom import dcmread, uid
from pynetdicom.dsutils import encode

from clinic.inline import catch_up, listener, rows, stored
from clinic.linac import association_with, encoded, store
from clinic.peers import LOOPBACK, broken_connections, wait_for
from clinic.scans import SLICES, elekta_cbct, planning_ct, reg, varian_cbct
from clinic.site import dcmtk, environment
from sctnode.db.database import DatabaseUnavailable
from sctnode.db.tables import Instance, Series
from sctnode.demo.examples import save
from sctnode.dicom.attributes import item
from sctnode.network import connections, spooling
from sctnode.network.pynetdicom_patches import ABORT_PDU
from sctnode.store import filing, intake

pytestmark = broken_connections


RELEASE_PDU = bytes([5, 0, 0, 0, 0, 4, 0, 0, 0, 0])
DATA, COMMAND, LAST = 0, 1, 2


def fragment(control, content):
    """As a PDU of its own, in the first presentation context."""
    return struct.pack(">BxLLBB", 4, len(content) + 6, len(content) + 2, 1, control) + content


def command(**elements):
    return fragment(COMMAND | LAST, encode(item(**{"CommandField": 1, "CommandDataSetType": 1} | elements), True, True))


def store_command(image):
    return command(MessageID=1, AffectedSOPClassUID=image.SOPClassUID, AffectedSOPInstanceUID=image.SOPInstanceUID)


def request_for(image):
    return store_command(image) + fragment(DATA | LAST, encode(image, True, True))


def files_open_in(folder):
    links = (each.resolve() for each in Path("/proc/self/fd").iterdir())
    return [each for each in links if each.parent == folder and each.name.endswith("(deleted)")]


def write(association, content):
    association.dul.socket.socket.sendall(content)


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(100) in (b"", ABORT_PDU)
    return True


def test_a_sender_that_stalls_inside_an_object_holds_up_nobody_and_leaves_no_file(bench, caplog):
    first, second = varian_cbct()[:2]
    with listener(bench, {"timeout_s": 2}) as address, association_with(address) as stalled:
        write(stalled, store_command(first) + fragment(DATA, bytes(10**6)) * 5 + request_for(first)[:20])
        wait_for(lambda: files_open_in(bench.config.data_dir), "the start of the object")
        assert store(address, [second])[0].Status == 0
        wait_for(lambda: stalled.is_aborted, "the timeout")
    assert [each.uid for each in rows(bench, Instance)] == [second.SOPInstanceUID]
    assert (len(stored(bench)), files_open_in(bench.config.data_dir)) == (1, [])
    assert "'LINAC1' stalled" in caplog.text


def test_a_pdu_past_the_limit_is_refused_before_any_of_it_comes(bench, caplog):
    with listener(bench, {"timeout_s": 3600}) as address:
        with socket.create_connection((LOOPBACK, address.port), 60) as stranger:
            stranger.sendall(struct.pack(">BxL", 1, 0xFFFFFFF0))
            assert is_closed(stranger)
        with association_with(address) as association:
            write(association, struct.pack(">BxL", 4, 2**20 + 1))
            wait_for(lambda: association.is_aborted, "the abort")
    assert caplog.text.count("and the limit is 1,048,576") == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda request: request[:10] + b"\x03" + request[11:],  # a context that was never proposed
        lambda request: request[:11] + b"\x02" + request[12:],  # data without a command
        lambda request: command() + fragment(DATA | LAST, b"no id"),
        lambda request: command(CommandField=0x7777, MessageID=1),
        lambda request: fragment(COMMAND, bytes(9000)),
        lambda request: command(CommandField=0x0130, MessageID=1) + fragment(DATA, bytes(10**6)) * 5,  # an N-ACTION
    ],
)
def test_a_malformed_message_ends_only_its_own_association(bench, change):
    image = varian_cbct()[0]
    with listener(bench, {"timeout_s": 3600}) as address:
        with association_with(address) as association:
            with suppress(ConnectionError):
                write(association, change(request_for(image)))
            wait_for(lambda: association.is_aborted, "the abort")
        assert stored(bench) == set()
        assert store(address, [image])[0].Status == 0


def test_a_large_object_is_never_in_memory_and_one_past_the_limit_is_refused(bench, tmp_path):
    images = [
        varian_cbct(1, Rows=4096, Columns=size, PixelData=Random(1).randbytes(8192 * size))[0] for size in (4096, 2048)
    ]
    files = save(images, tmp_path / "linac")
    with listener(bench, {"max_object_mb": 20}) as address:
        command = [dcmtk("storescu"), "-d", "-nh", "-R", "-aet", "LINAC1", "-aec", "SCTNODE", LOOPBACK]
        tracemalloc.start()
        try:
            said = subprocess.run([*command, str(address.port), *files], env=environment(), capture_output=True)
            assert tracemalloc.get_traced_memory()[1] < 16e6
        finally:
            tracemalloc.stop()
    assert b"It is over the limit of 20 MB." in said.stderr + said.stdout
    assert [each.uid for each in rows(bench, Instance)] == [images[1].SOPInstanceUID]
    (path,) = stored(bench)
    assert dcmread(path) == dcmread(files[1])


def test_a_large_object_that_the_disk_cannot_hold_is_to_be_sent_again(bench, monkeypatch):
    monkeypatch.setattr(spooling, "TemporaryFile", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with listener(bench) as address:
        (answer,) = store(address, varian_cbct(1, Rows=2048, Columns=2048, PixelData=bytes(2**23)))
    assert (answer.Status, stored(bench)) == (0xA700, set())


def test_the_time_that_the_node_takes_to_store_is_not_the_senders_silence(bench, monkeypatch):
    file_object, delays_s = intake.file_object, [0, 1.2]
    monkeypatch.setattr(intake, "file_object", lambda *each: (time.sleep(delays_s.pop()), file_object(*each))[1])
    with listener(bench, {"timeout_s": 1}) as address:
        assert [answer.Status for answer in store(address, varian_cbct(2))] == [0, 0]


def test_a_sender_that_does_not_wait_for_answers_cannot_fill_the_memory(bench, caplog, monkeypatch):
    dropped = threading.Event()
    monkeypatch.setattr(intake.Intake, "store", lambda *_: dropped.wait(60))
    with listener(bench) as address, association_with(address) as association:
        write(association, b"".join(map(request_for, varian_cbct(12))))
        wait_for(lambda: association.is_aborted, "the abort")
        dropped.set()
    assert "does not wait for the answers" in caplog.text


def test_a_release_inside_an_object_does_not_show_that_the_series_is_whole(bench):
    first, second = elekta_cbct()[:2]
    with listener(bench) as address, association_with(address) as association:
        assert association.send_c_store(dcmread(BytesIO(encoded(first)))).Status == 0
        write(association, store_command(second) + fragment(DATA, bytes(100)) + RELEASE_PDU)
        wait_for(lambda: association.is_aborted, "the abort")
    assert [each.released_at for each in rows(bench, Series)] == [None]


def nested(depth):
    return [item(ContentSequence=nested(depth - 1))] if depth else []


@pytest.mark.filterwarnings("ignore:The (value|PN component) length")
@pytest.mark.parametrize(
    ("attributes", "comment"),
    [
        ({"Rows": 4097, "Columns": 1, "PixelData": bytes(8194)}, "over 4096 rows or columns"),
        ({"ContentSequence": nested(40)}, "nested over 32 deep"),
        ({"PatientName": "A" * 3000}, "far longer than DICOM allows"),
    ],
)
def test_an_image_past_a_limit_is_refused_with_that_limit(bench, attributes, comment):
    with listener(bench) as address:
        (answer,) = store(address, varian_cbct(1, **attributes))
    assert (answer.Status, stored(bench)) == (0xC000, set())
    assert comment in answer.ErrorComment


def test_a_series_and_a_list_of_its_images_stop_at_the_limit(bench, monkeypatch):
    for module in (filing, intake):
        monkeypatch.setattr(module, "MAX_IMAGES", 3)
    cbct = varian_cbct(4)
    with listener(bench) as address:
        answers = store(address, [*cbct, reg(cbct, planning_ct(2))])
    comments = [each.get("ErrorComment") for each in answers]
    assert comments == [None, None, None, "Its series has over 3 images.", "It lists a series of over 3 images."]
    assert len(stored(bench)) == 3


def test_only_admitted_senders_count_towards_the_limit_on_associations(bench, monkeypatch):
    monkeypatch.setattr(connections, "MAX_UNADMITTED", 3)
    with listener(bench, {"max_associations": 1, "timeout_s": 3600}) as address, ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((LOOPBACK, address.port), 60)) for _ in range(4)]
        assert select.select(idle, [], [], 60)[0], "one of them makes room"
        with association_with(address) as first, association_with(address) as second:
            assert first.is_established
            assert (second.is_rejected, second.acceptor.primitive.result) == (True, 2), "to be tried again"
        assert store(address, varian_cbct(1))[0].Status == 0


def test_a_source_that_leaves_its_associations_open_locks_out_only_itself(bench):
    sources = [{"ae_title": "LINAC1"}, {"ae_title": "LEAKY"}]
    with listener(bench, {"max_associations": 5, "timeout_s": 3600}, sources=sources) as address, ExitStack() as stack:
        opened = [
            sum(stack.enter_context(association_with(address, ae_title=title)).is_established for _ in range(tries))
            for title, tries in (("LEAKY", 6), ("LINAC1", 3))
        ]
        assert (opened, store(address, varian_cbct(1))[0].Status) == ([5, 3], 0)


def test_the_node_refuses_before_the_disk_is_full_and_goes_on_once_there_is_room(bench, monkeypatch):
    disk, cbct = SimpleNamespace(total=10**12, free=10**11), elekta_cbct()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    bench.push(*planning_ct())
    with listener(bench) as address:
        store(address, cbct[:-1])
        for disk.free in (19 * 10**8, 10**8):
            (answer,) = store(address, cbct[-1:])
            assert (answer.Status, len(stored(bench))) == (0xA700, SLICES - 1)
            assert "disk is nearly full" in answer.ErrorComment
        catch_up(bench, 10)
        assert bench.states == ["receiving"], "a refused slice shows that the series goes on"
        disk.free = 10**11
        store(address, cbct[-1:])
    catch_up(bench, 60)
    disk.free = 10**8
    assert (bench.claim(), bench.states) == (None, ["queued"])
    assert "disk is nearly full" in bench.job.reason
    disk.free = 10**9
    bench.convert()
    assert (bench.states, len(bench.job.inputs.cbct)) == (["sending"], SLICES)


def test_only_the_whole_series_lifts_the_doubt_of_a_broken_transfer(bench):
    cbct = elekta_cbct()
    bench.push(*planning_ct())
    with listener(bench) as address:
        with association_with(address) as association:
            for image in cbct:
                association.send_c_store(image)
            association.abort()
        catch_up(bench, 60)
        bench.convert()
        for images, states in ((cbct[:3], ["held"]), (cbct, ["cancelled", "queued"])):
            store(address, images)
            bench.wait(0)
            assert bench.states == states


def test_a_release_that_cannot_be_recorded_is_not_answered(bench, monkeypatch):
    def down(*_):
        raise DatabaseUnavailable("It is down.")

    monkeypatch.setattr(intake, "end_transfer", down)
    with listener(bench) as address, association_with(address) as association:
        assert association.send_c_store(varian_cbct()[0]).Status == 0
    assert not association.is_released


def test_a_listener_that_stops_finishes_the_transfer_under_way_and_takes_no_other(bench, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_S", 3600)
    monkeypatch.setattr(connections, "DRAIN_S", 3600)
    stack = ExitStack()
    address, stopping = stack.enter_context(listener(bench)), threading.Thread(target=stack.close)

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, address.port))

    with association_with(address, [uid.CTImageStorage]) as association:
        stopping.start()
        wait_for(refuses_connections, "the port to close")
        assert {association.send_c_store(image).Status for image in varian_cbct()} == {0}
    stopping.join()
    assert (association.is_released, len(stored(bench))) == (True, SLICES)
