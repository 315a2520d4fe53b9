"""The perceptual loss: the distance between two images' features in a VGG16 that was trained on ImageNet."""

import hashlib
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from sctmodels.errors import ModelError

HUB_MODEL = "timm/vgg16.tv_in1k"
_IMAGENET_MEAN, _IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _downloaded() -> Path:
    otherwise = f"Or give a local copy of {HUB_MODEL}'s model.safetensors with --vgg."
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        install = "In the project's folder, run pip install '.[perceptual]'."
        raise ModelError(f"The perceptual loss needs an extra. {install} {otherwise}") from error
    try:
        return Path(hf_hub_download(HUB_MODEL, "model.safetensors"))
    except Exception as error:  # those of its HTTP client have no common base with its own
        raise ModelError(f"The VGG weights cannot be downloaded: {error} Check the connection. {otherwise}") from error


def _read(path: Path, names: list[str]) -> dict[str, Tensor]:
    if path.suffix in (".pth", ".pt", ".bin"):
        stored = torch.load(path, "cpu", weights_only=True)
        return {name: stored[name] for name in names}
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in names}


class PerceptualLoss(nn.Module):
    """The mean squared difference at relu2_2."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 64), (64, 64), (64, 128), (128, 128)):
            layers += [nn.MaxPool2d(2)] * ((inputs, outputs) == (64, 128))
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
        self.features = nn.Sequential(*layers).requires_grad_(False)

    @classmethod
    def pretrained(cls, path: Path | None) -> "PerceptualLoss":
        """With the weights in that file, named as timm and torchvision name them, or else with the hub's."""
        loss, path = cls(), path or _downloaded()
        try:
            loss.load_state_dict(_read(path, list(loss.state_dict())))
        except (OSError, EOFError, LookupError, TypeError, RuntimeError, SafetensorError, UnpicklingError) as error:
            raise ModelError(f"{path} does not hold VGG16 weights that can be read: {error!r}") from error
        return loss

    def sha256(self) -> str:
        return hashlib.sha256(b"".join(value.cpu().numpy().tobytes() for value in self.parameters())).hexdigest()

    def _features(self, image: Tensor) -> Tensor:
        colours = [(image - mean) / sd for mean, sd in zip(_IMAGENET_MEAN, _IMAGENET_SD, strict=True)]
        return self.features(torch.stack(colours, 3).permute(0, 3, 1, 2)).float()

    def forward(self, image: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
        """The images range from 0 to 1, and are equal outside the mask."""
        mean = (self._features(image) - self._features(truth)).square().mean()
        return mean * mask.numel() / mask.sum().clamp(min=1)
