"""A point kernel as straight flights, which is the form that the cones can carry.

One straight line from the interaction would be right in uniform matter only. An electron starts forwards and turns
aside as it slows, so it spreads more than that line where it enters lung, and less where it leaves. Its path is
therefore a chain of legs, with a deflection after each.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legval
from scipy.optimize import nnls

from sctnode.dicom.completeness import Values
from sctnode.dose.interactions import electron_mev, transport_per_mm, turned

POLAR_EDGES = np.radians([*range(0, 60, 5), *range(60, 181, 15)])
DEGREES = np.arange(3)  # of the Legendre polynomials that describe a deflection
# Lengths are in mean distances of the deposits from the interaction.
SCATTER_RANGES, FITTED_RADII = (0.1, 0.25, 0.5, 1.0), np.geomspace(0.03, 4, 24)
RESIDUAL_RANGES = 2.4 / 2.0 ** np.arange(5)  # of an electron, at the ends of its legs
FITTED_WIDTHS, FITTED_DEPTHS = np.geomspace(0.1, 3, 14), (-0.5, -0.2, 0, 0.2, 0.4, 0.7, 1, 1.5, 2, 3)
START_SPREADS = (0.02, 0.06, 0.18, 0.5, 1.5)  # of 1 - cosine, in the mixture that an electron's first direction is
CHAINS = 4000


@dataclass(frozen=True, eq=False)
class Leg:
    """Straight flights whose lengths fall off exponentially."""

    ranges_mm: Values  # in water
    shares: Values  # [range, polar angle to the beam], of the released energy that starts with this leg
    # The share of the energy that goes on to the next leg, times each Legendre polynomial's mean over the deflections.
    onward: Values


def photon_legs(offsets_mm: Values, weights: Values) -> tuple[Leg, ...]:
    """One leg that leaves energy as those deposits do. `weights` add up to 1."""
    distance = np.linalg.norm(offsets_mm, axis=0)
    mean_mm, polar = distance @ weights, np.arctan2(np.hypot(*offsets_mm[:2]), offsets_mm[2]).clip(0, 3.14)
    binned = np.histogram2d(polar, distance, (POLAR_EDGES, np.r_[0, FITTED_RADII * mean_mm, np.inf]), weights=weights)[
        0
    ]
    # Fit what is left beyond each radius. The last exponential takes the rest, so that no energy is lost.
    total, beyond = np.split(binned[:, ::-1].cumsum(1)[:, ::-1].T, [1])
    falls = np.exp(-FITTED_RADII[:, None] / SCATTER_RANGES)
    enclosed = -np.expm1(-FITTED_RADII[:, None])  # a small field's dose comes from nearby, so errors are relative
    terms, wanted = falls[:, :-1] - falls[:, -1:], beyond - falls[:, -1:] * total
    fitted = np.linalg.lstsq(terms / enclosed, wanted / enclosed)[0]
    shares = np.vstack([fitted, total - fitted.sum(0)])
    return (Leg(mean_mm * np.array(SCATTER_RANGES), shares, np.zeros(len(DEGREES))),)


def electron_legs(offsets_mm: Values, weights: Values) -> tuple[Leg, ...]:
    """Each leg's loss and deflection are an electron's. Where and how electrons start is fitted to those deposits."""
    mean_mm = np.linalg.norm(offsets_mm, axis=0) @ weights
    residual_mm = RESIDUAL_RANGES * mean_mm
    lengths_mm, mev = -np.diff(residual_mm), electron_mev(residual_mm)
    turning = (transport_per_mm(electron_mev(residual_mm[1:-1])) * (lengths_mm[:-1] + lengths_mm[1:]) / 2)[:, None]
    onward = (mev[1:-1] / mev[:-2])[:, None] * np.exp(-turning * DEGREES * (DEGREES + 1) / 2)
    onward = np.vstack([onward, np.zeros(len(DEGREES))])

    starts = -np.diff(np.exp((np.cos(POLAR_EDGES) - 1) / np.array(START_SPREADS)[:, None]))
    starts /= starts.sum(1, keepdims=True)
    chains = [_chains(start, lengths_mm[leg:], onward[leg:]) for leg in range(len(onward)) for start in starts]
    on_the_spot = np.zeros((3, 1)), np.ones(1)
    terms = np.transpose([_enclosed(at / mean_mm, share) for at, share in (*chains, on_the_spot)])
    fitted = nnls(terms, _enclosed(offsets_mm / mean_mm, weights))[0]
    shares = (fitted / fitted.sum())[:-1].reshape(len(onward), 1, -1) @ starts
    return tuple(map(Leg, lengths_mm[:, None], shares, onward))


def mean_path_mm(legs: tuple[Leg, ...]) -> float:
    """How far the released energy travels in water."""
    path_mm = arriving = 0.0
    for leg in legs:
        path_mm += arriving * leg.ranges_mm.mean() + leg.shares.sum(1) @ leg.ranges_mm
        arriving = (arriving + leg.shares.sum()) * leg.onward[0]
    return float(path_mm)


def _chains(start: Values, lengths_mm: Values, onward: Values) -> tuple[Values, Values]:
    """The places and weights of the deposits of electrons that start with those shares of the polar angles."""
    random, cosines = np.random.default_rng(0), np.linspace(-1, 1, 201)

    def drawn(values: Values, shares: Values) -> Values:
        evenly = (random.permutation(CHAINS) + 0.5) / CHAINS
        return np.interp(evenly * shares.sum(), np.r_[0, shares.cumsum()], values)

    direction = turned(np.repeat([[0.0], [0.0], [1.0]], CHAINS, 1), np.cos(drawn(POLAR_EDGES, start)), random)
    at, left, places, weights = np.zeros_like(direction), 1 / CHAINS, [], []
    for length_mm, moments in zip(lengths_mm, onward, strict=True):
        at = at - direction * length_mm * np.log(drawn(np.array([0, 1]), np.ones(1)))
        places.append(at)
        weights.append(np.full(CHAINS, left * (1 - moments[0])))
        if left := left * moments[0]:
            likelihood = legval((cosines[1:] + cosines[:-1]) / 2, (2 * DEGREES + 1) * moments).clip(0)
            direction = turned(direction, drawn(cosines, likelihood), random)
    return np.concatenate(places, 1), np.concatenate(weights)


def _enclosed(offsets: Values, weights: Values) -> Values:
    """The energy in cylinders about the photon's line, up to each depth. Those without an end count most."""
    edges = np.r_[0, FITTED_WIDTHS, np.inf], np.r_[-np.inf, FITTED_DEPTHS, np.inf]
    within = np.histogram2d(np.hypot(*offsets[:2]), offsets[2], edges, weights=weights)[0].cumsum(0).cumsum(1)
    within[-1] *= len(FITTED_WIDTHS) ** 0.5
    within[:, -1] *= len(FITTED_DEPTHS)
    return within.ravel()
