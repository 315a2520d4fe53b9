"""A patient to score on. It keeps both scans whole, so that each model runs on them just as it would in the node."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sctmodels.arrays.filters import resize
from sctmodels.training.pairs import read_tensors, write_tensors
from sctnode.commissioning.pairs import Target
from sctnode.commissioning.sources.candidates import Scans
from sctnode.imaging.stitching import stitch
from sctnode.imaging.volume import Box, Grid, Volume

_VOLUMES = ("cbct", "planning")
_IMAGES = ("deformed_hu", "reference_hu", "raw")


@dataclass(frozen=True)
class Case:
    """A patient to score on.

    The tensors are on the planning CT's voxels in `box`, and stitched into it without bending the seam.
    """

    cbct: Volume
    planning: Volume
    box: Box
    deformed_hu: Tensor
    reference_hu: Tensor  # the same, but with the calibrated CBCT where the anatomy has changed
    raw: Tensor  # the CBCT in its own grey scale
    computed: Tensor
    body: Tensor
    changed: Tensor

    @property
    def scored(self) -> Tensor:
        return self.body & ~self.changed

    @classmethod
    def of(cls, scans: Scans, target: Target) -> "Case":
        calibrated, shape = target.calibrated, target.ct_hu.shape
        masks = torch.stack([target.computed, target.body, target.changed, target.changed | ~target.known])
        computed, body, changed, unknown = resize(masks.float(), shape) > 0.5
        reference_hu = torch.where(unknown, resize(calibrated.hu, shape), target.ct_hu)
        share = resize(calibrated.share, shape)
        deformed_hu, reference_hu, raw = (
            torch.from_numpy(
                stitch(scans.planning.hu.copy(), calibrated.inputs.box, hu, share)[calibrated.inputs.box].copy()
            )
            for hu in (target.ct_hu, reference_hu, resize(calibrated.uncalibrated, shape))
        )
        masks_on_cpu = computed.cpu(), body.cpu(), changed.cpu()
        return cls(scans.cbct, scans.planning, calibrated.inputs.box, deformed_hu, reference_hu, raw, *masks_on_cpu)

    def whole(self, part: Tensor) -> Volume:
        hu = self.planning.hu.copy()
        hu[self.box] = part.numpy()
        return Volume(hu, self.planning.grid)

    def write(self, path: Path) -> None:
        tensors = vars(self) | {"box": torch.tensor([[side.start, side.stop] for side in self.box])}
        for name in _VOLUMES:
            volume = getattr(self, name)
            hu = torch.from_numpy(volume.hu)
            tensors[name] = hu.short() if torch.equal(hu.short(), hu) else hu
            tensors[f"{name}_grid"] = torch.from_numpy(volume.grid.index_to_patient)
        write_tensors(tensors | {name: tensors[name].round().clamp(max=32000).short() for name in _IMAGES}, path)

    @classmethod
    def read(cls, path: Path) -> "Case":
        tensors = read_tensors(path, torch.device("cpu"))
        cbct, planning = (
            Volume(
                hu := tensors.pop(name).numpy().astype(np.float32), Grid(hu.shape, tensors.pop(f"{name}_grid").numpy())
            )
            for name in _VOLUMES
        )
        box = tuple(slice(*ends) for ends in tensors.pop("box").tolist())
        return cls(cbct, planning, box, **tensors | {name: tensors[name].float() for name in _IMAGES})
