"""Random changes to a batch. Each is made to half of the patches; mirroring is done as they are cut."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, conv2d, grid_sample, pad

from sctmodels.training.patches import Batch


def _amounts(batch: Batch) -> Tensor:
    """For each patch: zero, or with equal chance anything between 0 and 1."""
    return (2 * torch.rand(len(batch.mask), device=batch.mask.device) - 1).clamp(min=0)


def rotated(batch: Batch, most_degrees: float) -> Batch:
    """Input and target together. The pixels must be square."""
    angle = _amounts(batch) * math.radians(most_degrees)
    angle = angle.where(torch.rand_like(angle) < 0.5, -angle)
    height, width = batch.mask.shape[1:]
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    matrix = torch.stack([cos, -sin * height / width, zero, sin * width / height, cos, zero], 1).view(-1, 2, 3)
    images = torch.cat([batch.slices_hu, batch.target_hu[:, None]], 1)
    grid = affine_grid(matrix, list(images.shape), align_corners=False)
    images = grid_sample(images, grid, padding_mode="border", align_corners=False)
    mask = grid_sample(batch.mask[:, None].float(), grid, align_corners=False)[:, 0] > 0.999
    return replace(batch, slices_hu=images[:, :-1], target_hu=images[:, -1], mask=mask)


def blurred(batch: Batch, most_sigma_pixels: float) -> Batch:
    """The input alone, so that the network still learns to answer sharply."""
    sigma, reach = (_amounts(batch) * most_sigma_pixels).clamp(min=0.01), math.ceil(3 * most_sigma_pixels)
    taps = (torch.arange(-reach, reach + 1, device=sigma.device) / sigma[:, None]).square().div(-2).softmax(1)
    # With the patches as channels, each gets its own kernel.
    images, kernel = pad(batch.slices_hu, (reach,) * 4, "replicate").transpose(0, 1), taps[:, None, None]
    images = conv2d(conv2d(images, kernel, groups=len(taps)), kernel.mT, groups=len(taps))
    return replace(batch, slices_hu=images.transpose(0, 1))
