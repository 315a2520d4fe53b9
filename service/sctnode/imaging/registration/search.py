"""Where to start: every shift of the CBCT over the planning CT at once, by Fourier transform."""

import itertools

import numpy as np
from scipy import fft, ndimage

from sctnode.imaging.registration.pyramid import Level, LevelPair, transformed, values_at
from sctnode.imaging.volume import Floats, Grid, Matrix

# Empirical values. tests/benchmarks/registration.py measures the accuracy that they give.
LEAST_SHARED_DETAIL = 0.1  # Of the smaller scan's. A shift at which they share less is discounted.
FAINTEST = 0.02  # Contrast, as a share of tissue's density, below which detail is not amplified.


def starting_points(pair: LevelPair, turn: Matrix, count: int) -> list[Matrix]:
    """The best distinct CBCT-to-planning matrices that have the rotation `turn`, best first."""
    cbct = _on_patient_axes(pair.cbct, turn)
    planning = _on_patient_axes(pair.planning, np.eye(4))
    evidence = _evidence(cbct, planning)
    peaks = np.argwhere((evidence == ndimage.maximum_filter(evidence, 3)) & (evidence > 0))
    starts = []
    for peak in peaks[np.argsort(-evidence[tuple(peaks.T)], kind="stable")[:count]]:
        shift = np.eye(4)
        shift[:3, 3] = (peak + 1 - cbct.grid.shape)[::-1]
        starts.append(planning.grid.index_to_patient @ shift @ np.linalg.inv(cbct.grid.index_to_patient) @ turn)
    return starts


def _detail(level: Level) -> Floats:
    """Local contrast at an even strength, which neither the grey scale nor shading changes."""
    weight = np.maximum(ndimage.gaussian_filter(level.seen, 1), 1e-3)
    contrast = level.density - ndimage.gaussian_filter(level.density * level.seen, 1) / weight
    power = ndimage.gaussian_filter(contrast**2 * level.seen, 1) / weight
    return contrast / np.sqrt(power + FAINTEST**2)


def _on_patient_axes(level: Level, turn: Matrix) -> Level:
    index_to_turned = turn @ level.grid.index_to_patient
    corners = np.array(list(itertools.product(*((0, size - 1) for size in level.grid.shape[::-1]))), float)
    corners_mm = transformed(index_to_turned, corners)
    shape = tuple(int(extent / level.voxel_mm + 1e-3) + 1 for extent in np.ptp(corners_mm, axis=0)[::-1])
    centre = np.eye(4)
    centre[:3, 3] = corners_mm.mean(0)
    grid = Grid.axial(shape, (level.voxel_mm,) * 3).moved(centre)
    to_index = np.linalg.inv(index_to_turned) @ grid.index_to_patient
    indices = transformed(to_index, np.moveaxis(np.indices(shape)[::-1], 0, -1))
    return Level(values_at(level.density, indices), values_at(level.seen, indices, 0.0), grid)


def _evidence(cbct: Level, planning: Level) -> Floats:
    """For each shift, the correlation of detail where both scans saw, discounted where they share little."""
    full = [a + b - 1 for a, b in zip(cbct.grid.shape, planning.grid.shape, strict=True)]
    size = [fft.next_fast_len(side, real=True) for side in full]

    def correlate(today: Floats, planned: Floats) -> Floats:
        product = fft.rfftn(today[::-1, ::-1, ::-1], size) * fft.rfftn(planned, size)
        return fft.irfftn(product, size)[: full[0], : full[1], : full[2]]

    today, planned = _detail(cbct) * cbct.seen, _detail(planning) * planning.seen
    floor = LEAST_SHARED_DETAIL * min(float((today**2).sum()), float((planned**2).sum())) + 1e-3
    power = np.maximum(correlate(cbct.seen, planned**2), floor)
    return np.asarray(correlate(today, planned) / np.sqrt(power), np.float32)
