"""How to train: a TOML file, or the name of one in `recipes/`."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sctmodels.design import Design
from sctmodels.errors import ModelError
from sctmodels.records import from_mapping, require_within

BUILT_IN = Path(__file__).parents[1] / "recipes"
_FITTING_LOSSES = ("l1_loss", "shading_loss", "ssim_loss", "perceptual_loss")


@dataclass(frozen=True)
class Recipe:
    """docs/training.md says what each key means."""

    name: str
    steps: int = 0
    design: Design = field(default_factory=Design)
    epochs: int = 0
    seed: int = 0
    fine_tune: bool = False
    calibrate: bool = True
    covers: tuple[str, ...] = ()

    data_fraction: float = 1.0
    pool_gb: float = 3.2  # the memory for pairs when training on a CPU, shared among the processes
    batch: int = 8  # patches for each plane, step and process
    patch_pixels: int = 96
    patch_slices: int = 48  # the height of a coronal or sagittal patch
    hard_patches: float = 0.25  # the share that is put where the input is far off
    mirror: Literal["all", "left-right", "none"] = "all"
    rotation_degrees: float = 0
    blur_pixels: float = 0

    l1_loss: float = 1
    shading_loss: float = 0.5
    ssim_loss: float = 0
    perceptual_loss: float = 0
    adversarial_loss: float = 0
    discriminator_width: int = 64
    trust_hu: float = 0  # a target further than this from the first model's answer gives way to that answer

    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: float = 0.003
    schedule: Literal["linear", "constant"] = "linear"
    weight_decay: float = 0.02
    gradient_limit: float = 1
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"

    validations: int = 10
    patience: int = 0
    keep: Literal["last", "best"] = "last"
    checkpoint_steps: int = 500

    def __post_init__(self) -> None:
        require_within(self, 0, 1e9, "steps", "epochs", "seed", "patience", "trust_hu", "gradient_limit")
        require_within(self, 1, 1e9, "validations", "checkpoint_steps")
        require_within(self, 1, 2048, "batch", "patch_pixels", "patch_slices", "discriminator_width")
        require_within(self, 0, 1, "hard_patches", "weight_decay")
        require_within(self, 1e-9, 1, "data_fraction", "learning_rate")
        require_within(self, 0, 1000, "pool_gb")
        require_within(self, 0, 180, "rotation_degrees")
        require_within(self, 0, 10, "blur_pixels")
        require_within(self, 0, 1e6, *_FITTING_LOSSES, "adversarial_loss")
        if bool(self.steps) == bool(self.epochs):
            raise ModelError("Give either `steps` or `epochs`.")
        if self.patch_pixels % 8 or self.patch_slices % 8:
            raise ModelError("`patch_pixels` and `patch_slices` must be multiples of 8.")
        if not any(getattr(self, key) for key in _FITTING_LOSSES):
            raise ModelError(f"One of {', '.join(_FITTING_LOSSES)} must be above zero.")
        if self.design.imported:
            raise ModelError("An ONNX network cannot be trained here.")
        if self.trust_hu and not self.fine_tune:
            raise ModelError("`trust_hu` needs a model to start from: set `fine_tune = true`.")


def _built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def _settings(path: Path) -> dict[str, Any]:
    """The file's keys, over those of the built-in recipe that it extends."""
    own = tomllib.loads(path.read_text("utf-8-sig"))
    if (parent := own.pop("extends", None)) is None:
        return own
    if parent not in _built_in():
        raise ValueError(f"`extends` cannot be {parent!r}")
    inherited = _settings(_built_in()[parent])
    if own.keys() & {"steps", "epochs"}:
        inherited |= {"steps": 0, "epochs": 0}
    if "design" in inherited and isinstance(own.get("design"), dict):
        own["design"] = inherited["design"] | own["design"]
    return inherited | own


def load_recipe(name_or_file: str) -> Recipe:
    path = _built_in().get(name_or_file, Path(name_or_file))
    try:
        settings = _settings(path)
        if settings.get("fine_tune") and settings.keys() & {"design", "calibrate"}:
            raise ValueError("fine-tuning takes `design` and `calibrate` from the model that it starts from")
        return from_mapping(Recipe, {"name": path.stem} | settings)
    except (OSError, ValueError, TypeError) as error:
        names = ", ".join(_built_in())
        raise ModelError(f"The recipe {name_or_file} cannot be read: {error}. Built in are: {names}.") from error
    except ModelError as error:
        raise ModelError(f"The recipe {name_or_file} cannot be used. {error}") from error
