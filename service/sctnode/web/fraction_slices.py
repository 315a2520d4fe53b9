"""One axial slice of a fraction, with the dose and the contours of that day and of the plan."""

from base64 import b64encode
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_erosion, map_coordinates

from sctnode.dose.stored_doses import StoredDose
from sctnode.imaging.contours import Points, Structure, outlines
from sctnode.imaging.review import Review
from sctnode.imaging.volume import Floats, Grid

SKIN_HU = -500
COUCH_MM = 4  # what is thinner than twice this, as a couch top or a mask is, does not widen the picture
MARGIN_MM = 16
DOSE_STEPS = 30_000


@dataclass(frozen=True)
class SliceStructure:
    name: str
    colour: tuple[int, ...]
    is_target: bool
    z_mm: float  # of its planned middle
    planned: list[list[float]]  # closed lines as x, y, x, y... in mm
    today: list[list[float]] | None  # None if it stays as it was planned


@dataclass(frozen=True)
class FractionSlice:
    """Its images are little-endian int16 in base64. Lengths are in mm, in the planning CT's patient coordinates."""

    z_mm: float
    z_range_mm: tuple[float, float]
    spacing_mm: tuple[float, ...]
    shape: tuple[int, ...]
    corner_mm: tuple[float, float]  # x and y of the first pixel's outer corner
    seen: bool  # some of it lies in the CBCT's field of view
    planning_hu: str
    synthetic_hu: str
    planned_dose: str | None
    todays_dose: str | None
    gy_per_step: float
    planned_max_gy: float  # of one fraction, in any slice
    structures: tuple[SliceStructure, ...]


def fraction_slice(review: Review, dose: StoredDose | None, z_mm: float | None) -> FractionSlice:
    """The slice nearest to `z_mm`, or else that through the first target."""
    grid, drawn = review.grid, [each for each in review.structures if each.slabs]
    along = review.planning_box[0]
    middle = (np.array(grid.shape[:0:-1]) - 1) / 2
    heights_mm = np.array([grid.index_to_patient[2] @ [*middle, z, 1] for z in range(along.start, along.stop)])
    if z_mm is None:
        z_mm = next((_middle_mm(each) for each in drawn if each.is_target), float(np.median(heights_mm)))
    nearest = int(np.abs(heights_mm - z_mm).argmin())
    z = along.start + nearest
    planning, synthetic = review.planning[z], review.synthetic[z]
    rows, columns = _around_the_patient(np.maximum(planning, synthetic) > SKIN_HU, grid)
    plane = grid.cropped((slice(z, z + 1), rows, columns))
    todays = {each.structure.number: each.structure for each in review.todays}
    gy_per_step = max(float(dose.planned.max()), float(dose.today.max()), 1e-6) / DOSE_STEPS if dose else 0
    x_mm, y_mm, *_ = (plane.index_to_patient @ [-0.5, -0.5, 0, 1]).tolist()
    return FractionSlice(
        z_mm=float(heights_mm[nearest]),
        z_range_mm=(float(heights_mm.min()), float(heights_mm.max())),
        spacing_mm=grid.spacing_mm,
        shape=plane.shape[1:],
        corner_mm=(x_mm, y_mm),
        seen=bool(review.field_of_view[z].any()),
        planning_hu=_encoded(planning[rows, columns]),
        synthetic_hu=_encoded(synthetic[rows, columns]),
        planned_dose=_encoded(_on(plane, dose.planned, dose.grid) / gy_per_step) if dose else None,
        todays_dose=_encoded(_on(plane, dose.today, dose.grid) / gy_per_step) if dose else None,
        gy_per_step=gy_per_step,
        planned_max_gy=float(dose.planned.max()) if dose else 0,
        structures=tuple(
            SliceStructure(
                each.name,
                each.colour,
                each.is_target,
                _middle_mm(each),
                _lines(each, plane),
                _lines(todays[each.number], plane) if each.number in todays else None,
            )
            for each in drawn
        ),
    )


def _middle_mm(structure: Structure) -> float:
    return float(structure.slabs[len(structure.slabs) // 2].polygons[0][:, 2].mean())


def _around_the_patient(matter: NDArray[np.bool_], grid: Grid) -> tuple[slice, ...]:
    pixel_mm = grid.spacing_mm[2]
    body = np.argwhere(binary_erosion(matter, iterations=max(round(COUCH_MM / pixel_mm), 1)))
    if not body.size:
        return tuple(slice(0, size) for size in matter.shape)
    margin = round(MARGIN_MM / pixel_mm)
    low, high = (body.min(0) - margin).clip(0), np.minimum(body.max(0) + margin + 1, matter.shape)
    return tuple(map(slice, low.tolist(), high.tolist()))


def _on(plane: Grid, values: Floats, grid: Grid) -> Floats:
    row, column = np.indices(plane.shape[1:])
    matrix = np.linalg.inv(grid.index_to_patient) @ plane.index_to_patient
    at = [matrix[axis, 0] * column + matrix[axis, 1] * row + matrix[axis, 3] for axis in (2, 1, 0)]
    return map_coordinates(values, at, order=1)


def _lines(structure: Structure, plane: Grid) -> list[list[float]]:
    return [points[:, :2].round(1).ravel().tolist() for points in _polygons(structure, plane)]


def _polygons(structure: Structure, plane: Grid) -> list[Points]:
    normal = plane.index_to_patient[:3, 2] / plane.spacing_mm[0]
    if abs(normal @ structure.normal) < 1 - 1e-6:  # it was drawn on planes of its own
        return outlines(structure.mask(plane)[0], plane, 0)
    height_mm = plane.index_to_patient[:3, 3] @ structure.normal
    for slab in structure.slabs:
        if -slab.below_mm <= height_mm - slab.polygons[0][0] @ structure.normal < slab.above_mm:
            return list(slab.polygons)
    return []


def _encoded(image: NDArray) -> str:
    return b64encode(np.rint(image).astype("<i2").tobytes()).decode()
