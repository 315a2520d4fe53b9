"""The inserts' values, the uniformity and the distances in a Catphan that has been located."""

import numpy as np
from numpy.typing import NDArray

from sctnode.commissioning.catphan.geometry import CENTRE, PIN_RADIUS_MM, PINS_MM, RADIUS_MM, SIDES
from sctnode.commissioning.catphan.locating import Located, Points, centre_of

INSERT_ROI_MM, UNIFORM_ROI_MM = 5, 10  # radii
_INSERT_SLAB_MM = 5
_FROM_AXIS_MM = 53  # of the outer ROIs in the uniform module
_LEAST_PIN = 0.1  # of the step from air to the phantom
_SOLID = 0.5  # of that step, which nearly every voxel has in a slice that is whole
_MODULE_RING_MM, _HOUSING_RING_MM = (0, 70), (80, 94)


def _roi(found: Located, slices: NDArray, centre_mm: Points, radius_mm: float, hole_mm: float = 0) -> NDArray:
    """The values in a circle or a ring, for each slice."""
    (_, rows, columns), (_, row_mm, column_mm) = found.scan.grid.shape, found.scan.grid.spacing_mm
    y, x = np.ogrid[:rows, :columns]
    distance_mm = np.hypot(x * column_mm - centre_mm[0], y * row_mm - centre_mm[1])
    return slices[:, (distance_mm >= hole_mm) & (distance_mm <= radius_mm)]


def inserts_hu(found: Located) -> dict[str, float]:
    """Medians, since a scanner that clips its values would shift the mean of air."""
    slices = found.slices(0, _INSERT_SLAB_MM)
    return {
        insert.name: float(np.median(_roi(found, slices, found.place(insert.centre_mm), INSERT_ROI_MM)))
        for insert in found.phantom.inserts
    }


def air_and_plastic(found: Located) -> tuple[float, float]:
    return inserts_hu(found)["Air"], float(np.median(_roi(found, found.slices(0), found.centre_mm, RADIUS_MM / 2)))


def plain_plastics(found: Located, in_phantom_z_mm: NDArray) -> NDArray:
    """The medians of the modules and of the housing at each height, or in the slice that is nearest."""
    at = (found.z_mm + found.facing * in_phantom_z_mm) / found.scan.grid.spacing_mm[0]
    slices = found.scan.hu[np.rint(at).clip(0, len(found.scan.hu) - 1).astype(int)]
    rings = (_roi(found, slices, found.centre_mm, outer, inner) for inner, outer in (_MODULE_RING_MM, _HOUSING_RING_MM))
    return np.stack([np.median(values, 1) for values in rings], 1)


def uniform_rois(found: Located) -> dict[str, Points]:
    """They lie as the image does, since an imager's faults do not turn with the phantom."""
    ways = zip((CENTRE, *SIDES), ((0, 0), (0, -1), (1, 0), (0, 1), (-1, 0)), strict=True)
    return {name: found.centre_mm + _FROM_AXIS_MM * np.array(way) for name, way in ways}


def uniformity(found: Located) -> tuple[dict[str, float], float | None]:
    """The mean of each ROI in the uniform module, and the noise in its centre. Neither, if the scan ends before it."""
    slices, (air, plastic) = found.slices(found.phantom.uniform_z_mm), air_and_plastic(found)
    rois = {name: _roi(found, slices, centre_mm, UNIFORM_ROI_MM) for name, centre_mm in uniform_rois(found).items()}
    # At its ends, a CBCT's field of view narrows, and its slices may be blank.
    whole = np.all([(values > air + _SOLID * (plastic - air)).mean(1) > 0.99 for values in rois.values()], 0)
    if not whole.any():
        return {}, None
    noise_hu = float(np.sqrt(rois[CENTRE][whole].var(axis=1).mean()))
    return {name: float(values[whole].mean()) for name, values in rois.items()}, noise_hu


def distances_mm(found: Located) -> dict[str, float]:
    """Between neighbouring pins, of air or Teflon. A side is left out if one of its pins cannot be seen."""
    image, (air, plastic) = found.slices(0).mean(0), air_and_plastic(found)
    pins = [centre_of(image, near, PIN_RADIUS_MM, found.scan) for near in found.place(PINS_MM)]
    return {
        side: float(np.linalg.norm(start[0] - end[0]))
        for side, start, end in zip(SIDES, pins, pins[1:] + pins[:1], strict=True)
        if min(abs(start[1]), abs(end[1])) > _LEAST_PIN * (plastic - air)
    }
