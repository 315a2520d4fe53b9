"""From a beam model to what the engine needs: a spectrum, its point kernels, and the calibration."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from sctnode.config.beams import BeamModel
from sctnode.dicom.completeness import Values
from sctnode.dose.interactions import Deposits, attenuation_per_mm, deposits
from sctnode.errors import Refused

ENERGIES, PHOTONS_AN_ENERGY = 16, 2000
# The energy fluence is E^hardness (1 - E/nominal), less the soft photons that the target absorbs.
HARDNESSES, ABSORBED_BELOW_MEV = np.linspace(-2, 8, 201), 0.3
KERNEL_DEPTH_MM = 100  # the kernels are those of the spectrum at this depth
POLAR_EDGES = np.radians([*range(0, 60, 5), *range(60, 181, 15)])
# Of the exponentials, in mean distances. With these, the cones give small fields in water what the deposits give them.
ELECTRON_RANGES, SCATTER_RANGES = (0.15, 0.3, 0.5, 0.75), (0.1, 0.25, 0.5, 1.0)
FITTED_RADII = np.geomspace(0.03, 4, 24)  # likewise
REFERENCE_FIELD_MM, REFERENCE_DISTANCE_MM = 100, 1000
MAXIMUM_DEPTHS = np.linspace(2, 6, 5)  # where the maximum is looked for, in the electrons' mean distances
DEPTH_STEP_MM, DEEPEST_MM = 0.25, 2000
BEAMS_KEPT = 8


@dataclass(frozen=True, eq=False)
class Kernel:
    """One part of the dose: how much energy is released at each depth, and where that goes."""

    released: Values  # Gy a monitor unit at the isocentre's distance, at every DEPTH_STEP_MM of water
    ranges_mm: Values  # in water, of the exponentials that it falls off by
    shares: Values  # [range, polar angle], which add up to 1
    # The energy goes on diverging with the beam. Per mm that it travels, it thins out by this much.
    dilution_per_mm: float


@lru_cache(BEAMS_KEPT)
def kernels_of(model: BeamModel) -> tuple[Kernel, Kernel]:
    """That of the electrons, and that of the scattered photons."""
    mev = model.energy_mv * ((np.arange(ENERGIES) + 0.5) / ENERGIES) ** 2
    parts = [_Part(mev, each) for each in deposits(np.repeat(mev, PHOTONS_AN_ENERGY))]

    def on_axis(depth_mm: float, surface_mm: float) -> Values:
        return np.sum([part.on_axis(depth_mm, surface_mm, model) for part in parts], 0)

    # The square root is the width of each energy's bin.
    spectra = mev ** (HARDNESSES[:, None] + 0.5) * (1 - mev / model.energy_mv)
    spectra *= np.exp(-((ABSORBED_BELOW_MEV / mev) ** 2))
    deep, shallow = (spectra @ on_axis(depth, REFERENCE_DISTANCE_MM - depth) for depth in (200, 100))
    if not deep[0] / shallow[0] < model.tpr_20_10 < deep[-1] / shallow[-1]:
        raise Refused(f"No {model.energy_mv:g} MV beam has a tpr_20_10 of {model.tpr_20_10:g}. Correct [[dose.beams]].")
    spectrum = spectra[np.abs(deep / shallow - model.tpr_20_10).argmin()]
    given_mm = model.calibration_depth_mm
    depths_mm = [given_mm] if given_mm else MAXIMUM_DEPTHS * parts[0].mean_distance_mm(spectrum)
    spectrum *= model.gy_per_mu / max(spectrum @ on_axis(depth, model.calibration_ssd_mm) for depth in depths_mm)
    return parts[0].kernel(spectrum, ELECTRON_RANGES), parts[1].kernel(spectrum, SCATTER_RANGES)


class _Part:
    """The deposits of the electrons, or of the scattered photons, as [step, energy, photon]."""

    def __init__(self, mev: Values, found: Deposits) -> None:
        self.attenuation = attenuation_per_mm(mev)
        self.x, self.y, self.along = found.offsets_mm.reshape(3, -1, len(mev), PHOTONS_AN_ENERGY).astype(np.float32)
        self.distance = np.sqrt(self.x**2 + self.y**2 + self.along**2)
        # For a unit of energy fluence.
        self.energy = found.shares.reshape(self.x.shape) * self.attenuation[:, None] / PHOTONS_AN_ENERGY

    @cached_property
    def dilution_per_mm(self) -> float:
        return float(2 * (self.energy * self.along).sum() / (self.energy * self.distance).sum() / REFERENCE_DISTANCE_MM)

    def on_axis(self, depth_mm: float, surface_mm: float, model: BeamModel) -> Values:
        """The dose of each energy in the reference field, in water whose surface is that far from the source."""
        released_at_mm = depth_mm - self.along
        spread = (surface_mm + released_at_mm) / REFERENCE_DISTANCE_MM
        lit = (released_at_mm > 0) & (np.maximum(abs(self.x), abs(self.y)) < spread * REFERENCE_FIELD_MM / 2)
        which, spread = lit.nonzero()[1], spread[lit]
        fluence = np.interp(np.hypot(self.x[lit], self.y[lit]) / spread, *np.transpose(model.profile)) / spread**2
        lost = self.attenuation[which] * released_at_mm[lit] + self.dilution_per_mm * self.distance[lit]
        return np.bincount(which, self.energy[lit] * fluence * np.exp(-lost), len(self.attenuation)).astype(float)

    def mean_distance_mm(self, spectrum: Values) -> float:
        return float(np.average(self.distance, weights=self._weights(spectrum)))

    def kernel(self, spectrum: Values, ranges: tuple[float, ...]) -> Kernel:
        mean_mm, weights = self.mean_distance_mm(spectrum), self._weights(spectrum)
        edges = POLAR_EDGES, np.r_[0, FITTED_RADII * mean_mm, np.inf]
        polar = np.arctan2(np.hypot(self.x, self.y), self.along).clip(0, 3.14)
        binned = np.histogram2d(polar.ravel(), self.distance.ravel(), edges, weights=weights.ravel())[0] / weights.sum()
        # Fit what is left beyond each radius. The last exponential takes the rest, so that no energy is lost.
        total, beyond = np.split(binned[:, ::-1].cumsum(1)[:, ::-1].T, [1])
        falls = np.exp(-FITTED_RADII[:, None] / ranges)
        enclosed = -np.expm1(-FITTED_RADII[:, None])  # a small field's dose comes from nearby, so errors are relative
        terms, wanted = falls[:, :-1] - falls[:, -1:], beyond - falls[:, -1:] * total
        fitted = np.linalg.lstsq(terms / enclosed, wanted / enclosed)[0]
        surviving = np.exp(-np.arange(0, DEEPEST_MM, DEPTH_STEP_MM)[:, None] * self.attenuation)
        released = surviving @ (spectrum * self.energy.sum((0, 2)))
        shares = np.vstack([fitted, total - fitted.sum(0)])
        return Kernel(released, mean_mm * np.array(ranges), shares, self.dilution_per_mm)

    def _weights(self, spectrum: Values) -> Values:
        return self.energy * (spectrum * np.exp(-KERNEL_DEPTH_MM * self.attenuation))[:, None]
