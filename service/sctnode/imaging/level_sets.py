"""A structure as a smooth field that is positive inside it, and such a field as contours, both finer than a voxel."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
import torch
from contourpy import contour_generator
from numpy.typing import NDArray
from torch import Tensor

from sctmodels.arrays.sampling import sample
from sctnode.imaging.contours import Points, Slab, Structure
from sctnode.imaging.volume import Floats, Grid, Matrix

_FAR_MM, _NEAR_MM = 50, 3
_BEND_MM = 3  # a sharper bend between planes is a step, which a curve would overshoot
_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_LOST_PIXELS = 1.5  # the area that the blur of interpolating takes from any closed contour; measured on circles
_END_MM = 0.2  # over this depth the field fades towards the end of a structure
_TIE_MM = 0.013
_TOUCHING_MM = 0.3  # between two slabs of one piece


@dataclass(frozen=True, eq=False)
class SignedDistance:
    """In each plane, the distance to the contour in mm. It is smooth between planes, and ends where the slabs do."""

    planes_mm: Tensor  # the distance, and its second difference from plane to plane
    patient_to_own: Matrix  # to a plane's column and row, and the height in mm
    knots_mm: NDArray[np.float64]  # ascending heights
    plane_at_knots: NDArray[np.float64]
    depth_at_knots_mm: NDArray[np.float64]  # along the normal, from the nearest end of a piece

    @classmethod
    def of(cls, structure: Structure, pixel_mm: float) -> "SignedDistance":
        shares, own = structure.plane_shares(pixel_mm)
        for image in shares:
            inside = image > 0.5
            within, without = (cv2.distanceTransform(each.view(np.uint8), cv2.DIST_L2, 5) for each in (inside, ~inside))
            # Within a pixel and a half of the contour, the shares of a pixel and its neighbours say where it runs.
            image += cv2.erode(image, _NEIGHBOURS) + cv2.dilate(image, _NEIGHBOURS) - 1.5
            image += np.maximum(within, 2) - np.maximum(without, 2)
        distances_mm = torch.from_numpy(shares).mul_(pixel_mm).clamp_(-_FAR_MM, _FAR_MM)
        bends_mm = torch.zeros_like(distances_mm)
        bends_mm[1:-1] = (distances_mm[2:] + distances_mm[:-2]).sub_(distances_mm[1:-1], alpha=2)
        to_own = np.linalg.inv(own.index_to_patient).astype(float)
        heights = np.array([slab.polygons[0].mean(0) for slab in structure.slabs]) @ to_own[2, :3] + to_own[2, 3]
        return cls(
            torch.stack([distances_mm, bends_mm.clamp_(-_BEND_MM, _BEND_MM)]), to_own, *_knots(heights, structure.slabs)
        )

    def at(self, own: Tensor) -> Tensor:
        """`own` is what `patient_to_own` gives, stacked in front of three axes."""
        column, row, height = own
        both = np.interp(height.numpy(), self.knots_mm, self.plane_at_knots + 1j * self.depth_at_knots_mm)  # one search
        plane, depth_mm = (torch.from_numpy(part.astype(np.float32)) for part in (both.real, both.imag))
        (level_mm, bend_mm), past = sample(self.planes_mm, torch.stack([plane, row, column])), plane.frac()
        # Straight lines from plane to plane would cut inside a round structure, and take 1 or 2% of its volume.
        level_mm.addcmul_(bend_mm, past * (past - 1), value=0.5).clamp_(-_NEAR_MM, _NEAR_MM)
        # Scaling leaves the last contour where it is, which taking the lesser of the two distances would not.
        fade = depth_mm.div_(_END_MM).clamp_(max=1)
        return torch.where(fade > 0, level_mm * fade, level_mm.abs().mul_(fade))


def _knots(heights_mm: NDArray[np.float64], slabs: tuple[Slab, ...]) -> NDArray[np.float64]:
    """Rows of heights, the plane at each, and the depth in its piece: a run of slabs with no gap."""
    bottoms = heights_mm - [slab.below_mm for slab in slabs]
    tops = heights_mm + [slab.above_mm for slab in slabs]
    knots = []
    for piece in np.split(np.arange(len(slabs)), np.flatnonzero(bottoms[1:] - tops[:-1] > _TOUCHING_MM) + 1):
        first, last = piece[0], piece[-1]
        # Of two slices that lie exactly on its ends, the lower one is inside.
        bottom, top, beyond = bottoms[first] - _TIE_MM, tops[last] - _TIE_MM, _TOUCHING_MM / 2
        inner = np.unique([bottom - beyond, *heights_mm[piece], (bottom + top) / 2, top + beyond])
        knots.append([inner, np.interp(inner, heights_mm[piece], piece), np.minimum(inner - bottom, top - inner)])
    return np.concatenate(knots, axis=1)


def zero_contours(level: Floats, grid: Grid, tolerance_mm: float, least_mm2: float) -> dict[int, tuple[Points, ...]]:
    """By slice, the polygons around where `level` is positive, with as few points as keep them within the tolerance.

    An island or a hole smaller than `least_mm2` gets none.
    """
    _, row_mm, column_mm = grid.spacing_mm
    # The slices are traced as one tall image, each in a frame that closes its contours.
    framed = np.pad(level, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
    rows, pixel_mm = framed.shape[1], np.array([column_mm, row_mm])
    lines = contour_generator(z=framed.reshape(-1, framed.shape[2]), line_type="Separate", corner_mask=False).lines(0)
    axes, found = (grid.index_to_patient[:3, :2] / pixel_mm).T, dict[int, tuple[Points, ...]]()
    for line in cast(list[Points], lines):
        index = int(line[0, 1] // rows)
        dense = ((line[:-1] - (1, index * rows + 1)) * pixel_mm).astype(np.float32)
        if (area := cv2.contourArea(dense)) < least_mm2:
            continue
        few = cv2.approxPolyDP(dense, min(tolerance_mm, area**0.5 / 20), closed=True)[:, 0]
        if len(few) > 2 and (kept := cv2.contourArea(few)):
            middle = few.mean(0)  # chords cut inside a curve, so the polygon is scaled back to its area
            points = (middle + (few - middle) * ((area + _LOST_PIXELS * row_mm * column_mm) / kept) ** 0.5) @ axes
            found[index] = (*found.get(index, ()), points + (grid.index_to_patient @ [0, 0, index, 1])[:3])
    return found
