"""The phantoms as their maker lays them out, and a CT drawn from that.

The phantom's frame is the patient's of a head-first scan with the phantom hanging level from its case, facing the
gantry. Its origin is the middle of the module with the inserts. Angles run from +x towards +y, which is down.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sctnode.imaging.volume import AIR_HU, Grid, Volume

RADIUS_MM, MODULE_RADIUS_MM = 100, 75
INSERT_CIRCLE_MM, INSERT_RADIUS_MM, INSERT_LENGTH_MM = 58.5, 6.1, 25
PLASTIC_HU = 80  # about what surrounds the inserts; the maker states no value
PIN_DISTANCE_MM, PIN_RADIUS_MM = 50, 1.5
PINS_MM = PIN_DISTANCE_MM / 2 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])  # clockwise from the top left
SIDES, CENTRE = ("Top", "Right", "Bottom", "Left"), "Centre"
GAUGE_CIRCLE_MM = 47  # of the line pairs
_LINE_PAIRS, _GAUGE_HU = 21, 900


@dataclass(frozen=True)
class Insert:
    name: str
    degrees: float
    nominal_hu: float

    @property
    def centre_mm(self) -> NDArray[np.float64]:
        return INSERT_CIRCLE_MM * np.array([np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))])


TEFLON = Insert("Teflon", -60, 990)
_PLASTICS = (
    Insert("Air", -90, AIR_HU),
    Insert("PMP", -120, -200),
    Insert("LDPE", 180, -100),
    Insert("Polystyrene", 120, -35),
    Insert("Acrylic", 60, 120),
    Insert("Delrin", 0, 340),
    TEFLON,
)
BONES = Insert("Bone 20%", 30, 240), Insert("Bone 50%", -150, 725)
LOWER_AIR = Insert("Lower air", 90, AIR_HU)  # it helps to find the phantom, and is not reported


@dataclass(frozen=True)
class Catphan:
    model: str
    inserts: tuple[Insert, ...]
    gauge_z_mm: float
    uniform_z_mm: float

    @property
    def holes(self) -> tuple[Insert, ...]:
        return (*self.inserts, LOWER_AIR)


CATPHANS = (
    Catphan("503", _PLASTICS, -30, -110),
    Catphan("504", _PLASTICS, 30, -65),
    Catphan("604", _PLASTICS + BONES, 40, -80),
)


def drawn(phantom: Catphan, grid: Grid, modules_hu: ArrayLike = PLASTIC_HU, housing_hu: ArrayLike = 10) -> Volume:
    """A CT of the phantom with nominal values, on a grid in the phantom's frame. The phantom has no ends.

    The plain plastics take one value each, or one for each slice.
    """
    steps, matrix = np.ogrid[tuple(map(slice, grid.shape))][::-1], grid.index_to_patient.astype(np.float32)
    x, y, z = (
        sum(by * step.astype(np.float32) for by, step in zip(row[:3], steps, strict=True) if by) + row[3]
        for row in matrix[:3]
    )
    slice_mm, pixel_mm, _ = grid.spacing_mm
    hu = np.full(grid.shape, AIR_HU, np.float32)

    def rod(value_hu: ArrayLike, centre_mm: NDArray, radius_mm: float, length_mm: float = 1e4) -> None:
        across = ((radius_mm - np.hypot(x - centre_mm[0], y - centre_mm[1])) / pixel_mm + 0.5).clip(0, 1)
        along = ((length_mm / 2 - np.abs(z)) / slice_mm + 0.5).clip(0, 1)
        hu[:] += (np.reshape(value_hu, (-1, 1, 1)).astype(np.float32) - hu) * (across * along).astype(np.float32)

    axis = np.zeros(2)
    rod(housing_hu, axis, RADIUS_MM)
    rod(modules_hu, axis, MODULE_RADIUS_MM)
    for hole in phantom.holes:
        rod(hole.nominal_hu, hole.centre_mm, INSERT_RADIUS_MM, INSERT_LENGTH_MM)
    for pin in PINS_MM:
        rod(AIR_HU, pin, PIN_RADIUS_MM, INSERT_LENGTH_MM)
    on_gauge = (np.abs(np.hypot(x, y) - GAUGE_CIRCLE_MM) < 2.5) & (np.cos(_LINE_PAIRS * np.arctan2(y, x)) > 0)
    hu[np.broadcast_to(on_gauge & (np.abs(z - phantom.gauge_z_mm) <= max(slice_mm / 2, 1)), hu.shape)] = _GAUGE_HU
    return Volume(hu, grid)
