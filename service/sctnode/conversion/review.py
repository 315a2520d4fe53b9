"""The images for the review screen, cropped to the field of view and the patient around it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sctnode.conversion.synthesis import Synthesis
from sctnode.imaging.contours import Structure
from sctnode.imaging.resampling import coarsened, values_on
from sctnode.imaging.review import CalibrationMaps, Review, TodaysOutline
from sctnode.imaging.todays_contours import TodaysContours
from sctnode.imaging.volume import AIR_HU, Box, Floats

_ALONG_MM, _AROUND_MM = 60, 12
_STRIDE = 4
_SHIFT_MM = 5


def review_of(
    synthesis: Synthesis, structures: Sequence[Structure], contours: TodaysContours | None = None
) -> Review[Iterable[NDArray]]:
    """Its slices are made as they are saved, so that no image is ever in memory whole."""
    inputs, box = synthesis.cbct.inputs, _shown_box(synthesis, structures)
    grid = synthesis.planning.grid.cropped(box)
    along, *in_plane = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(inputs.box, box, strict=True))

    def set_in(values: Tensor, outside: float) -> Iterator[NDArray[np.int16]]:
        inner = synthesis.in_box(values).numpy()
        for index in range(grid.shape[0]):
            image = np.full(grid.shape[1:], outside, np.int16)
            if along.start <= index < along.stop:
                image[*in_plane] = _whole(inner[index - along.start])
            yield image

    calibration = synthesis.cbct.calibration
    air, water = calibration.levels
    maps = (_whole(hu.cpu().numpy()) for hu in (calibration.change_hu, calibration.correction_hu))
    followed = [each for each in contours.kept if each.report.action == "deform"] if contours else []
    deformation, nodes = synthesis.deformation, coarsened(grid, _SHIFT_MM)
    shift_mm = np.stack([values_on(nodes, each, deformation.grid, 0).numpy() for each in deformation.shift_mm])
    return Review(
        grid=grid,
        cbct=set_in(inputs.raw, AIR_HU),
        synthetic=map(_whole, synthesis.synthetic.hu[box]),
        planning=map(_whole, synthesis.planning.hu[box]),
        disagreement=set_in(synthesis.disagreement_hu, 0),
        field_of_view=synthesis.field_of_view[box],
        cbct_air=air,
        cbct_water=water,
        structures=tuple(structure for structure in structures if structure.slabs),
        maps=CalibrationMaps((along, *in_plane), *maps),
        todays=tuple(
            TodaysOutline(each.structure, bool(each.report.doubts)) for each in followed if each.structure.slabs
        ),
        shift=_whole(-10 * shift_mm),
    )


def _whole(hu: Floats) -> NDArray[np.int16]:
    rounded = np.rint(hu)
    return rounded.clip(-(2**15), 2**15 - 1, out=rounded).astype(np.int16)


def _shown_box(synthesis: Synthesis, structures: Sequence[Structure]) -> Box:
    grid, (along, rows, columns) = synthesis.planning.grid, synthesis.cbct.inputs.box
    extra, around = round(_ALONG_MM / grid.spacing_mm[0]), round(_AROUND_MM / grid.spacing_mm[1]) + _STRIDE
    targets = [each.box_on(grid)[0] for each in structures if each.is_target and each.slabs]
    along = _spanning([slice(along.start - extra, along.stop + extra), *targets], grid.shape[0])
    matter = np.argwhere((synthesis.planning.hu[along, ::_STRIDE, ::_STRIDE] > -500).any(0)) * _STRIDE
    sides = [[side] for side in (rows, columns)]
    for side, indices in zip(sides, matter.T, strict=True):
        side.append(slice(int(indices.min(initial=side[0].stop)) - around, int(indices.max(initial=0)) + around))
    return along, _spanning(sides[0], grid.shape[1]), _spanning(sides[1], grid.shape[2])


def _spanning(sides: Sequence[slice], size: int) -> slice:
    return slice(max(min(side.start for side in sides), 0), min(max(side.stop for side in sides), size))
