import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import scans
from sctnode.demo.examples import Patient, cbct_slices, online_match
from sctnode.dicom.headers import Scan
from sctnode.dicom.reg import read_transform
from sctnode.dicom.slices import decimal_strings
from sctnode.dicom.summarising import header_of
from sctnode.errors import Refused


def rigid(degrees=(2, -3, 40), shift_mm=(250, -280, -130)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift_mm
    return matrix


poses = st.builds(rigid, st.tuples(*[st.floats(-180, 180)] * 3), st.tuples(*[st.floats(-1000, 1000)] * 3))


def pair():
    volume = scans.noise_volume((3, 4, 4))
    return cbct_slices(volume, Patient()), scans.slices_of(volume)


def set_matrices(item, *matrices):
    holder = item.MatrixRegistrationSequence[0]
    holder.MatrixSequence = [copy.deepcopy(holder.MatrixSequence[0]) for _ in matrices]
    for step, matrix in zip(holder.MatrixSequence, matrices, strict=True):
        step.FrameOfReferenceTransformationMatrix = decimal_strings(np.ravel(matrix))


def match_of(reg, cbct, planning):
    return read_transform(header_of(reg), Scan.of(scans.headers_of(cbct)), Scan.of(scans.headers_of(planning)))


@given(cbct_to_planning=poses, planning_to_reg=poses, swapped=st.booleans())
def test_a_reg_in_any_frame_with_its_items_in_any_order(cbct_to_planning, planning_to_reg, swapped):
    cbct, planning = pair()
    reg = online_match(cbct, planning, planning_to_reg @ cbct_to_planning)
    reg.FrameOfReferenceUID = "1.2.3"
    set_matrices(reg.RegistrationSequence[0], planning_to_reg)
    if swapped:
        reg.RegistrationSequence = list(reg.RegistrationSequence)[::-1]
    np.testing.assert_allclose(match_of(reg, cbct, planning), cbct_to_planning, atol=1e-4)


@pytest.mark.parametrize("left_out", ["FrameOfReferenceUID", "ReferencedImageSequence"])
def test_items_are_found_by_frame_or_by_image(left_out):
    cbct, planning = pair()
    reg = online_match(cbct, planning, rigid())
    for item in reg.RegistrationSequence:
        del item[left_out]
    np.testing.assert_allclose(match_of(reg, cbct, planning), rigid(), atol=1e-6)


@pytest.mark.parametrize("own_frame", ["planning", "cbct"])
def test_the_regs_own_frame_needs_no_item(own_frame):
    cbct, planning = pair()
    if own_frame == "planning":
        reg = online_match(cbct, planning, rigid())
    else:
        reg = online_match(planning, cbct, np.linalg.inv(rigid()))
    del reg.RegistrationSequence[0]
    np.testing.assert_allclose(match_of(reg, cbct, planning), rigid(), atol=1e-6)


def test_several_matrices_are_applied_first_to_last():
    cbct, planning = pair()
    reg, turn, shift = (
        online_match(cbct, planning, np.eye(4)),
        rigid((0, 0, 90), (0, 0, 0)),
        rigid((0, 0, 0), (5, 0, 0)),
    )
    set_matrices(reg.RegistrationSequence[1], turn, shift)
    np.testing.assert_allclose(match_of(reg, cbct, planning) @ [1, 0, 0, 1], [5, 1, 0, 1], atol=1e-6)


def test_in_a_shared_frame_only_the_reg_that_lists_this_cbct_applies():
    (cbct, planning), (yesterday, _) = pair(), pair()
    scans.set_all(cbct + yesterday, FrameOfReferenceUID=planning[0].FrameOfReferenceUID)
    reg = online_match(cbct, planning, rigid())
    np.testing.assert_allclose(match_of(reg, cbct, planning), rigid(), atol=1e-6)
    assert match_of(reg, yesterday, planning) is None


def test_a_reg_onto_another_planning_ct_links_nothing():
    (cbct, planning), (_, replanned) = pair(), pair()
    reg = online_match(cbct, planning, rigid())
    assert match_of(reg, cbct, replanned) is None


def test_a_matrix_rounded_to_four_decimals_is_made_rigid_again():
    cbct, planning = pair()
    rotation = match_of(online_match(cbct, planning, rigid().round(4)), cbct, planning)[:3, :3]
    np.testing.assert_allclose(rotation.T @ rotation, np.eye(3), atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.diag([1.01, 1.01, 1.01, 1]), "not rigid"),
        (np.diag([-1, 1, 1, 1]), "not rigid"),
        (np.eye(4) + np.eye(4, k=1) * 0.05, "not rigid"),
        (rigid().T, "not rigid"),
        (np.zeros((4, 4)), "not rigid"),
        (np.eye(3), "malformed"),
    ],
)
@pytest.mark.parametrize("item", [0, 1])
def test_a_matrix_that_is_not_rigid_is_refused(matrix, cause, item):
    cbct, planning = pair()
    reg = online_match(cbct, planning, rigid())
    set_matrices(reg.RegistrationSequence[item], matrix)
    with pytest.raises(Refused, match=cause):
        match_of(reg, cbct, planning)


def test_two_different_items_for_one_series_are_refused():
    cbct, planning = pair()
    reg = online_match(cbct, planning, rigid())
    reg.RegistrationSequence.append(online_match(cbct, planning, np.eye(4)).RegistrationSequence[1])
    with pytest.raises(Refused, match="several different matrices"):
        match_of(reg, cbct, planning)
