"""Files past a limit, and files that crash a decoder, under a cap on memory and CPU time."""

import os
import resource
import struct
import subprocess
import sys
import zlib
from contextlib import closing

import pytest
from pydicom import FileMetaDataset, dcmread, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_file_meta_info

import scans
from sctnode.dicom import nesting
from sctnode.dicom.decoding import Decoder, DecodingError
from sctnode.dicom.files import open_dataset
from sctnode.dicom.reading import read_planning_ct
from sctnode.errors import Refused

UNDEFINED = 0xFFFFFFFF
READ_EACH = """
import sys
from pathlib import Path
from sctnode.dicom.files import open_dataset
from sctnode.dicom.summarising import header_of
from sctnode.errors import Refused
for name in sys.argv[1:]:
    try:
        print(header_of(open_dataset(Path(name), "It")).kind)
    except Refused as error:
        print(error)
"""


def element(tag, value, length=None):
    return struct.pack("<HHL", tag >> 16, tag & 0xFFFF, len(value) if length is None else length) + value


def sequence(items, undefined):
    """A RegistrationSequence in implicit VR."""
    if undefined:
        return element(0x00700308, items + element(nesting.SEQUENCE_END, b""), UNDEFINED)
    return element(0x00700308, items)


def nested(depth, undefined):
    inside = b""
    for _ in range(depth):
        inside = sequence(element(nesting.ITEM, inside), undefined)
    return inside


def reg_file(path, body, syntax=uid.ImplicitVRLittleEndian):
    meta, head = FileMetaDataset(), DicomBytesIO()
    meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = uid.SpatialRegistrationStorage, "2.25.1"
    meta.TransferSyntaxUID = syntax
    write_file_meta_info(head, meta)
    path.write_bytes(bytes(128) + b"DICM" + head.getvalue() + body)
    return path


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (500 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30,) * 2)


def test_past_a_limit_the_refusal_is_quick_and_names_it(tmp_path):
    empty_item = element(nesting.ITEM, b"")
    cases = [
        (nested(32, undefined=False), "reg"),
        (nested(32, undefined=True), "reg"),
        (nested(33, undefined=False), "nested over 32 deep"),
        (nested(5000, undefined=True), "nested over 32 deep"),
        (sequence(empty_item * 3_000_000, undefined=True), "over 250,000 sequence items"),
        (sequence(bytes(24_000_000), undefined=False), "over 250,000 sequence items"),
        (element(0x00080005, b"") * 2_000_000, "over 1,000,000 elements"),
        (element(0x00080018, b"1\\" * 20_000_000), "damaged"),
        (element(0x00080005, b"ISO_IR 100", length=0xFFFFFFF0), "damaged"),
    ]
    files = [reg_file(tmp_path / str(number), body) for number, (body, _) in enumerate(cases)]
    ended = subprocess.run(
        [sys.executable, "-c", READ_EACH, *files],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    for said, (_, expected) in zip(ended.stdout.splitlines(), cases, strict=True):
        assert expected in said


def test_a_deflated_file_is_inflated_only_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(nesting, "MAX_INFLATED_BYTES", 10**6)
    body = zlib.compress(bytes(2 * 10**6), wbits=-zlib.MAX_WBITS)
    with pytest.raises(Refused, match="inflates to over 1 MB"):
        open_dataset(reg_file(tmp_path / "reg", body, uid.DeflatedExplicitVRLittleEndian))


def test_a_matrix_past_the_limit_is_refused_before_any_pixel_is_read(tmp_path):
    slices = scans.slices_of(scans.noise_volume((3, 4, 4)))
    scans.set_all(slices, Rows=4097, PixelSpacing=[0.2, 0.2])
    with pytest.raises(Refused, match="over 4096 rows or columns"):
        read_planning_ct(scans.open_series(scans.store(slices, tmp_path)))


def test_a_jpeg_header_that_aborts_the_decoder_is_a_refusal_and_the_next_image_is_read(tmp_path):
    plain = next(scans.store(scans.slices_of(scans.noise_volume((1, 48, 56))), tmp_path / "in").iterdir())
    good, bad = tmp_path / "good.dcm", tmp_path / "bad.dcm"
    assert scans.run_tool("dcmcjpeg", "+e1", plain, good).returncode == 0
    with closing(Decoder()) as decoder:
        # GDCM aborts on a missing marker, and takes a precision of zero without a word.
        for marker, offset in ((b"\xff\xc4", 1), (b"\xff\xc3", 4)):
            content = bytearray(good.read_bytes())
            content[content.index(marker) + offset] = 0
            bad.write_bytes(content)
            with pytest.raises(DecodingError):
                decoder.frames(open_dataset(bad), 1)
        assert (decoder.frames(open_dataset(good), 1)[0] == dcmread(plain).pixel_array).all()
