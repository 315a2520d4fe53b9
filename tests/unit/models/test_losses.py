import sys

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file
from skimage.metrics import structural_similarity

from sctmodels import losses
from sctmodels.errors import ModelError
from sctmodels.training.perceptual import HUB_MODEL, PerceptualLoss
from small_sets import random_vgg


def test_the_ssim_loss_is_one_minus_that_of_scikit_image():
    torch.manual_seed(0)
    truth = torch.rand(1, 30, 40) / 4
    image, mask = truth * 0.8 + torch.rand_like(truth) / 10, torch.zeros_like(truth, dtype=torch.bool)
    mask[:, 5:-5, 5:-5] = True
    options = {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    expected = 1 - structural_similarity(image[0].numpy(), truth[0].numpy(), **options)
    assert float(losses.ssim(image, truth, mask)) == pytest.approx(expected, abs=1e-4)


def test_vgg_weights_come_from_the_hub_or_from_a_file_of_either_kind(tmp_path, monkeypatch):
    file = random_vgg(tmp_path / "model.safetensors")
    torch.save(load_file(file), tmp_path / "vgg16.pth")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *name: {(HUB_MODEL, file.name): file}[name])
    hashes = {PerceptualLoss.pretrained(path).sha256() for path in (None, file, tmp_path / "vgg16.pth")}
    assert len(hashes) == 1
    assert PerceptualLoss().sha256() not in hashes


def test_without_the_hub_the_message_says_what_to_do(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ModelError, match=r"cannot be downloaded.*--vgg"):
        PerceptualLoss.pretrained(None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ModelError, match=r"pip install '\.\[perceptual\]'"):
        PerceptualLoss.pretrained(None)
