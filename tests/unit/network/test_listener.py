"""The listener with the real intake behind it."""

import errno
import hashlib
import os
import socket
from io import BytesIO
from threading import Event

import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE

from clinic.inline import listener, rows, stored
from clinic.linac import encoded, store
from clinic.peers import LOOPBACK, broken_connections, destination, wait_for
from clinic.scans import SLICES, elekta_cbct, planning_ct, reg, varian_cbct
from sctnode.clock import utc_now
from sctnode.db.tables import Instance, Series
from sctnode.demo.examples import save, structure_set
from sctnode.dicom.exports import open_export
from sctnode.dicom.reading import read_cbct
from sctnode.errors import SctnodeError
from sctnode.network.association import PeerError
from sctnode.network.listener import listening
from sctnode.network.sender import echo, send_files
from sctnode.store.intake import Intake

pytestmark = broken_connections


def node(bench, source=None, **dicom):
    return listener(bench, dicom, sources=[{"ae_title": "LINAC1", **(source or {})}])


@pytest.fixture
def files(tmp_path):
    return save(varian_cbct(), tmp_path / "linac")


def test_what_is_acknowledged_has_been_synced_and_recorded_once(bench, files, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), synced.add(os.fstat(descriptor).st_ino)))
    with node(bench, {"host": "localhost"}) as address:
        echo(address, "LINAC1", 10)
        send_files(files * 2, address, "LINAC1", 10)
        wait_for(lambda: rows(bench, Series)[0].released_at, "the release")
    assert len(stored(bench)) == len(rows(bench, Instance)) == SLICES
    for instance, original in zip(rows(bench, Instance), files, strict=True):
        path = bench.config.data_dir / instance.path
        assert dcmread(path) == dcmread(original)
        assert hashlib.sha256(path.read_bytes()).hexdigest() == instance.sha256
        assert {path.stat().st_ino, path.parent.stat().st_ino} <= synced


