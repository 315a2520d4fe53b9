"""A training set on disk: `set.json`, and one file for each pair in `train/` and `validation/`.

Beside the pairs, `uncalibrated/` holds each one's input for the models that want the scanner's own values.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from sctmodels.design import Preprocessing
from sctmodels.errors import ModelError
from sctmodels.records import from_mapping

DESCRIPTION = "set.json"
RECORDS = "records"  # one JSON file for each pair, with its `split`, its body `region`, and any `reason` not to use it


def write_whole(path: Path, content: bytes) -> None:
    """The file is whole or absent, however the program ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)


def write_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    write_whole(path, save({name: value.cpu().contiguous() for name, value in tensors.items()}))


def read_tensors(path: Path, device: torch.device) -> dict[str, Tensor]:
    try:
        return load_file(path, str(device))
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path} is damaged or missing. Copy the set again, or prepare it anew.") from error


def uncalibrated_path(pair: Path) -> Path:
    return pair.parent / "uncalibrated" / pair.name


def _whole(hu: Tensor) -> Tensor:
    return hu.round().clamp(-30000, 30000).short()


@dataclass(frozen=True)
class Pair:
    """The network's input and the CT that it should give, voxel for voxel."""

    hu: Tensor
    target_hu: Tensor
    region: Tensor  # where the network is trained and run
    body: Tensor  # where it is scored
    conditions: Tensor
    spacing_mm: Tensor

    def write(self, path: Path, uncalibrated_hu: Tensor | None = None) -> None:
        if uncalibrated_hu is not None:
            write_tensors({"hu": _whole(uncalibrated_hu)}, uncalibrated_path(path))
        write_tensors(vars(self) | {"hu": _whole(self.hu), "target_hu": _whole(self.target_hu)}, path)

    @classmethod
    def read(cls, path: Path, device: torch.device, calibrated: bool = True) -> "Pair":
        pair = cls(**read_tensors(path, device))
        if calibrated:
            return pair
        if not uncalibrated_path(path).exists():
            raise ModelError("This set has no uncalibrated input, which the recipe wants. Prepare it in a new folder.")
        hu = read_tensors(uncalibrated_path(path), device)["hu"]
        return replace(pair, hu=hu, conditions=torch.zeros_like(pair.conditions))


@dataclass(frozen=True)
class TrainingSet:
    folder: Path
    preprocessing: Preprocessing
    origin: Mapping[str, Any]  # what the pairs were made from; it goes into the model's card

    def path(self, split: str, name: str) -> Path:
        return self.folder / split / f"{name}.safetensors"

    def paths(self, split: str) -> list[Path]:
        return sorted((self.folder / split).glob("*.safetensors"))

    def regions(self) -> tuple[str, ...]:
        """The parts of the body that the training pairs show, as far as they are known."""
        records = [json.loads(path.read_bytes()) for path in (self.folder / RECORDS).glob("*.json")]
        used = (record for record in records if record["split"] == "train" and not record["reason"])
        return tuple(sorted({record["region"] for record in used} - {""}))

    def create(self) -> None:
        """Make the folder, or take up a set that was begun in the same way."""
        text = json.dumps({"preprocessing": asdict(self.preprocessing), "origin": self.origin}, indent=2)
        description = self.folder / DESCRIPTION
        if any(self.folder.glob("*")) and not (description.exists() and description.read_text() == text):
            raise ModelError(f"{self.folder} holds something else, or was begun with other options. Give a new folder.")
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
