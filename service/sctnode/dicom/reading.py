"""A CT series to a volume, from position and orientation alone."""

from contextlib import closing

import numpy as np

from sctnode.dicom.completeness import Completeness, Values, find_gaps
from sctnode.dicom.decoding import Decoder
from sctnode.dicom.exports import CtSeries
from sctnode.dicom.files import reading
from sctnode.dicom.geometry import MAX_UNEVENNESS_MM, Stack, grid_of, regular_heights, stack_planes
from sctnode.dicom.pixels import pixel_layout, rescales, to_hu
from sctnode.errors import IncompleteSeries, Refused
from sctnode.imaging.volume import AIR_HU, Floats, Grid, Volume
from sctnode.reasons import ReasonCode

LOWEST_HU = -1024.0  # the bottom of the usual CT scale; a planning CT's values below it are padding
SAME_PIXEL_SPACING_MM = 1e-3


def read_cbct(series: CtSeries) -> Volume:
    """Read a CBCT. Low values stay as they are, because the field of view is found from the padding."""
    stack, grid = _geometry(series)
    if not stack.even:
        raise IncompleteSeries(
            f"The {series.what} has uneven steps between its slices, so some are missing. Export it again."
        )
    return Volume(_read_slices(series, stack, grid), grid)


def read_planning_ct(series: CtSeries) -> Volume:
    """Read a planning CT. Padding becomes air, and uneven slices are resampled to their finest spacing."""
    stack, grid = _geometry(series)
    hu = _read_slices(series, stack, grid)
    for image in hu:
        if image.min() < LOWEST_HU:
            image[image < LOWEST_HU] = AIR_HU
    return Volume(hu if stack.even else _resampled(hu, stack.heights_mm, regular_heights(stack)), grid)


def _geometry(series: CtSeries) -> tuple[Stack, Grid]:
    """The series' slice order and grid. Refuses all that can be refused without reading a pixel."""
    what, headers = series.what, [instance.header for instance in series.slices]
    if len({(header.frame_uid, header.study_uid) for header in headers}) > 1:
        raise Refused(
            f"The slices of the {what} differ in frame of reference or study. Export it again.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    planes = [plane for header in headers for plane in header.planes]
    stack = stack_planes(planes, what)
    if problem := Completeness(len(planes), find_gaps(planes), missing=0, listed=False).problem(what):
        raise IncompleteSeries(f"{problem} Export it again.")
    with reading(f"A slice of the {what}"):
        sizes, spacings = zip(*(pixel_layout(instance.dataset, what) for instance in series.slices), strict=True)
    if len(set(sizes)) > 1 or np.ptp(spacings, axis=0).max() > SAME_PIXEL_SPACING_MM:
        raise Refused(
            f"The slices of the {what} differ in size or pixel spacing. Export one reconstruction alone.",
            ReasonCode.GEOMETRY_UNUSABLE,
        )
    return stack, grid_of(stack, sizes[0], spacings[0], what)


def _read_slices(series: CtSeries, stack: Stack, grid: Grid) -> Floats:
    hu = np.empty((len(stack.order), *grid.shape[1:]), np.float32)
    places = iter(np.argsort(stack.order))
    with closing(Decoder()) as decoder:
        for instance in series.slices:
            dataset, planes = instance.dataset, instance.header.planes
            with reading(f"The pixel data of the {series.what} at z = {planes[0].position_mm[2]:.1f} mm"):
                frames = decoder.frames(dataset, len(planes)) if instance.frames is None else instance.frames
                for stored, rescale in zip(frames, rescales(dataset, series.what), strict=True):
                    to_hu(stored, rescale, dataset, out=hu[next(places)])
    return hu


def _resampled(hu: Floats, heights_mm: Values, wanted_mm: Values) -> Floats:
    """Interpolate linearly between slices. One that is already in place keeps its values."""
    result = np.empty((len(wanted_mm), *hu.shape[1:]), np.float32)
    for image, height, index in zip(result, wanted_mm, np.interp(wanted_mm, heights_mm, range(len(hu))), strict=True):
        nearest, below = round(index), int(index)
        if abs(heights_mm[nearest] - height) <= MAX_UNEVENNESS_MM or below == len(hu) - 1:
            image[:] = hu[nearest]
        else:
            image[:] = hu[below] + float(index - below) * (hu[below + 1] - hu[below])
    return result