def test_a_full_disk_is_never_acknowledged_and_the_next_attempt_works(bench, files, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with node(bench) as address:
        with monkeypatch.context() as patch, pytest.raises(PeerError, match="0xA700"):
            patch.setattr(os, "fsync", full)
            send_files(files, address, "LINAC1", 10)
        assert (stored(bench), bench.jobs) == (set(), [])
        send_files(files, address, "LINAC1", 10)
    assert len(stored(bench)) == SLICES


@pytest.mark.parametrize(
    ("calling", "called", "source"),
    [("STRANGER", "SCTNODE", {}), ("LINAC1", "OTHER", {}), ("LINAC1", "SCTNODE", {"host": "127.0.0.2"})],
)
def test_only_a_configured_source_that_calls_this_node_is_let_in(bench, files, calling, called, source):
    with node(bench, source) as address, pytest.raises(PeerError, match="rejected"):
        send_files(files, destination(address.port, ae_title=called), calling, 10)
    assert stored(bench) == set()


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_uid_never_becomes_a_path(bench, tmp_path):
    with node(bench) as address:
        store(address, varian_cbct(1, SeriesInstanceUID="../../outside", SOPInstanceUID="../outside"))
    assert len(stored(bench)) == 1
    assert not list(tmp_path.rglob("outside*"))


@pytest.mark.parametrize("attributes", [{"SeriesInstanceUID": ""}, {"PatientID": "A\0B"}])
def test_an_image_that_cannot_be_filed_is_refused(bench, tmp_path, attributes):
    files = save(varian_cbct(**attributes)[:1], tmp_path / "linac")
    with node(bench) as address, pytest.raises(PeerError, match="0xC000"):
        send_files(files, address, "LINAC1", 10)
    assert stored(bench) == set()


@pytest.mark.parametrize(
    "sop_class", [uid.RawDataStorage, uid.RTDoseStorage, uid.RTImageStorage, "1.2.246.352.70.1.70", "2.25.7"]
)
def test_an_object_that_the_node_has_no_use_for_is_kept_and_starts_nothing(bench, tmp_path, sop_class):
    files = save(varian_cbct(SOPClassUID=sop_class, Modality="REG")[:1], tmp_path / "linac")
    with node(bench) as address:
        send_files(files, address, "LINAC1", 10)
    assert (len(stored(bench)), bench.jobs) == (1, [])


@pytest.mark.parametrize(
    "change", [{"PixelData": b"\x01\x00" * 4}, {"RescaleIntercept": -5}, {"ImagePositionPatient": [0, 0, 99]}]
)
def test_another_image_under_a_known_uid_is_not_acknowledged(bench, change):
    image = varian_cbct()[0]
    with node(bench) as address:
        store(address, [image])
        image.update(change)
        (answer,) = store(address, [image])
    assert (answer.Status, len(stored(bench))) == (0xC000, 1)
    assert "other content" in answer.ErrorComment


def test_a_reg_with_another_matrix_under_a_known_uid_is_not_acknowledged(bench):
    match = reg(varian_cbct(), planning_ct())
    step = match.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence[0]
    with node(bench) as address:
        store(address, [match])
        step.FrameOfReferenceTransformationMatrix[3] = 5
        assert store(address, [match])[0].Status == 0xC000


def test_a_copy_that_an_archive_has_relabelled_and_recoded_is_acknowledged(bench):
    cbct = varian_cbct()
    objects = cbct[0], reg(cbct, planning_ct())
    with node(bench) as address:
        store(address, objects)
        for each in objects:
            each.SeriesDescription = "From the archive"
        assert [answer.Status for answer in store(address, objects, uid.ExplicitVRLittleEndian)] == [0, 0]
    assert len(stored(bench)) == 2


def test_a_slice_that_is_cut_short_is_refused_so_that_a_good_copy_can_take_its_place(bench):
    image = varian_cbct()[0]
    whole, image.PixelData = image.PixelData, image.PixelData[:-2]
    with node(bench) as address:
        (answer,) = store(address, [image])
        assert (answer.Status, stored(bench)) == (0xC000, set())
        assert "damaged" in answer.ErrorComment
        image.PixelData = whole
        assert store(address, [image])[0].Status == 0


def test_a_series_whose_sender_gave_up_after_a_failure_and_released_is_held(bench, monkeypatch):
    cbct, released, release = elekta_cbct(), Event(), Intake.release
    monkeypatch.setattr(Intake, "release", lambda intake: (release(intake), released.set()))
    cbct[-1].PatientID = "A\0B"
    bench.push(*planning_ct())
    with node(bench) as address:
        assert store(address, cbct)[-1].Status == 0xC000
        wait_for(released.is_set, "the release")
    bench.now = utc_now()
    bench.wait(60)
    bench.convert()
    assert bench.states == ["held"]
    assert "transfer of the CBCT broke off" in bench.job.reason


def test_a_sender_that_offers_only_lossless_compression_is_served(bench, tmp_path):
    cbct = varian_cbct()
    for image in cbct:
        image.compress(uid.RLELossless, generate_instance_uid=False)
    with node(bench) as address:
        assert {answer.Status for answer in store(address, cbct, uid.RLELossless)} == {0}
    export = open_export(list(stored(bench)), save(planning_ct(), tmp_path / "planning"))
    assert read_cbct(export.cbct).hu.tolist() == [[[0, 0], [0, 0]]] * SLICES


def test_a_sender_that_stalls_inside_a_pdu_is_dropped(bench):
    with node(bench, timeout_s=0.2) as address, socket.create_connection((LOOPBACK, address.port), 30) as stalled:
        stalled.sendall(b"\x01\x00\x00\x00\x01\x00half")
        assert stalled.recv(100) == b""


def test_a_port_in_use_is_explained(bench):
    with node(bench), pytest.raises(SctnodeError, match="Cannot listen"), listening(bench.config, None):
        pass


def test_a_lossy_screenshot_is_kept_but_a_lossy_ct_is_not_negotiated(bench, caplog):
    picture = varian_cbct(SOPClassUID=uid.SecondaryCaptureImageStorage, PixelData=encapsulate([b"jpeg"]))[0]
    linac = AE("LINAC1")
    linac.add_requested_context(uid.CTImageStorage, uid.JPEGBaseline8Bit)
    with node(bench) as address:
        assert store(address, [picture], uid.JPEGBaseline8Bit)[0].Status == 0
        assert not linac.associate(LOOPBACK, address.port, ae_title="SCTNODE").is_established
    assert "offers CT only lossy" in caplog.text


def test_a_structure_set_that_is_edited_under_its_uid_replaces_the_earlier_copy_for_good(bench):
    planning, cbct = planning_ct(), varian_cbct()
    first = structure_set(planning)
    edited = dcmread(BytesIO(encoded(first, uid.ImplicitVRLittleEndian)))
    edited.StructureSetLabel = "EDITED"
    with node(bench) as address:
        bench.push(*planning, *cbct, reg(cbct, planning))
        assert [answer.Status for answer in store(address, [first, edited, first, edited])] == [0] * 4
    bench.now = utc_now()
    bench.wait(0)
    (used,) = bench.job.inputs.plan
    assert (dcmread(bench.config.data_dir / used).StructureSetLabel, len(stored(bench))) == ("EDITED", 2)
