"""Pairs that stay on disk until one is needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from sctmodels.errors import ModelError
from sctmodels.training.pairs import Pair


def _shape(path: Path) -> tuple[int, ...]:
    try:
        with safe_open(path, "pt") as file:
            return tuple(file.get_slice("hu").get_shape())
    except (OSError, SafetensorError) as error:
        raise ModelError(f"The pair {path} cannot be read: {error}. Copy the set again, or prepare it anew.") from error


@dataclass(frozen=True)
class PairStream:
    paths: tuple[Path, ...]
    calibrate: bool  # which of a pair's two inputs the model gets

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [_shape(path) for path in self.paths]

    def read(self, index: int, device: torch.device) -> Pair:
        return Pair.read(self.paths[index], device, calibrated=self.calibrate)

    def check(self) -> None:
        """Fail now, and not after hours of training, on a damaged file or a set that lacks the model's input."""
        if self.shapes:
            self.read(0, torch.device("cpu"))

    def share(self, rank: int, processes: int) -> "PairStream":
        return replace(self, paths=self.paths[rank::processes])
