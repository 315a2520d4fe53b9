"""The conversion's CUDA paths: on a GPU where there is one, and else under the rules of a simulated one."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

import scans
from drawn import GRID, ball, plain_head, scanned
from sctmodels.arrays.threads import at_once
from sctmodels.bundle import STARTER, read_bundle
from sctmodels.inference import ready_to_run
from sctmodels.simulation.random_source import RandomSource
from sctnode.conversion import convert
from sctnode.conversion.synthesis import inputs_for
from sctnode.conversion.without_planning import synthesise_alone
from sctnode.demo.examples import Patient, cbct_slices, online_match, planning_ct_slices, structure_set
from sctnode.dicom.profiles import Profile
from sctnode.dicom.rois import Roi
from sctnode.imaging import deformable
from sctnode.imaging.body import without_supports
from sctnode.imaging.deformable.viscera import with_viscera_followed
from sctnode.imaging.review import open_review
from sctnode.imaging.volume import Grid, Volume
from shapes import ball_polygons, heights_of
from simulated_gpu import CUDA, simulated_gpu

REAL = torch.cuda.is_available()


def gpu():
    return nullcontext() if REAL else simulated_gpu()


def starter_on_the_gpu():
    return ready_to_run(*read_bundle(STARTER), CUDA, None if REAL else torch.float32)  # a CPU's float16 is slow


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: cpu[gpu > 0],
        lambda gpu, cpu: gpu[1:].numpy(),
        lambda gpu, cpu: np.asarray(gpu.new_zeros(2)),
        lambda gpu, cpu: torch.cat([cpu, gpu.cpu().to(gpu)]),
        lambda gpu, cpu: torch.where(gpu > 0, cpu, 0),
    ],
)
def test_a_tensor_on_the_wrong_device_is_an_error(mistake):
    with gpu(), pytest.raises((RuntimeError, TypeError), match=r"cuda|device"):
        mistake(torch.ones(3, device=CUDA), torch.ones(3))


def test_images_contours_and_review_are_what_the_cpu_gives(starter_model, tmp_path):
    """The patient has an implant, and a pocket of gas that has grown, since each has a path of its own."""
    planning, patient = plain_head(), Patient()
    planning[ball(55, 30, 25, 4)], planning[ball(35, -10, -15, 12)] = 3000, -1000
    today = np.where(ball(35, -10, -15, 23), np.float32(-1000), planning)
    ct, cbct = planning_ct_slices(Volume(planning, GRID), patient), cbct_slices(scanned(today), patient)
    drawn = structure_set(ct, [Roi("GTV", "GTV", ball_polygons(15, (20, 10, 10), heights_of(GRID)))])
    folders = (
        scans.store([*cbct, online_match(cbct, ct, np.eye(4))], tmp_path / "cbct"),
        scans.store([*ct, drawn], tmp_path / "ct"),
    )
    profiles = {"tps": Profile(companions=frozenset({"contours", "deformation", "rtstruct", "sr"}))}

    def converted(name, model):
        result = convert(*folders, tmp_path / name, model, profiles=profiles, review=tmp_path / name / "review")
        return result, open_review(tmp_path / name / "review")

    expected, on_cpu = converted("cpu", starter_model)
    with gpu() as simulation:
        found, on_gpu = converted("gpu", starter_on_the_gpu())
    assert REAL or simulation.operations > 10_000
    assert np.abs(on_gpu.synthetic - on_cpu.synthetic)[on_cpu.planning > -500].mean() < 3
    assert np.abs(on_gpu.shift - on_cpu.shift).mean() < 1  # tenths of a mm
    assert [bool(each.problem) for each in found.findings] == [bool(each.problem) for each in expected.findings]
    assert found.contours.structures[0].today_cc == pytest.approx(expected.contours.structures[0].today_cc, rel=0.02)


def test_a_second_planning_ct_and_none_at_all():
    head = Volume(plain_head(), GRID)
    with gpu():
        model = starter_on_the_gpu()
        assert inputs_for(model, scanned(head.hu), head, np.eye(4), head, at_once).real_hu.is_cuda
        raw = replace(model.card, preprocessing=replace(model.card.preprocessing, calibrate=False))
        volume, _ = synthesise_alone(scanned(head.hu), replace(model, card=raw))
    assert np.isfinite(volume.hu).all() and volume.hu.max() > 0


def test_a_base_plate_and_churned_bowel_give_what_the_cpu_gives():
    grid = Grid.axial((30, 60, 70), (4, 4, 4))
    body = torch.zeros(grid.shape, dtype=torch.bool)
    body[:, 2:55, 12:58] = body[:, 55:58] = True
    days = [
        torch.where(body, 150 * RandomSource(seed).field(grid.shape, (2, 2, 2)).sign() - 50, -1000) for seed in (1, 2)
    ]

    def found(device):
        patient = without_supports(body.to(device), grid.spacing_mm)
        planned, today = (deformable.Patient.of(hu.to(device), patient, grid) for hu in days)
        still, seen = torch.zeros(3, *grid.shape, device=device), torch.ones(grid.shape, device=device)
        return patient.cpu(), with_viscera_followed(still, planned, today, seen).cpu()

    patient, shift_mm = found("cpu")
    with gpu():
        gpu_patient, gpu_shift_mm = found(CUDA)
    assert torch.equal(gpu_patient, patient) and not patient[:, 55:].any()
    assert (gpu_shift_mm - shift_mm).abs().mean() < 0.2 * shift_mm.abs().mean()
