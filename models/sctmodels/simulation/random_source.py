"""The one source of randomness in a simulation."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from sctmodels.arrays.lines import LineMap


class RandomSource:
    """Seeded numbers and random fields. One seed gives one result on one kind of device."""

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.numbers = np.random.default_rng(seed)
        self._generator = torch.Generator(self.device).manual_seed(seed)

    def between(self, low: float, high: float) -> float:
        return float(self.numbers.uniform(low, high))

    def log_between(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.numbers.random())

    def around(self, spread: float) -> float:
        return self.between(-spread, spread)

    def below(self, count: int) -> int:
        return int(self.numbers.integers(count))

    def chance(self, probability: float) -> bool:
        return bool(self.numbers.random() < probability)

    def rotation(self, most_degrees: Sequence[float]) -> Rotation:
        """A turn about x, y and z."""
        return Rotation.from_euler("xyz", [self.around(most) for most in most_degrees], degrees=True)

    def noise(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(tuple(shape), generator=self._generator, device=self.device)

    def field(self, shape: Sequence[int], feature_voxels: Sequence[float]) -> Tensor:
        """A smooth random volume of unit variance, whose hills are about `feature_voxels` wide."""
        steps = [max(step, 1.0) for step in feature_voxels]
        field = self.noise([int(size / step) + 3 for size, step in zip(shape, steps, strict=True)])
        for axis, (size, step) in enumerate(zip(shape, steps, strict=True)):
            at = torch.arange(size, device=self.device)[:, None] / step + self.between(0.5, 1.5)
            distance = at - torch.arange(field.shape[axis], device=self.device)
            basis = torch.exp(-(distance**2).clamp(max=25))
            field = LineMap((basis / basis.norm(dim=1, keepdim=True)).cpu().numpy()).along(field, axis)
        return field

    def voxel_in(self, mask: Tensor) -> list[int] | None:
        """The index of a random voxel of the mask, looking at every third row and column."""
        found = mask[:, ::3, ::3].nonzero()
        if not len(found):
            return None
        z, y, x = found[self.below(len(found))].tolist()
        return [z, 3 * y, 3 * x]
