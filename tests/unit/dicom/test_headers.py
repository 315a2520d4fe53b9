from datetime import datetime

import numpy as np
import pytest
from pydicom import Dataset, uid

import scans
from sctnode.demo.examples import Patient, cbct_slices, online_match, structure_set
from sctnode.dicom.headers import Kind, ReferencedSeries, has_cbct_model_name
from sctnode.dicom.rois import Roi
from sctnode.dicom.summarising import header_of


@pytest.fixture
def slices():
    return scans.slices_of(scans.noise_volume((3, 4, 4), (2, 1, 1)))


def reference(sop_class_uid, sop_instance_uid):
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class_uid, sop_instance_uid
    return item


def test_a_slice(slices, tmp_path):
    header = scans.read_header(scans.store(slices, tmp_path) / "IM0000")
    assert header == header_of(slices[0])
    assert (header.kind, header.series_uid) == (Kind.CT, slices[0].SeriesInstanceUID)
    assert header.planes[0].position_mm == (-1.5, -1.5, -2)
    assert header.identity.patient_id == "PHANTOM-001"
    assert not has_cbct_model_name(header)
    assert "phantom" not in repr(header).lower()


@pytest.mark.parametrize("vendor", ["varian", "elekta"])
def test_the_model_name_tells_a_cbct(vendor):
    assert has_cbct_model_name(header_of(cbct_slices(scans.noise_volume((1, 4, 4)), Patient(), vendor)[0]))


def test_the_imaging_protocol_is_the_same_however_its_kv_is_spelt():
    first, second = cbct_slices(scans.noise_volume((2, 4, 4)), Patient())
    for image, kv in ((first, "125"), (second, "125.0")):
        image.KVP, image.FilterType, image.ConvolutionKernel, image.ScanOptions = kv, "Tit V1,HF V1", "Ram-Lak", "SHARP"
    assert header_of(first).protocol == header_of(second).protocol
    assert str(header_of(first).protocol) == "Patient Verification / 125 kV / Tit V1,HF V1 / Ram-Lak SHARP"


def test_the_sop_class_decides_the_kind_and_not_the_modality(slices):
    slices[0].SOPClassUID, slices[0].Modality = uid.RawDataStorage, "REG"
    assert header_of(slices[0]).kind is Kind.OTHER


def test_a_malformed_date_gives_way_to_the_next(slices):
    slices[0].add_new("AcquisitionDate", "LO", "00000000")
    slices[0].ContentDate, slices[0].ContentTime = "20260202", "1015"
    assert header_of(slices[0]).acquired == datetime(2026, 2, 2, 10, 15)


@pytest.mark.parametrize(("name", "has_volumes"), [("PTV", True), ("AcqIsocenter", False)])
def test_a_stored_structure_set_with_only_a_linacs_points_is_told_from_a_planners(slices, tmp_path, name, has_volumes):
    scans.store([structure_set(slices, [Roi(name, "", [])])], tmp_path)
    assert scans.read_header(tmp_path / "IM0000").has_volumes is has_volumes


def test_what_a_reg_and_a_structure_set_refer_to(slices, tmp_path):
    cbct = cbct_slices(scans.noise_volume((3, 4, 4)), Patient())
    scans.store([online_match(cbct, slices, np.eye(4)), structure_set(slices)], tmp_path)
    reg, structures = (scans.read_header(path) for path in sorted(tmp_path.iterdir()))
    planning = ReferencedSeries(slices[0].SeriesInstanceUID, frozenset(dataset.SOPInstanceUID for dataset in slices))
    assert reg.referenced_frame_uids == {slices[0].FrameOfReferenceUID, cbct[0].FrameOfReferenceUID}
    assert len(reg.listings) == 2
    assert planning in reg.listings
    assert structures.listings == (planning,)
    assert structures.referenced_frame_uids == {slices[0].FrameOfReferenceUID}


def test_a_cbct_names_its_plan_and_a_plan_its_structure_set(slices):
    image, plan = slices[:2]
    image.ReferencedInstanceSequence = [reference(uid.RTPlanStorage, "1.2.3"), reference(uid.RawDataStorage, "1.2.4")]
    plan.SOPClassUID = uid.RTPlanStorage
    plan.ReferencedStructureSetSequence = [reference(uid.RTStructureSetStorage, "1.2.5")]
    assert header_of(image).plan_uids == {"1.2.3"}
    assert header_of(plan).structure_set_uids == {"1.2.5"}
