"""Finding a Catphan in a scan of any grey scale: its model, where it lies, its roll and which way it faces."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, map_coordinates

from sctnode.commissioning.catphan.geometry import (
    BONES,
    CATPHANS,
    GAUGE_CIRCLE_MM,
    INSERT_CIRCLE_MM,
    INSERT_LENGTH_MM,
    INSERT_RADIUS_MM,
    PLASTIC_HU,
    RADIUS_MM,
    TEFLON,
    Catphan,
)
from sctnode.errors import Refused
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.volume import Floats, Matrix, Volume

Points = NDArray[np.float64]  # (x, y) in mm, along the last axis

_COARSEST_MM = (5.0, 2.1, 2.1)  # or a pin of 3 mm is lost
# Empirical, from the three real scans and from the patients' scans of tests/benchmarks/catphan.py.
_SEARCH_MM, _SURROUND_MM = 2.0, 15
_LEAST_DISC = 0.7  # the share of a disc of 200 mm that is solid, less the share of the ring around it
_LEAST_LIKENESS = 0.85  # the correlation between the circle of inserts and the published one
_CLEAR_HU = 150  # an insert that stands out by so much has a centre that can be measured
_LARGEST_MISFIT_MM = 3
_GAUGE_WITHIN_MM, _LEAST_GAUGE = 7, 0.08  # of Teflon's contrast
_SLAB_MM = 10
_DEGREES = np.arange(360)
_CIRCLE = np.c_[np.cos(np.radians(_DEGREES)), np.sin(np.radians(_DEGREES))]


@dataclass(frozen=True, eq=False)
class Located:
    """The scan is upright. A place in it is in mm from its first voxel."""

    scan: Volume
    phantom: Catphan
    centre_mm: Points
    z_mm: float
    roll_degrees: float  # clockwise, in the image
    facing: int  # 1 towards the head, -1 towards the feet

    @property
    def _turn(self) -> Matrix:
        cos, sin = np.cos(np.radians(self.roll_degrees)), np.sin(np.radians(self.roll_degrees))
        return np.array([[cos * self.facing, -sin], [sin * self.facing, cos]])

    def place(self, in_phantom_mm: Points) -> Points:
        return self.centre_mm + in_phantom_mm @ self._turn.T

    @property
    def phantom_to_patient(self) -> Matrix:
        to_scan = np.diag([1.0, 1.0, self.facing, 1.0])
        to_scan[:2, :2], to_scan[:3, 3] = self._turn, (*self.centre_mm, self.z_mm)
        grid = self.scan.grid
        return grid.index_to_patient / [*grid.spacing_mm[::-1], 1] @ to_scan

    def slices(self, in_phantom_z_mm: float, thickness_mm: float = _SLAB_MM) -> Floats:
        """Those within a slab around that place, which may be none."""
        ends_mm = self.z_mm + self.facing * in_phantom_z_mm + np.array([-0.5, 0.5]) * thickness_mm
        start, stop = np.ceil(ends_mm / self.scan.grid.spacing_mm[0]).clip(min=0).astype(int)
        return self.scan.hu[start:stop]


def values_at(image: Floats, points_mm: Points, scan: Volume) -> NDArray:
    """Of one slice, or of a mean of slices."""
    at = np.moveaxis(points_mm[..., ::-1] / scan.grid.spacing_mm[1:], -1, 0)
    return map_coordinates(image, at, order=1, mode="nearest")


def centre_of(image: Floats, near_mm: Points, radius_mm: float, scan: Volume) -> tuple[Points, float]:
    """The centre of a bright or dark rod of that radius within a few millimetres, and its contrast at the peak."""
    reach_mm = radius_mm + 3.5
    offsets_mm = np.moveaxis(np.mgrid[-reach_mm:reach_mm:81j, -reach_mm:reach_mm:81j], 0, -1)
    distance_mm = np.linalg.norm(offsets_mm, axis=-1)
    for _ in range(3):
        values = gaussian_filter(values_at(image, near_mm + offsets_mm, scan), 0.4 / (reach_mm / 40))
        values = (values - np.median(values[distance_mm > reach_mm - 1])) * (distance_mm < reach_mm)
        contrast = float(max(values.min(), values.max(), key=abs))
        weights = (values / (contrast or 1)).clip(0.3, 0.7) - 0.3 + 1e-9  # its edge counts, and no noise inside or out
        near_mm = near_mm + np.average(offsets_mm.reshape(-1, 2), 0, weights.ravel())
    return near_mm, contrast


def locate(scan: Volume) -> Located:
    scan = Reorientation.upright(scan.grid).of(scan)
    if any(np.greater(scan.grid.spacing_mm, _COARSEST_MM)):
        raise Refused("The scan is too coarse for a Catphan's analysis. Use slices of up to 5 mm and pixels of 2 mm.")
    discs = _discs(scan)
    if not discs:
        raise _no_catphan("no slice shows a round body of 200 mm")
    rough = _by_inserts(scan, discs)
    found, teflon_contrast = _refined(_with_height(rough))
    return replace(found, phantom=_model(found, teflon_contrast))


def _discs(scan: Volume) -> dict[int, Points]:
    """For each slice that shows the phantom's outline, its centre to a millimetre or two. A couch may touch it."""
    extent_mm = np.multiply(scan.grid.shape[:0:-1], scan.grid.spacing_mm[:0:-1])
    size = np.maximum(np.rint(extent_mm / _SEARCH_MM), 1).astype(int)
    small = np.stack([cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA) for image in scan.hu])
    sample = small[:, ::2, ::2]
    threshold = np.mean(np.quantile(sample, (0.02, 0.98)))
    for _ in range(5):  # halfway between air and plastic, whatever else is in the scan
        if not (sample > threshold).any():
            return {}
        threshold = (np.median(sample[sample > threshold]) + np.median(sample[sample <= threshold])) / 2
    reach = round((RADIUS_MM + _SURROUND_MM) / _SEARCH_MM)
    radius_mm = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1]) * _SEARCH_MM
    inside, around = radius_mm < RADIUS_MM, (radius_mm > RADIUS_MM) & (radius_mm < RADIUS_MM + _SURROUND_MM)
    kernel = (inside / inside.sum() - around / around.sum()).astype(np.float32)
    found = {}
    for index, image in enumerate(small):
        fit = cv2.filter2D((image > threshold).astype(np.float32), -1, kernel, borderType=cv2.BORDER_CONSTANT)
        if fit.max() > _LEAST_DISC:
            best = np.argwhere(fit > fit.max() - 0.01).mean(0)[::-1]
            found[index] = (best + 0.5) * extent_mm / size - np.array(scan.grid.spacing_mm[:0:-1]) / 2
    return found


