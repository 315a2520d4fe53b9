"""A small 3D network that tells a change in the patient from what the scanner has added.

It never supplies a voxel of the synthetic CT. It says where the planning CT is no guide to today's values, and what
the shading is likely to be there.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, interpolate, pad

from sctmodels.devices import has_bfloat16

VOXEL_MM = 4  # of its input. Its output has voxels twice as wide.
WEIGHTS = Path(__file__).parent / "change_detector.safetensors"
_WIDTHS = (32, 48, 64, 64)
_CELL = 2 ** len(_WIDTHS)
_CHANNELS = 10
_OFFSET_UNIT_HU = 50


@dataclass(frozen=True)
class Evidence:
    """Volumes of about VOXEL_MM."""

    today_hu: Tensor
    planned_hu: Tensor  # deformed onto today's anatomy
    shading_hu: Tensor  # what has been taken from today's values already
    gain: Tensor  # relative to the scan's highest
    radius: Tensor  # from the axis, where the edge of the field of view is 1
    seen: Tensor

    def channels(self) -> Tensor:
        today_hu, planned_hu, seen = self.today_hu.clamp(-1500, 2200), self.planned_hu, self.seen
        wide, soft = zip(
            *(((hu / 500).clamp(max=2), ((hu - 30) / 100).tanh()) for hu in (today_hu, planned_hu)), strict=True
        )
        difference_hu = today_hu - planned_hu
        measured = [
            (difference_hu / 25).asinh() / 1.5,
            (difference_hu / 200).clamp(-3, 3),
            (self.shading_hu / 25).asinh() / 2,
        ]
        return torch.stack(
            [*wide, *soft, *(seen * each for each in (*measured, self.gain.log(), self.radius**4)), seen]
        )


@dataclass(frozen=True)
class Detection:
    """Over the evidence's extent."""

    logit: Tensor  # that the tissue differs from the planning CT's
    offsets_hu: Tensor  # by how much air and tissue are still too bright, stacked in front


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> nn.Conv3d:
    layer = nn.Conv3d(inputs, outputs, size, stride, (size - 1) // 2)
    nn.init.normal_(layer.weight, std=gain * (inputs * size**3) ** -0.5)
    return layer


def _block(width: int) -> nn.Module:
    return nn.Sequential(_convolution(width, width, gain=1.4), nn.ReLU(True), _convolution(width, width, gain=0.3))


class ChangeDetector(nn.Module):
    """A residual U-Net. Its deepest level also sees its mean over the patient, and so how bad the scan is."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.stem = _convolution(_CHANNELS, _WIDTHS[0], 4, 2, gain=1.5)
        self.encoder = nn.ModuleList(_block(width) for width in _WIDTHS)
        self.down = nn.ModuleList(_convolution(width, deep, stride=2) for width, deep in steps)
        self.whole = _convolution(_WIDTHS[-1], _WIDTHS[-1], 1)
        self.centre = _block(_WIDTHS[-1])
        self.up = nn.ModuleList(_convolution(deep, width, 1) for width, deep in steps)
        self.decoder = nn.ModuleList(_block(width) for width, _ in steps)
        self.head = _convolution(_WIDTHS[0], 3, 1, gain=0.05)

    def forward(self, channels: Tensor) -> Detection:
        """For one scan, whose sizes are even."""
        sizes = channels.shape[1:]
        padded = pad(channels, [beyond for size in sizes[::-1] for beyond in (0, -size % _CELL)])
        features, skipped = self.stem(padded[None].contiguous(memory_format=torch.channels_last_3d)), []
        for block, down in zip(self.encoder, self.down, strict=False):
            skipped.append(features + block(features))
            features = down(skipped[-1])
        # oneDNN's bfloat16 gradients are garbage on volumes as thin as this level's.
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            features = features + self.encoder[-1](features)
            patient = avg_pool3d((padded[-1] * (padded[1] > -1))[None], _CELL)
            features = features + self.whole((features.relu() * patient).sum((2, 3, 4), True) / (patient.sum() + 1e-3))
            features = features + self.centre(features)
        for up, block in zip(self.up[::-1], self.decoder[::-1], strict=True):
            features = skipped.pop() + interpolate(up(features), scale_factor=2.0)
            features = features + block(features)
        answer = self.head(features)[0, :, *(slice(size // 2) for size in sizes)].float()
        return Detection(answer[0], answer[1:] * _OFFSET_UNIT_HU)


@cache
def _trained(device: torch.device) -> ChangeDetector:
    detector = ChangeDetector()
    detector.load_state_dict(load_file(WEIGHTS))
    return detector.eval().to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


@torch.no_grad()
def detect_changes(evidence: Evidence) -> Detection:
    device = evidence.seen.device
    with torch.autocast(device.type, torch.bfloat16, has_bfloat16(device)):
        return _trained(device)(evidence.channels())
