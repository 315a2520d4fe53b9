from contextlib import closing

import numpy as np
import pytest

from clinic import inline, scans
from sctnode.clock import utc_now
from sctnode.dicom import reader as reader_module
from sctnode.dicom.exports import open_export
from sctnode.dicom.reading import read_cbct
from sctnode.dicom.slices import encode
from sctnode.errors import Refused
from sctnode.store.intake import Intake
from sctnode.workers.reading_ahead import ReadAhead


@pytest.fixture
def arriving(bench):
    """A worker that has looked while a CBCT came in, and the paths of that CBCT and of its planning CT."""
    inline.store(bench, *scans.planning_ct())
    planning, ahead = inline.stored(bench), ReadAhead(bench.database, bench.config.data_dir)
    with closing(Intake(bench.database, bench.config, lambda: None, bench.config.sources[0])) as intake:
        for image in scans.varian_cbct():
            intake.store([encode(image)])
            ahead.look(utc_now())
    return ahead, sorted(inline.stored(bench) - planning), sorted(planning)


def test_a_conversion_finds_both_scans_read(arriving, monkeypatch):
    ahead, cbct, planning = arriving
    for name in ("open_instance", "read_planning_ct"):
        monkeypatch.setattr(reader_module, name, lambda *_: pytest.fail("it was read again"))
    with ahead.reader() as reader:
        export = open_export(cbct, planning, opener=reader.instance)
        assert len(reader.planning_ct(export.planning).hu) == len(planning)
    assert all(each.frames is not None for each in export.cbct.slices)
    np.testing.assert_array_equal(read_cbct(export.cbct).hu, read_cbct(open_export(cbct, planning).cbct).hu)


def test_a_file_that_has_changed_since_is_read_again(arriving):
    ahead, _, planning = arriving
    planning[0].write_bytes(b"torn")
    with ahead.reader() as reader, pytest.raises(Refused, match="not DICOM"):
        reader.instance(planning[0])
