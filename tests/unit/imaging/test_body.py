import pytest
import torch

from sctnode.imaging.body import find_body, without_supports

SPACING_MM = (3, 2.4, 2.4)
Z, Y, X = torch.meshgrid(
    [step * (torch.arange(size) - size / 2) for size, step in zip((40, 130, 200), SPACING_MM, strict=True)],
    indexing="ij",
)
TRUNK = (torch.hypot(Y / 100, X / 130) < 1) & (Y < 80)  # its back lies flat
LUNG = (torch.hypot(Y / 88, X / 118) < 1) & (Y < 68) & (X.abs() > 25)
ARM = torch.hypot(Y - 55, X - 170) < 25
NOSE = (Y > -130) & (Y < 0) & (X.abs() < 8) & (Z.abs() < 15)
PATIENT = TRUNK | ARM | NOSE
CLAMP = (Y > 58) & (Y < 81) & (X > -220) & (X < -160)


def patient_in(supports, on_one_side=False):
    hu = torch.where(PATIENT | supports, 0.0, -1000).masked_fill(LUNG, -800)
    turned = (lambda volume: volume.transpose(1, 2).contiguous()) if on_one_side else torch.clone
    return turned(without_supports(find_body(turned(hu), SPACING_MM), SPACING_MM))


@pytest.mark.parametrize(
    ("thickness_mm", "roll", "on_one_side"),
    [(5, 0, False), (12, 0, False), (20, 0, False), (12, 0.01, False), (12, 0, True)],
)
def test_a_plate_and_its_clamps_are_cut_from_under_the_patient(thickness_mm, roll, on_one_side):
    depth_mm = Y - 80 - roll * X
    found = patient_in((depth_mm >= 0) & (depth_mm < thickness_mm) | CLAMP, on_one_side)
    assert not found[CLAMP | (depth_mm > 3)].any()
    assert found[patient_in(torch.zeros_like(PATIENT)) & (depth_mm < -3)].all()


def test_a_forearm_alone_on_a_plate_is_kept():
    forearm, plate = torch.hypot(Y - 64, X) < 17, (Y >= 80) & (Y < 92)
    found = without_supports(forearm | plate, SPACING_MM)
    assert found[forearm & (Y < 77)].all()
    assert not found[Y > 83].any()


def test_a_flat_back_over_lungs_and_a_bolus_are_no_plate():
    bolus = (Y >= 80) & (Y < 90) & (X.abs() < 60)
    found = patient_in(bolus)
    assert found[TRUNK | bolus].float().mean() > 0.99
    assert found[(Y > 70) & (Y < 87) & (X.abs() < 50)].all()
