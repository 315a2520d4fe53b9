"""Review images that need no conversion."""

from dataclasses import replace

import numpy as np

from sctnode.imaging.contours import Slab, Structure
from sctnode.imaging.review import CalibrationMaps, Review, TodaysOutline
from sctnode.imaging.volume import Grid

SHAPE, SPACING_MM = (20, 40, 60), (3.0, 2.0, 1.0)


def box_structure(name, low_mm, high_mm, kind="PTV"):
    """Corners as (x, y, z). Its planes lie 3 mm apart."""
    (left, front, bottom), (right, back, top) = low_mm, high_mm
    corners = [(left, front), (right, front), (right, back), (left, back)]
    slabs = [Slab((np.array([(x, y, z) for x, y in corners]),), 1.5, 1.5) for z in np.arange(bottom + 1.5, top, 3)]
    return Structure(1, name, kind, (255, 0, 0), np.array([0.0, 0, 1]), tuple(slabs))


def numbered_review(structure_name="PTV"):
    """The synthetic CT's value tells the voxel: 1000 z + 10 y + x // 10."""
    z, y, x = np.indices(SHAPE)
    synthetic = (1000 * z + 10 * y + x // 10).astype(np.int16)
    target = box_structure(structure_name, (0, -20, -6), (10, 0, 9))
    layers = synthetic + 1, synthetic, synthetic - 50, np.full(SHAPE, 7, np.int16), x >= 5
    return Review(Grid.axial(SHAPE, SPACING_MM), *layers, -1000.0, 0.0, (target,))


def with_todays_contours(review):
    """All has moved 6 mm to the patient's left, and the target's contour of today is doubtful."""
    shift = np.zeros((3, 4, 4, 4), np.int16)
    shift[2] = 60
    today = box_structure(review.structures[0].name, (6, -20, -6), (16, 0, 9))
    return replace(review, todays=(TodaysOutline(today, doubtful=True),), shift=shift)


def with_maps(review):
    """In voxels of 2 x 2 x 4. The change is +200 HU on the patient's right and -100 on the left.

    The correction tells the voxel, less the outermost: 2 z + 4 y - 8 x.
    """
    z, y, x = np.indices((8, 18, 14))
    correction = 2 * (2 * z + 2.5) + 4 * (2 * y + 2.5) - 8 * (4 * x + 1.5)
    change = np.where(x < 7, 200, -100)
    maps = CalibrationMaps(np.s_[2:18, 2:38, 0:56], change.astype(np.int16), correction.astype(np.int16))
    return replace(review, maps=maps)
