"""From a beam model to what the engine needs: a spectrum, its point kernels, and the calibration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from sctnode.config.beams import BeamModel
from sctnode.dicom.completeness import Values
from sctnode.dose.interactions import Deposits, attenuation_per_mm, deposits
from sctnode.dose.legs import Leg, electron_legs, mean_path_mm, photon_legs
from sctnode.errors import Refused

ENERGIES, PHOTONS_AN_ENERGY = 16, 2000
# The energy fluence is E^hardness (1 - E/nominal), less the soft photons that the target absorbs.
HARDNESSES, ABSORBED_BELOW_MEV = np.linspace(-2, 8, 201), 0.3
KERNEL_DEPTH_MM = 100  # the kernels are those of the spectrum at this depth
REFERENCE_FIELD_MM = 100
MAXIMUM_DEPTHS = np.linspace(2, 6, 5)  # where the maximum is looked for, in the electrons' mean distances
DEPTH_STEP_MM, DEEPEST_MM = 0.25, 2000
BEAMS_KEPT = 8


@dataclass(frozen=True, eq=False)
class Kernel:
    """One part of the dose: how much energy is released at each depth, and where that goes."""

    released: Values  # Gy a monitor unit at the isocentre's distance, at every DEPTH_STEP_MM of water
    legs: tuple[Leg, ...]  # what starts with none of them stays where it is released
    # The energy goes on diverging with the beam. Per mm that it travels, it thins out by this much.
    dilution_per_mm: float


@lru_cache(BEAMS_KEPT)
def kernels_of(model: BeamModel, source_axis_mm: float) -> tuple[Kernel, Kernel]:
    """That of the electrons, and that of the scattered photons."""
    mev = model.energy_mv * ((np.arange(ENERGIES) + 0.5) / ENERGIES) ** 2
    parts = [_Part(mev, each, source_axis_mm) for each in deposits(np.repeat(mev, PHOTONS_AN_ENERGY))]

    def on_axis(depth_mm: float, surface_mm: float) -> Values:
        return np.sum([part.on_axis(depth_mm, surface_mm, model) for part in parts], 0)

    # The square root is the width of each energy's bin.
    spectra = mev ** (HARDNESSES[:, None] + 0.5) * (1 - mev / model.energy_mv)
    spectra *= np.exp(-((ABSORBED_BELOW_MEV / mev) ** 2))
    deep, shallow = (spectra @ on_axis(depth, source_axis_mm - depth) for depth in (200, 100))
    if not deep[0] / shallow[0] < model.tpr_20_10 < deep[-1] / shallow[-1]:
        raise Refused(f"No {model.energy_mv:g} MV beam has a tpr_20_10 of {model.tpr_20_10:g}. Correct [[dose.beams]].")
    spectrum = spectra[np.abs(deep / shallow - model.tpr_20_10).argmin()]
    given_mm, surface_mm = model.calibration_depth_mm, model.calibration_ssd_mm or source_axis_mm
    depths_mm = [given_mm] if given_mm else MAXIMUM_DEPTHS * parts[0].mean_distance_mm(spectrum)
    spectrum *= model.gy_per_mu / max(spectrum @ on_axis(depth, surface_mm) for depth in depths_mm)
    return parts[0].kernel(spectrum, electron_legs), parts[1].kernel(spectrum, photon_legs)


class _Part:
    """The deposits of the electrons, or of the scattered photons, as [step, energy, photon]."""

    def __init__(self, mev: Values, found: Deposits, source_axis_mm: float) -> None:
        self.attenuation, self.source_axis_mm = attenuation_per_mm(mev), source_axis_mm
        self.x, self.y, self.along = found.offsets_mm.reshape(3, -1, len(mev), PHOTONS_AN_ENERGY).astype(np.float32)
        self.distance = np.sqrt(self.x**2 + self.y**2 + self.along**2)
        # For a unit of energy fluence.
        self.energy = found.shares.reshape(self.x.shape) * self.attenuation[:, None] / PHOTONS_AN_ENERGY

    @cached_property
    def dilution_per_mm(self) -> float:
        return float(2 * (self.energy * self.along).sum() / (self.energy * self.distance).sum() / self.source_axis_mm)

    def on_axis(self, depth_mm: float, surface_mm: float, model: BeamModel) -> Values:
        """The dose of each energy in the reference field, in water whose surface is that far from the source."""
        released_at_mm = depth_mm - self.along
        spread = (surface_mm + released_at_mm) / self.source_axis_mm
        lit = (released_at_mm > 0) & (np.maximum(abs(self.x), abs(self.y)) < spread * REFERENCE_FIELD_MM / 2)
        which, spread = lit.nonzero()[1], spread[lit]
        fluence = np.interp(np.hypot(self.x[lit], self.y[lit]) / spread, *np.transpose(model.profile)) / spread**2
        lost = self.attenuation[which] * released_at_mm[lit] + self.dilution_per_mm * self.distance[lit]
        return np.bincount(which, self.energy[lit] * fluence * np.exp(-lost), len(self.attenuation)).astype(float)

    def mean_distance_mm(self, spectrum: Values) -> float:
        return float(np.average(self.distance, weights=self._weights(spectrum)))

    def kernel(self, spectrum: Values, fit: Callable[[Values, Values], tuple[Leg, ...]]) -> Kernel:
        weights = self._weights(spectrum).ravel()
        legs = fit(np.reshape([self.x, self.y, self.along], (3, -1)), weights / weights.sum())
        surviving = np.exp(-np.arange(0, DEEPEST_MM, DEPTH_STEP_MM)[:, None] * self.attenuation)
        released = surviving @ (spectrum * self.energy.sum((0, 2)))
        return Kernel(released, legs, self.dilution_per_mm * self.mean_distance_mm(spectrum) / mean_path_mm(legs))

    def _weights(self, spectrum: Values) -> Values:
        return self.energy * (spectrum * np.exp(-KERNEL_DEPTH_MM * self.attenuation))[:, None]
