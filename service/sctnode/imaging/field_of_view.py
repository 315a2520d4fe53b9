"""The shape of what a CBCT has seen: a cylinder, perhaps off centre, that narrows at both ends.

Padding is as dark as air, so no single voxel tells. The shape is fitted to all that differs from the padding.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from sctnode.errors import Refused
from sctnode.imaging.volume import Floats, Mask, Volume
from sctnode.reasons import ReasonCode

# Empirical values. tests/unit/imaging/test_field_of_view.py has the shapes that they must tell apart.
# Grey values are the CBCT's own, counted from its padding.
_DATA_DIFFERS_BY = 0.75  # grey values: under one stored step, and over rounding
_BLANK_SLICE_SHARE = 0.002  # of a slice's pixels: one with fewer data is blank
_FEWEST_SLICES = 5
_UNCUT_SHARE = 0.97  # of the image's inscribed circle: data that fill more were not cut short of it
_SHORTEST_CUT_SHARE = 0.15  # of a circle's length, which the outline must follow
_ARC_PARTS, _ARC_STARTS = (1, 2, 3, 5, 10), 24  # circles are fitted to these parts of the outline, from so many starts
_OVERHANG_PIXELS = 1.5  # by which the outline may stand out of a circle
_FAINT = 200  # grey values: the edge of skin is under this, and the tissue below it over twice this
_UNDER_THE_SKIN_MM = 4  # and two pixels more
_SKIN_SHARE = 0.7  # of the outline on a circle, which must fade as skin does
_LARGEST_LOSS_MM = 15  # planned tissue farther than this from any data was cut off, not lost
_CUT_OFF_SHARE = 0.002  # of a slice's pixels: so much of such tissue shows a cut
_END_STEP_MM, _END_GROWN_SHARE = 3, 0.95  # an end narrows while a slice has under this share of the area so far inward
_END_PART = 5  # and for at most this part of the scan's length


def _hull(image: Mask) -> Mask:
    outlines, _ = cv2.findContours(image.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(image.shape, np.uint8)
    if outlines:
        cv2.fillConvexPoly(filled, cv2.convexHull(np.concatenate(outlines)), 1)
    return filled.view(np.bool_)


@dataclass(frozen=True)
class _Circle:
    """In mm from the first pixel, as (y, x)."""

    centre_mm: NDArray[np.float64]
    radius_mm: float
    followed_mm: NDArray[np.float64]  # the points of an outline that lie on it
    share: float  # of its length, which they cover


def _best_circle(hull: Mask, pixel_mm: tuple[float, ...]) -> _Circle | None:
    """The circle around `hull` that its outline follows longest, if it does so for long."""
    outline = cv2.findContours(hull.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0]
    points = outline[:, 0, ::-1] * np.array(pixel_mm)
    steps = np.linalg.norm(points - np.roll(points, 1, 0), axis=1)
    terms, squares = np.c_[2 * points, np.ones(len(points))], (points**2).sum(1)
    tolerance_mm, count, circles = max(pixel_mm), len(points), []
    # Arcs of the outline, and pairs of opposite arcs, as when both shoulders are cut.
    spans = [np.arange(count // part + 3) for part in _ARC_PARTS]
    for span in (*spans, *(np.r_[short, short + count // 2] for short in spans[-2:])):
        for start in range(0, count, max(count // _ARC_STARTS, 1)):
            arc = (start + span) % count
            centre = np.linalg.lstsq(terms[arc], squares[arc])[0][:2]
            distances = np.linalg.norm(points - centre, axis=1)
            radius = float(distances[arc].mean())
            on = abs(distances - radius) < tolerance_mm
            if distances.max() < radius + _OVERHANG_PIXELS * tolerance_mm:
                circles.append(_Circle(centre, radius, points[on], steps[on].sum() / (2 * np.pi * radius)))
    best = max(circles, key=lambda circle: circle.share, default=None)
    return best if best and best.share > _SHORTEST_CUT_SHARE else None


def _is_skin(circle: _Circle, brightest: Floats, pixel_mm: tuple[float, ...]) -> bool:
    """Whether the outline on this circle is skin, which fades into the air.

    A cut is either abrupt or runs through air.
    """

    def at_depth(mm: float) -> Floats:
        points = circle.followed_mm + (circle.centre_mm - circle.followed_mm) * mm / circle.radius_mm
        return brightest[tuple((points / pixel_mm).round().astype(int).T)]

    fading = (at_depth(0) < _FAINT) & (at_depth(_UNDER_THE_SKIN_MM + 2 * max(pixel_mm)) > 2 * _FAINT)
    return bool(fading.mean() > _SKIN_SHARE)


def _cross_section(data: Mask, brightest: Floats, planned: Callable[[], Mask], pixel_mm: tuple[float, ...]) -> Mask:
    """The widest cross-section, from all slices laid over each other. `brightest` is measured from the padding."""
    y_mm, x_mm = (np.arange(size) * step for size, step in zip(data.shape, pixel_mm, strict=True))

    def disc(centre_mm: NDArray[np.float64], radius_mm: float) -> Mask:
        return np.hypot(y_mm[:, None] - centre_mm[0], x_mm - centre_mm[1]) <= radius_mm

    hull, middle_mm = _hull(data), np.array([y_mm[-1], x_mm[-1]]) / 2
    native = disc(middle_mm, middle_mm.min()) | hull
    if hull.sum() > _UNCUT_SHARE * native.sum():
        return hull
    circle = _best_circle(hull, pixel_mm)
    cut = disc(circle.centre_mm, circle.radius_mm) | hull if circle else hull
    if circle and not _is_skin(circle, brightest, pixel_mm):
        return cut
    missing = planned() & native & (distance_transform_edt(~hull, pixel_mm) > _LARGEST_LOSS_MM)
    return cut if missing.mean() > _CUT_OFF_SHARE else native


def find_field_of_view(cbct: Volume, planned_tissue: Callable[[], Mask]) -> Mask:
    """The voxels of the CBCT that were measured.

    Where a scanner has clipped all air to the padding value, the data cannot tell air from a cut. Only then is
    `planned_tissue` called, for where any slice of the planning CT has tissue, on the CBCT's rows and columns.
    """
    slice_mm, *pixel_mm = cbct.grid.spacing_mm
    corners = np.median(cbct.hu[:, [0, 0, -1, -1], [0, -1, 0, -1]], axis=1)
    data = np.stack([abs(image - corner) > _DATA_DIFFERS_BY for image, corner in zip(cbct.hu, corners, strict=True)])
    filled = np.flatnonzero(np.array([np.count_nonzero(image) for image in data]) > _BLANK_SLICE_SHARE * data[0].size)
    if len(filled) < _FEWEST_SLICES:
        raise Refused(
            f"The CBCT is blank: fewer than {_FEWEST_SLICES} slices hold an image. Export it again from the linac.",
            ReasonCode.SERIES_INCOMPLETE,
        )
    first, last = int(filled[0]), int(filled[-1])
    if blank := last + 1 - first - len(filled):
        raise Refused(
            f"The CBCT has {blank} blank slices between others. Export it again from the linac.",
            ReasonCode.SERIES_INCOMPLETE,
        )
    brightest = cbct.hu[first : last + 1].max(0) - np.median(corners[first : last + 1])
    seen = np.zeros(data.shape, np.bool_)
    seen[first : last + 1] = _cross_section(data.max(0), brightest, planned_tissue, tuple(pixel_mm))
    ahead = max(round(_END_STEP_MM / slice_mm), 1)
    for end, inward in ((first, 1), (last, -1)):
        hull = _hull(data[end])
        for index in range(end, end + inward * ((last - first) // _END_PART), inward):
            hull = _hull(hull | data[index])
            if hull.sum() > _END_GROWN_SHARE * _hull(hull | data[np.clip(index + inward * ahead, first, last)]).sum():
                break
            seen[index] &= hull
    # The outermost voxels can be part padding.
    inner = np.zeros_like(seen)
    for index in range(first + 1, last):
        inner[index] = cv2.erode((seen[index - 1] & seen[index + 1]).view(np.uint8), np.ones((3, 3), np.uint8))
    return inner
