"""The images for the review screen, cropped to the field of view and the patient around it."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sctnode.conversion.scene import Scene
from sctnode.imaging.contours import Structure
from sctnode.imaging.review import Review
from sctnode.imaging.volume import AIR_HU, Box

_ALONG_MM, _AROUND_MM = 60, 12
_STRIDE = 4


def review_of(scene: Scene, structures: Sequence[Structure]) -> Review:
    prepared, box = scene.prepared, _shown_box(scene, structures)
    grid = scene.planning.grid.cropped(box)
    inner = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(prepared.box, box, strict=True))

    def set_in(values: Tensor, outside: float) -> NDArray[np.int16]:
        layer = np.full(grid.shape, outside, np.int16)
        layer[inner] = _whole(scene.in_box(values))
        return layer

    air = float(prepared.calibration.air.median())
    return Review(
        grid=grid,
        cbct=set_in(prepared.raw, AIR_HU),
        synthetic=_whole(torch.from_numpy(scene.synthetic.hu[box])),
        planning=_whole(torch.from_numpy(scene.planning.hu[box])),
        disagreement=set_in(scene.today.disagreement_hu, 0),
        field_of_view=scene.field_of_view[box],
        cbct_air=air,
        cbct_water=2 * prepared.calibration.skin_value - air,
        structures=tuple(structure for structure in structures if structure.slabs),
    )


def _whole(values: Tensor) -> NDArray[np.int16]:
    result = torch.empty(values.shape, dtype=torch.int16)
    for image, out in zip(values, result, strict=True):  # by slices, which stay in the cache
        out.copy_(image.round().clamp_(-(2**15), 2**15 - 1))
    return result.numpy()


def _shown_box(scene: Scene, structures: Sequence[Structure]) -> Box:
    grid, (along, rows, columns) = scene.planning.grid, scene.prepared.box
    extra, around = round(_ALONG_MM / grid.spacing_mm[0]), round(_AROUND_MM / grid.spacing_mm[1]) + _STRIDE
    targets = [each.box_on(grid)[0] for each in structures if each.is_target and each.slabs]
    along = _spanning([slice(along.start - extra, along.stop + extra), *targets], grid.shape[0])
    matter = np.argwhere((scene.planning.hu[along, ::_STRIDE, ::_STRIDE] > -500).any(0)) * _STRIDE
    sides = [[side] for side in (rows, columns)]
    for side, indices in zip(sides, matter.T, strict=True):
        side.append(slice(int(indices.min(initial=side[0].stop)) - around, int(indices.max(initial=0)) + around))
    return along, _spanning(sides[0], grid.shape[1]), _spanning(sides[1], grid.shape[2])


def _spanning(sides: Sequence[slice], size: int) -> slice:
    return slice(max(min(side.start for side in sides), 0), min(max(side.stop for side in sides), size))
