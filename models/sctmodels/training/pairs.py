"""A training set on disk: `set.json`, and one file for each pair in `train/` and `validation/`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sctmodels.design import Preprocessing
from sctmodels.errors import ModelError
from sctmodels.records import from_mapping

DESCRIPTION = "set.json"


@dataclass(frozen=True)
class Pair:
    """The network's input and the CT that it should give, voxel for voxel."""

    hu: Tensor
    target_hu: Tensor
    region: Tensor  # where the network is trained and run
    body: Tensor  # where it is scored
    conditions: Tensor
    spacing_mm: Tensor

    def write(self, path: Path) -> None:
        tensors = {name: value.cpu().contiguous() for name, value in vars(self).items()}
        for name in ("hu", "target_hu"):
            tensors[name] = getattr(self, name).round().clamp(-30000, 30000).short().cpu().contiguous()
        partial = path.with_suffix(".partial")
        save_file(tensors, partial)
        partial.rename(path)

    @classmethod
    def read(cls, path: Path, device: torch.device) -> "Pair":
        return cls(**load_file(path, str(device)))


@dataclass(frozen=True)
class TrainingSet:
    folder: Path
    preprocessing: Preprocessing
    origin: Mapping[str, Any]  # what the pairs were made from; it goes into the model's card

    def path(self, split: str, name: str) -> Path:
        return self.folder / split / f"{name}.safetensors"

    def paths(self, split: str) -> list[Path]:
        return sorted((self.folder / split).glob("*.safetensors"))

    def create(self) -> None:
        """Make the folder, or take up a set that was begun in the same way."""
        text = json.dumps({"preprocessing": asdict(self.preprocessing), "origin": self.origin}, indent=2)
        description = self.folder / DESCRIPTION
        if any(self.folder.glob("*")) and not (description.exists() and description.read_text() == text):
            raise ModelError(f"{self.folder} already holds something else. Give a new or empty folder.")
        for split in ("train", "validation"):
            (self.folder / split).mkdir(parents=True, exist_ok=True)
        description.write_text(text)

    @classmethod
    def open(cls, folder: Path) -> "TrainingSet":
        try:
            found = from_mapping(cls, json.loads((folder / DESCRIPTION).read_bytes()) | {"folder": folder})
        except (OSError, ValueError, TypeError) as error:
            raise ModelError(f"{folder} is not a training set: {error}. Make one with `sctnode prepare`.") from error
        if not found.paths("train") or not found.paths("validation"):
            raise ModelError(f"{folder} needs at least one pair for training and one for validation.")
        return found
