"""The images for the review screen, cropped to the field of view and the patient around it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sctnode.conversion.alignment import Alignment
from sctnode.conversion.contours import todays_contours
from sctnode.conversion.synthesis import Synthesis
from sctnode.dicom.exports import CtSeries
from sctnode.dicom.reading import read_cbct
from sctnode.dicom.structures import StructureSet
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.contours import Structure
from sctnode.imaging.resampling import box_around, coarsened, values_on
from sctnode.imaging.review import CalibrationMaps, Review, TodaysOutline
from sctnode.imaging.structure_rules import StructureRule
from sctnode.imaging.todays_contours import TodaysContours
from sctnode.imaging.volume import AIR_HU, Box, Floats, Grid, Volume

_ALONG_MM, _AROUND_MM = 60, 12
_STRIDE = 4
_SHIFT_MM = 5


ReviewWriter = Callable[[], ContourReport | None]


def write_review(
    folder: Path,
    synthesis: Synthesis,
    cbct: CtSeries,
    alignment: Alignment,
    planned: StructureSet | None,
    contours: TodaysContours | None,
    rules: Sequence[StructureRule],
) -> ContourReport | None:
    """Return the report on today's contours, which are made here if some were planned and none made yet."""
    if planned and not contours:
        contours = todays_contours(synthesis, planned, rules)
    structures = planned.structures if planned else ()
    review_of(synthesis, read_cbct(cbct).moved(alignment.cbct_to_planning), structures, contours).save(folder)
    return contours.report if contours else None


def review_of(
    synthesis: Synthesis, aligned_cbct: Volume, structures: Sequence[Structure], contours: TodaysContours | None = None
) -> Review[Iterable[NDArray]]:
    """Its slices are made as they are saved."""
    inputs, planning = synthesis.cbct.inputs, synthesis.planning
    shown = _shown_box(synthesis, structures)
    box = _with_all_of(inputs.seen_grid, shown, planning.grid)
    grid, on_planning_ct, computed = planning.grid.cropped(box), _within(shown, box), _within(inputs.box, box)
    cbct, seen = inputs.cbct_on(grid, aligned_cbct)

    def set_in(inner: NDArray, where: Box, outside: NDArray | float) -> Iterator[NDArray[np.int16]]:
        along, *in_plane = where
        for index, around in enumerate(np.broadcast_to(outside, grid.shape)):
            image = around.astype(np.float32)
            if along.start <= index < along.stop:
                image[*in_plane] = inner[index - along.start]
            yield _whole(image)

    calibration = synthesis.cbct.calibration
    air, water = calibration.levels
    maps = (_whole(hu.cpu().numpy()) for hu in (calibration.change_hu, calibration.correction_hu))
    followed = [each for each in contours.kept if each.report.action == "deform"] if contours else []
    deformation, nodes = synthesis.deformation, coarsened(grid, _SHIFT_MM)
    shift_mm = np.stack([values_on(nodes, each, deformation.grid, 0).numpy() for each in deformation.shift_mm])
    return Review(
        grid=grid,
        cbct=map(_whole, cbct),
        synthetic=set_in(synthesis.synthetic.hu[shown], on_planning_ct, AIR_HU),
        planning=set_in(planning.hu[shown], on_planning_ct, AIR_HU),
        disagreement=set_in(synthesis.in_box(synthesis.disagreement()).numpy(), computed, 0),
        field_of_view=set_in(synthesis.field_of_view[shown], on_planning_ct, seen),
        cbct_air=air,
        cbct_water=water,
        structures=tuple(structure for structure in structures if structure.slabs),
        maps=CalibrationMaps(computed, *maps),
        todays=tuple(
            TodaysOutline(each.structure, bool(each.report.doubts)) for each in followed if each.structure.slabs
        ),
        shift=_whole(-10 * shift_mm),
        on_planning_ct=on_planning_ct,
    )


def _within(part: Box, box: Box) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, box, strict=True))


def _with_all_of(seen: Grid, shown: Box, planning: Grid) -> Box:
    """`shown`, grown on each side where the CBCT's field of view reaches beyond the planning CT."""
    most = [math.ceil(math.hypot(*np.multiply(seen.shape, seen.spacing_mm)) / mm) for mm in planning.spacing_mm]
    around = tuple(slice(-more, size + more) for more, size in zip(most, planning.shape, strict=True))
    reached = box_around(seen, planning.cropped(around))
    return tuple(
        slice(min(side.start, far.start - more), max(side.stop, far.stop - more))
        for side, far, more in zip(shown, reached, most, strict=True)
    )


def _whole(hu: Floats) -> NDArray[np.int16]:
    rounded = np.rint(hu)
    return rounded.clip(-(2**15), 2**15 - 1, out=rounded).astype(np.int16)


def _shown_box(synthesis: Synthesis, structures: Sequence[Structure]) -> Box:
    grid, inputs = synthesis.planning.grid, synthesis.cbct.inputs
    both = zip(inputs.box, box_around(inputs.seen_grid, grid), strict=True)
    along, rows, columns = map(_spanning, both, grid.shape)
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
