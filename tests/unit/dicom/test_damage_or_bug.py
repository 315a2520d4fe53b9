"""A damaged file is refused, and a bug of ours is not blamed on the file."""

import warnings
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread, dcmwrite, uid
from pydicom.dataelem import RawDataElement

import rt
from clinic import scans as clinic
from clinic.linac import encoded
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import structure_set
from sctnode.dicom import summarising
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.headers import Scan
from sctnode.dicom.pixels import pixel_layout, rescales, stored_frames, to_hu
from sctnode.dicom.references import Referenced
from sctnode.dicom.reg import read_transform
from sctnode.dicom.rois import Roi, add_roi, start_rois
from sctnode.dicom.structures import read_structures
from sctnode.dicom.summarising import header_of
from sctnode.dose.plans import read_plan
from sctnode.dose.rtdose import read_dose
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid

# None removes the element, and a VR of None keeps its own.
DAMAGE = [None, (None, b""), (None, b"1\\2 "), (None, b"7777"), ("LO", b"abcd"), ("US", b"\1\0"), ("PN", b"A^B ")]


def read_slice(path):
    dataset = open_dataset(path)
    header_of(dataset)
    with reading("A slice"):
        pixel_layout(dataset, "CT")
        (frame,) = stored_frames(dataset, 1)
        to_hu(frame, rescales(dataset, "CT")[0], dataset, np.empty(frame.shape, np.float32))


def objects(kind):
    planning, cbct = clinic.planning_ct(2), clinic.varian_cbct(2)
    headers = [[header_of(each) for each in series] for series in (cbct, planning)]
    planning[0].add_new("PixelPaddingValue", "US", 5000)
    drawn = structure_set(planning)
    start_rois(drawn, Referenced.of(headers[1]))
    add_roi(drawn, 1, Roi("PTV", "PTV", rt.squares(10, [0, 3]), (9, 9, 9)), planning[0].FrameOfReferenceUID)
    return {
        "slice": (planning[0], read_slice),
        "reg": (
            clinic.reg(cbct, planning),
            lambda path: read_transform(header_of(open_dataset(path)), *map(Scan.of, headers)),
        ),
        "structure set": (drawn, lambda path: (header_of(open_dataset(path)), read_structures(path))),
        "plan": (rtplan([beam()]), lambda path: (header_of(open_dataset(path)), read_plan(path))),
        "dose": (
            rt.rtdose(rt.peak(Grid.axial((3, 4, 4), (2, 2, 2))), planning[0]),
            lambda path: read_dose(path, "dose"),
        ),
    }[kind]


def places(dataset):
    """Each element, in the first item of each sequence."""
    for element in dataset:
        yield dataset, element
        if element.VR == "SQ" and element.value:
            yield from places(element.value[0])


def damaged_copies(original):
    dataset = dcmread(BytesIO(encoded(original, uid.ExplicitVRLittleEndian)))
    for holder, element in list(places(dataset)):
        for damage in DAMAGE:
            del holder._dict[element.tag]
            if damage:
                vr, value = damage
                holder._dict[element.tag] = RawDataElement(
                    element.tag, vr or element.VR, len(value), value, 0, False, True
                )
            try:
                dcmwrite(file := BytesIO(), dataset)
            except Exception:  # noqa: BLE001 (pydicom cannot write everything)
                continue
            finally:
                holder._dict[element.tag] = element
            yield file.getvalue()


@pytest.mark.parametrize("kind", ["slice", "reg", "structure set", "plan", "dose"])
def test_whichever_element_is_damaged_the_file_is_read_or_refused(tmp_path, kind):
    (original, read), path, outcomes = objects(kind), tmp_path / "object.dcm", set()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        for content in damaged_copies(original):
            path.write_bytes(content)
            try:
                read(path)
                outcomes.add("read")
            except Refused:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("bug", [lambda _: None.planes, lambda _: [][0], lambda _: {}["key"], lambda: ()])
def test_a_bug_in_reading_a_sound_file_is_not_called_damage(monkeypatch, bug):
    monkeypatch.setattr(summarising, "_planes", bug)
    with pytest.raises((AttributeError, LookupError, TypeError)):
        header_of(clinic.planning_ct(1)[0])
