"""Parallel-ray projection and filtered back-projection of all slices at once.

A sinogram is indexed [view, ray, z], with views over half a turn. Lengths are in units of the ray pitch.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from sctmodels.arrays.lines import LineMap

_TERMS_AT_ONCE = 4_000_000


def view_angles(views: int, device: torch.device) -> Tensor:
    return torch.arange(views, device=device) * (math.pi / views)


def centred(size: int, device: torch.device) -> Tensor:
    return torch.arange(size, device=device) - (size - 1) / 2


def _sum_between_rows(table: Tensor, at: Tensor, size: int, starts: Tensor) -> Tensor:
    """Sum over the last axis of table[starts + at], interpolating, where `at` runs along lines of `size` rows."""
    at = at.clamp(0, size - 1.001).flatten(0, -2)
    below = at.int()
    fraction, index = at - below, below + starts
    lower = embedding_bag(index, table, per_sample_weights=1 - fraction, mode="sum")
    return lower + embedding_bag(index + 1, table, per_sample_weights=fraction, mode="sum")


def project(volume: Tensor, views: int, rays: int) -> Tensor:
    """Line integrals through [z, y, x] by Joseph's method. The pixel size is the ray pitch."""
    device, volume = volume.device, pad(volume, (1, 1, 1, 1))
    angles, offsets = view_angles(views, device), centred(rays, device)[:, None]
    sinogram = volume.new_empty(views, rays, len(volume))
    cos, sin = angles.cos(), angles.sin()
    steep = cos.abs() >= sin
    for chosen, order, across, down in ((steep, (1, 2, 0), cos, sin), (~steep, (2, 1, 0), sin, cos)):
        table = volume.permute(order).contiguous()
        lines, size, _ = table.shape
        starts = torch.arange(lines, device=device, dtype=torch.int32) * size
        for part in chosen.nonzero()[:, 0].split(max(_TERMS_AT_ONCE // (rays * lines), 1)):
            a, b = across[part, None, None], down[part, None, None]
            at = (offsets - centred(lines, device) * b) / a + (size - 1) / 2
            sums = _sum_between_rows(table.flatten(0, 1), at, size, starts)
            sinogram[part] = sums.view(len(part), rays, -1) / a.abs()
    return sinogram


def ramp_filtered(sinogram: Tensor, blur_variance: float) -> Tensor:
    """The filter's window adds `blur_variance`; a negative one sharpens."""
    rays = sinogram.shape[1]
    length = 2 ** math.ceil(math.log2(2 * rays))
    lag = torch.fft.fftfreq(length, 1 / length).round()
    ramp = torch.where(lag == 0, 0.25, -(lag % 2) / (math.pi * lag) ** 2)
    frequency = torch.fft.rfftfreq(length)
    window = torch.exp(-2 * math.pi**2 * blur_variance * frequency**2).clamp(max=2.5)
    taps, ray = math.pi * torch.fft.irfft(torch.fft.rfft(ramp).real * window), torch.arange(rays)
    return LineMap(taps[(ray[:, None] - ray).abs()].numpy()).along(sinogram, 1)


def back_project(sinogram: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The mean over all rays through each of the points, as [z, point]."""
    views, rays, slices = sinogram.shape
    angles, table = view_angles(views, sinogram.device), sinogram.reshape(-1, slices)
    starts = torch.arange(views, device=sinogram.device, dtype=torch.int32) * rays
    directions = torch.stack([angles.sin(), angles.cos()])
    sums = [
        _sum_between_rows(table, points @ directions + (rays - 1) / 2, rays, starts)
        for points in torch.stack([y, x], 1).split(_TERMS_AT_ONCE // views)
    ]
    return torch.cat(sums).T.contiguous().div_(views)


def reconstruct(sinogram: Tensor, size: int, pixel: float, blur_variance: float) -> Tensor:
    """A [z, size, size] volume."""
    line = centred(size, sinogram.device) * pixel
    return back_project(ramp_filtered(sinogram, blur_variance), *torch.cartesian_prod(line, line).T).view(
        -1, size, size
    )