def _standardised(profiles: NDArray) -> NDArray:
    centred = profiles - profiles.mean(-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-9)


def _by_inserts(scan: Volume, discs: dict[int, Points]) -> Located:
    """The slice, roll and mirroring at which the circle of inserts is most like a published one."""
    rings_mm = _CIRCLE * (INSERT_CIRCLE_MM + np.arange(-2, 3))[:, None, None]
    circles = [values_at(scan.hu[index], centre + rings_mm, scan).mean(0) for index, centre in discs.items()]
    spectra, half_degrees = (
        np.fft.rfft(_standardised(np.array(circles))),
        np.degrees(INSERT_RADIUS_MM / INSERT_CIRCLE_MM),
    )
    best, found = 0.0, None
    for phantom in CATPHANS[1:]:  # the 503 has the 504's inserts
        for facing in (1, -1):
            expected = np.zeros(len(_DEGREES))
            for hole in phantom.holes:
                apart = (_DEGREES - 90 - facing * (hole.degrees - 90) + 180) % 360 - 180
                expected += (half_degrees + 0.3 - np.abs(apart)).clip(0, 1) * (hole.nominal_hu - PLASTIC_HU)
            likeness = np.fft.irfft(spectra * np.fft.rfft(_standardised(expected)).conj())
            if likeness.max() > best:
                row, roll = np.unravel_index(likeness.argmax(), likeness.shape)
                best, (index, centre) = float(likeness.max()), list(discs.items())[row]
                found = Located(scan, phantom, centre, index * scan.grid.spacing_mm[0], float(roll), facing)
    if found is None or best < _LEAST_LIKENESS:
        raise _no_catphan("no slice shows the circle of inserts")
    return found


