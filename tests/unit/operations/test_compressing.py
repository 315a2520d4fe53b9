import subprocess

import numpy as np
import pytest
import zstandard

from clinic import inline, scans
from clinic.bench import TPS
from clinic.peers import broken_connections, scripted_peer
from sctnode.clock import utc_now
from sctnode.compression import content_of, is_compressed
from sctnode.demo.examples import save
from sctnode.dicom.files import open_dataset
from sctnode.dicom.pixels import stored_frames
from sctnode.errors import Refused
from sctnode.jobs import actions
from sctnode.operations.backups import back_up
from sctnode.operations.compressing import compress_finished_jobs
from sctnode.store.damage import require_intact_inputs
from sctnode.store.plain_copies import export_result
from sctnode.workers.sending import send_job

pytestmark = broken_connections


@pytest.fixture
def sending(bench):
    """The original bytes of the CBCT's slices and of the series, by path."""
    planning, cbct, data_dir = scans.planning_ct(), scans.varian_cbct(), bench.config.data_dir
    inline.store(bench, *planning, *cbct, scans.reg(cbct, planning))
    series = save(scans.planning_ct(), data_dir / "results/1-a")
    bench.convert(files=tuple(str(path.relative_to(data_dir)) for path in series))
    received = [data_dir / name for name in bench.job.inputs.cbct]
    return {path: path.read_bytes() for path in (*received, *series) if open_dataset(path).Modality == "CT"}


def compress(bench):
    compress_finished_jobs(bench.database, bench.config.data_dir)


def test_files_are_compressed_once_sent_and_stay_usable_for_a_reader_that_has_them_open(bench, sending):
    compress(bench)
    assert not any(map(is_compressed, sending))
    path = next(iter(sending))
    opened, expected = open_dataset(path), stored_frames(open_dataset(path), 1)
    bench.send()
    compress(bench)
    assert {path: zstandard.decompress(path.read_bytes()) for path in sending} == sending
    assert not any(is_compressed(bench.config.data_dir / name) for name in bench.job.inputs.planning)
    require_intact_inputs(bench.database, bench.config.data_dir, bench.job.id, bench.job.inputs)
    for dataset in (opened, open_dataset(path)):
        np.testing.assert_array_equal(stored_frames(dataset, 1), expected)


def test_a_compressed_series_is_sent_again_as_it_was_written(bench, sending):
    bench.send()
    compress(bench)
    with scripted_peer() as (peer, sent):
        bench.configure(destinations=[TPS | {"port": peer.port}])
        bench.now = utc_now()
        bench.act(actions.resend)
        assert send_job(bench.database, bench.config, bench.job.id)
    series = [bench.config.data_dir / name for name in bench.job.result.files]
    assert all(sending[path].endswith(dataset) for path, dataset in zip(series, sent, strict=True))
    assert set(series[0].parent.iterdir()) == set(series)


def test_an_export_has_the_original_bytes(bench, sending, tmp_path_factory):
    bench.send()
    compress(bench)
    out, data_dir = tmp_path_factory.mktemp("export"), bench.config.data_dir
    files, _ = export_result(bench.database, data_dir, bench.job.id, out, "maria", bench.now)
    assert [path.read_bytes() for path in files] == [sending[data_dir / name] for name in bench.job.result.files]


def test_damage_is_found_in_a_compressed_file_by_readers_and_by_each_backup(bench, sending, tmp_path_factory):
    bench.send()
    compress(bench)
    path, vault, data_dir = next(iter(sending)), tmp_path_factory.mktemp("vault"), bench.config.data_dir
    path.write_bytes(path.read_bytes()[:-5] + bytes(5))
    with pytest.raises(Refused, match="damaged"):
        require_intact_inputs(bench.database, data_dir, bench.job.id, bench.job.inputs)
    with pytest.raises(Refused, match="damaged"):
        open_dataset(path)
    for _ in range(2):
        bench.wait(1)
        made = back_up(bench.database, bench.config, vault, "maria", bench.now)
        assert made.faulty == [str(path.relative_to(data_dir))]
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=made.backup, check=True)
    last = list(sending)[-1]
    assert content_of(made.backup / last.relative_to(data_dir)) == sending[last]
