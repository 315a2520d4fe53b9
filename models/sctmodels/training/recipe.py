"""How to train: a TOML file, or the name of one in `recipes/`."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from sctmodels.design import Design
from sctmodels.errors import ModelError
from sctmodels.networks import SIZE_MULTIPLE
from sctmodels.records import from_mapping

BUILT_IN = Path(__file__).parents[1] / "recipes"


@dataclass(frozen=True)
class Recipe:
    name: str
    steps: int
    design: Design = field(default_factory=Design)
    batch: int = 8  # patches for each plane and step
    patch_pixels: int = 96
    patch_slices: int = 48  # the height of a coronal or sagittal patch
    learning_rate: float = 0.003
    weight_decay: float = 0.02
    shading_loss: float = 0.5  # its weight beside L1
    validations: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        for key in ("steps", "batch", "patch_pixels", "patch_slices", "validations"):
            if not isinstance(value := getattr(self, key), int) or value < 1:
                raise ModelError(f"The recipe's `{key}` must be a whole number above zero.")
        if self.patch_pixels % SIZE_MULTIPLE or self.patch_slices % SIZE_MULTIPLE:
            raise ModelError(f"The recipe's `patch_pixels` and `patch_slices` must be multiples of {SIZE_MULTIPLE}.")


def load_recipe(name_or_file: str) -> Recipe:
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    path = built_in.get(name_or_file, Path(name_or_file))
    try:
        return from_mapping(Recipe, {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        names = ", ".join(sorted(built_in))
        raise ModelError(f"The recipe {name_or_file} cannot be read: {error}. Built in are: {names}.") from error