def _with_height(rough: Located) -> Located:
    """Halfway between the ends of the Teflon insert."""
    scan, slice_mm = rough.scan, rough.scan.grid.spacing_mm[0]
    teflon, around = (rough.place(TEFLON.centre_mm + radius_mm * _CIRCLE[::10]) for radius_mm in (2, 10))
    profile = [values_at(image, teflon, scan).mean() - np.median(values_at(image, around, scan)) for image in scan.hu]
    # Neither a blank slice nor one beyond the scan tells where the insert ends.
    shown = np.flatnonzero(np.ptp(scan.hu[:, ::4, ::4], axis=(1, 2)))[[0, -1]] * slice_mm
    heights_mm = rough.z_mm + np.arange(-2 * INSERT_LENGTH_MM, 2 * INSERT_LENGTH_MM, 0.1)
    fine = np.interp(heights_mm, np.arange(len(profile)) * slice_mm, profile)
    outside_mm = heights_mm[(fine < fine[len(fine) // 2] / 2) & (heights_mm > shown[0]) & (heights_mm < shown[1])]
    below, above = outside_mm[outside_mm < rough.z_mm], outside_mm[outside_mm > rough.z_mm]
    if not (len(below) and len(above)):
        raise Refused("The scan does not show both ends of the inserts. Centre the phantom, and scan it again.")
    return replace(rough, z_mm=float(below.max() + above.min()) / 2)


def _refined(rough: Located) -> tuple[Located, float]:
    """The rigid fit of the inserts' centres, and Teflon's contrast."""
    image, phantom = rough.slices(0).mean(0), rough.phantom
    clear = [hole for hole in phantom.holes if abs(hole.nominal_hu - PLASTIC_HU) > _CLEAR_HU]
    expected = rough.place(np.array([hole.centre_mm for hole in clear]))
    centres, contrasts = zip(*(centre_of(image, near, INSERT_RADIUS_MM, rough.scan) for near in expected), strict=True)
    before, after = (np.array(points) @ [1, 1j] for points in (expected - rough.centre_mm, centres))
    turn = np.angle(np.vdot(before - before.mean(), after - after.mean()))
    centre = after.mean() - before.mean() * np.exp(1j * turn)
    if np.abs(after - centre - before * np.exp(1j * turn)).max() > _LARGEST_MISFIT_MM:
        raise Refused(
            f"The inserts lie over {_LARGEST_MISFIT_MM} mm from where a Catphan has them. Either the scan is badly "
            "distorted, or this is another phantom."
        )
    roll = (rough.roll_degrees + float(np.degrees(turn)) + 180) % 360 - 180
    found = replace(rough, centre_mm=np.array([centre.real, centre.imag]), roll_degrees=roll)
    return found, contrasts[clear.index(TEFLON)]


def _model(found: Located, teflon_contrast: float) -> Catphan:
    """Only the 604 has bone inserts. The 503 and the 504 have their line pairs on opposite sides of the inserts."""
    if BONES[0] in found.phantom.inserts:
        return found.phantom
    on, beside = (found.place(_CIRCLE * radius_mm) for radius_mm in (GAUGE_CIRCLE_MM, GAUGE_CIRCLE_MM - 9))

    def gauge(phantom: Catphan) -> float:
        images = found.slices(phantom.gauge_z_mm, 2 * _GAUGE_WITHIN_MM)
        rings = ([np.quantile(values_at(image, at, found.scan), 0.8) for at in (on, beside)] for image in images)
        return max((bright - plain for bright, plain in rings), default=0)

    with_gauge = [phantom for phantom in CATPHANS[:2] if gauge(phantom) > _LEAST_GAUGE * teflon_contrast]
    if len(with_gauge) != 1:
        raise Refused(
            "The scan shows a Catphan's inserts, but no line pairs 30 mm from them, as a 503 or a 504 has. "
            "Scan a longer part of the phantom. Other models than the 503, 504 and 604 are not analysed."
        )
    return with_gauge[0]


def _no_catphan(why: str) -> Refused:
    return Refused(f"This is no scan of a Catphan 503, 504 or 604: {why}. Scan the whole phantom along the couch.")
