"""Files that change on disk after they were acknowledged or written."""

from pydicom import dcmread, uid

import scans
from clinic import inline
from clinic.fractions import tiny_bundle
from clinic.linac import store
from clinic.peers import broken_connections, scripted_peer
from clinic.scans import varian_cbct
from sctnode.db.tables import Instance
from sctnode.demo.examples import save, structure_set
from sctnode.jobs import actions
from sctnode.network.sender import send_files
from sctnode.workers.sending import send_job

pytestmark = broken_connections


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-3] ^= 0x04
    path.write_bytes(content)


def path_of(bench, dataset):
    (name,) = [each.path for each in inline.rows(bench, Instance) if each.uid == dataset.SOPInstanceUID]
    return bench.config.data_dir / name


def test_a_changed_pixel_is_named_before_and_after_the_conversion_and_never_sent(bench, varian_example, tmp_path):
    files, image = [*varian_example.planning, *varian_example.cbct, varian_example.reg], dcmread(varian_example.cbct[9])
    with (
        scripted_peer() as (tps, received),
        inline.listener(bench, model=tiny_bundle(tmp_path / "model"), destinations=[tps]) as address,
    ):
        send_files(files, address, "LINAC1", 60)
        flip_a_bit(damaged := path_of(bench, image))
        path_of(bench, dcmread(varian_example.reg)).unlink()
        inline.catch_up(bench)
        inline.convert(bench, worker := inline.converter(bench))
        assert (bench.states, list((bench.config.data_dir / "results").iterdir())) == (["failed"], [])
        assert f"CBCT's slice at z = {image.ImagePositionPatient[2]:.1f} mm" in bench.job.reason
        assert f"{damaged.name}) is damaged or gone, and so are 1 more" in bench.job.reason

        send_files(files, address, "LINAC1", 60)
        inline.catch_up(bench)
        inline.convert(bench, worker)
        assert (bench.states, dcmread(damaged), len(inline.stored(bench))) == (["sending"], image, len(files))

        flip_a_bit(bench.config.data_dir / (name := bench.job.result.files[-1]))
        send_job(bench.database, bench.config, 1)
        assert (bench.states, received) == (["failed"], [])
        assert f"{name} is damaged on disk" in bench.job.reason
        bench.act(actions.recompute)
        inline.convert(bench, worker)
        send_job(bench.database, bench.config, 2)
    assert (bench.states, len(received)) == (["cancelled", "delivered"], len(varian_example.planning))


def test_a_damaged_copy_gives_way_only_to_an_object_in_the_same_place(bench):
    cbct = varian_cbct(2)
    image, structures = cbct[0], structure_set(cbct)
    with inline.listener(bench) as address:
        store(address, [image, structures])
        for each in (image, structures):
            path_of(bench, each).write_bytes(b"")
        position, image.ImagePositionPatient = image.ImagePositionPatient, [0, 0, 99]
        assert store(address, [image])[0].Status == 0xC000
        image.ImagePositionPatient = position
        assert store(address, [image], uid.ExplicitVRLittleEndian)[0].Status == 0
        assert store(address, [structures])[0].Status == 0
    assert [dcmread(path_of(bench, each)).SOPInstanceUID for each in (image, structures)] == [
        image.SOPInstanceUID,
        structures.SOPInstanceUID,
    ]
    assert len(inline.stored(bench)) == 2


def test_a_jpeg_that_came_damaged_is_replaced_by_an_uncompressed_export(bench, tmp_path):
    images, jpegs = scans.slices_of(scans.noise_volume((2, 48, 56))), []
    for path in save(images, tmp_path / "linac"):
        assert scans.run_tool("dcmcjpeg", "+e1", path, path.with_suffix(".jpg")).returncode == 0
        jpegs.append(dcmread(path.with_suffix(".jpg")))
    jpegs[1].PixelData = jpegs[1].PixelData.replace(b"\xff\xc4", b"\xff\x00", 1)
    with inline.listener(bench) as address:
        assert [answer.Status for answer in store(address, jpegs, uid.JPEGLosslessSV1)] == [0, 0]
        assert [answer.Status for answer in store(address, images)] == [0, 0]
        images[0].PixelData = images[1].PixelData
        assert store(address, images[:1])[0].Status == 0xC000
    kept = [dcmread(path_of(bench, each)).file_meta.TransferSyntaxUID for each in images]
    assert kept == [uid.JPEGLosslessSV1, uid.ImplicitVRLittleEndian]
