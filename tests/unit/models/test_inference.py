import pytest
import torch

from sctmodels.bundle import STARTER, Card, read_bundle
from sctmodels.design import Design, Preprocessing
from sctmodels.errors import ModelError
from sctmodels.inference import Model, load_model, ready_to_run

CONDITIONS = (0.6, -0.2, 0.5)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def noisy_head(tiny_fraction):
    hu = torch.from_numpy(tiny_fraction.today.hu)
    return hu + 60 * torch.randn(hu.shape, generator=torch.Generator().manual_seed(0)), hu > -500


def constant_model(lengthwise_hu):
    design = Design(widths=(4, 4, 4, 4))
    networks = design.networks()
    for network, correction_hu in zip(networks.values(), (0, lengthwise_hu), strict=True):
        network.head.weight.data.zero_()
        network.head.bias.data.fill_(correction_hu / design.hu_per_unit)
    return ready_to_run(Card("constant", design, Preprocessing()), networks, CPU, torch.float32)


@pytest.mark.parametrize(("lengthwise_hu", "added_hu"), [(15, 0), (150, 100)])
def test_two_planes_are_spared_only_where_samples_of_them_agree(lengthwise_hu, added_hu):
    hu = torch.rand((40, 64, 64), generator=torch.Generator().manual_seed(0)) * 900
    prediction = constant_model(lengthwise_hu).predict(hu, region := hu > 300, CONDITIONS, sparing=True)
    assert torch.allclose(prediction.hu, hu + added_hu * region, atol=0.01)
    assert torch.allclose(prediction.disagreement(), float(lengthwise_hu) * region, atol=0.01)
    assert lengthwise_hu - 0.01 < prediction.mean_disagreement_hu < 1.5 * lengthwise_hu


@pytest.mark.parametrize("shape", [(3, 5, 7), (9, 16, 33)])
def test_the_planes_are_averaged_and_their_range_is_kept(shape):
    model = constant_model(150)
    hu = torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 900
    prediction = model.predict(hu, region := hu > 300, CONDITIONS)
    assert torch.allclose(prediction.hu, hu + 100 * region, atol=0.01)
    assert torch.allclose(prediction.disagreement(), 150.0 * region, atol=0.01)


def test_parts_that_lie_far_apart_are_each_computed():
    hu, region = torch.zeros(20, 150, 90), torch.zeros(20, 150, 90, dtype=torch.bool)
    region[2:9, 5:40, 3:30] = region[4:15, 140:150, 50:90] = True
    assert torch.allclose(constant_model(150).predict(hu, region, CONDITIONS).hu, 100.0 * region, atol=0.01)


def test_the_quick_network_gives_what_plain_convolutions_give(noisy_head):
    hu, region = (volume[12:28, 11:60, 15:68] for volume in noisy_head)
    card, networks = read_bundle(STARTER)
    for network in networks.values():
        network.head.in_tiles = network.head.forward
    plain = Model(card, networks, CPU, torch.float32).predict(hu, region, CONDITIONS)
    quick = ready_to_run(*read_bundle(STARTER), CPU, torch.float32).predict(hu, region, CONDITIONS)
    assert (plain.hu - hu)[region].abs().mean() > 10
    assert torch.allclose(quick.hu, plain.hu, atol=0.05)


def test_metal_keeps_its_high_values(starter_model, noisy_head):
    hu, region = noisy_head[0].clone(), noisy_head[1]
    hu[20:23, 35:38, 43:46] = 30000
    assert starter_model.predict(hu, region | (hu > 0), CONDITIONS).hu[21, 36, 44] > 25000


@pytest.mark.parametrize(("device", "precision"), [("cpu", torch.bfloat16), ("cpu", torch.float16), ("cuda", None)])
def test_half_precision_agrees_with_float32_on_the_cpu(device, precision, noisy_head):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    hu, region = (volume[16:24, 20:52, 20:52] for volume in noisy_head)  # small, since most CPUs emulate it
    exact = ready_to_run(*read_bundle(STARTER), CPU, torch.float32).predict(hu, region, CONDITIONS).hu
    half = ready_to_run(*read_bundle(STARTER), torch.device(device), precision)
    found = half.predict(hu.to(device), region.to(device), CONDITIONS).hu.cpu()
    assert (found - exact)[region].abs().mean() < 2


def test_cuda_without_a_gpu_fails_loudly(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ModelError, match="no GPU"):
        load_model(device="cuda")
