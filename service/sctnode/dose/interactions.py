"""Where the energy of a photon's interaction ends up in unbounded water, by a small seeded simulation.

Photons scatter by Klein and Nishina, make pairs and are absorbed. Electrons slow down continuously and scatter on
screened nuclei. Their bremsstrahlung escapes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from sctnode.dicom.completeness import Values

ELECTRON_MEV = 0.511
THOMSON_PER_MM = 0.02224  # the classical cross-section, times water's electrons in a cubic mm
PHOTOELECTRIC_PER_MM_AT_50_KEV, PHOTOELECTRIC_POWER = 0.0027, -3.2
# Rounded values for water, against MeV.
PAIRS_PER_MM = (
    (1.022, 1.5, 2, 3, 4, 6, 10, 15, 20, 30, 50),
    (0, 1e-5, 3.9e-5, 11.3e-5, 18.7e-5, 31.6e-5, 51e-5, 67.5e-5, 80e-5, 97e-5, 119e-5),
)
ELECTRON_RANGE_MM = (
    (0, 0.05, 0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 50),
    (0, 0.043, 0.143, 0.449, 1.77, 4.37, 9.79, 15.1, 25.5, 49.8, 93.2, 198),
)
RADIATED_SHARE_A_MEV = 0.004
RUTHERFORD_PER_MM, SCREENING = 0.1268, 7.7e-5  # of the transport cross-section, with momenta in electron masses
# Knock-on electrons are not followed, though they leave energy nearer. This factor on all distances makes up for it:
# with it, a 6 or 10 MV pencil beam in water is as wide as pyRadMC's.
KNOCK_ON_SHORTENING = 0.94
ELECTRON_STEPS, SCATTERINGS = 10, 12


@dataclass(frozen=True, eq=False)
class Deposits:
    """Energy that is left at points around an interaction. The photon came along the last axis."""

    offsets_mm: Values  # [axis, step, photon]
    shares: Values  # [step, photon], of the photon's energy


def attenuation_per_mm(mev: Values) -> Values:
    return sum(_channels_per_mm(mev), np.zeros_like(mev))


def electron_mev(range_mm: Values) -> Values:
    return np.interp(range_mm, *ELECTRON_RANGE_MM[::-1])


def transport_per_mm(mev: Values) -> Values:
    """The rate at which an electron's mean cosine to its former direction falls."""
    total = 1 + mev / ELECTRON_MEV
    momentum_squared = (total**2 - 1).clip(1e-3)
    return RUTHERFORD_PER_MM * (total / momentum_squared) ** 2 * (np.log1p(momentum_squared / SCREENING) - 1)


def deposits(mev: Values) -> tuple[Deposits, Deposits]:
    """One interaction of each photon: what its electrons leave, and what the scattered photon leaves."""
    random, forward = np.random.default_rng(0), np.repeat([[0.0], [0.0], [1.0]], len(mev), 1)
    given, left, count, direction = _interact(mev, forward, random)
    recoil = forward * mev - direction * left * (count == 1)
    recoil /= np.linalg.norm(recoil, axis=0)
    # One of a pair's two particles stands for both.
    own = given * np.where(count == 2, np.sqrt(random.random(len(mev))), 1)
    electrons = _electron_tracks(own, recoil, given * (1 - RADIATED_SHARE_A_MEV * own) / mev, random)
    return electrons, _photon_tracks(left, direction, count / mev, random)


def _channels_per_mm(mev: Values) -> tuple[Values, Values, Values]:
    """Compton scattering, pair production and the photoelectric effect."""
    k = mev / ELECTRON_MEV
    log, wide = np.log1p(2 * k), 1 + 2 * k
    compton = (1 + k) / k**2 * (2 * (1 + k) / wide - log / k) + log / (2 * k) - (1 + 3 * k) / wide**2
    photoelectric = PHOTOELECTRIC_PER_MM_AT_50_KEV * (mev / 0.05) ** PHOTOELECTRIC_POWER
    return 0.75 * THOMSON_PER_MM * compton, np.interp(mev, *PAIRS_PER_MM), photoelectric


def _interact(mev: Values, direction: Values, random: Generator) -> tuple[Values, Values, Values, Values]:
    """The energy that electrons are given; and the energy, number and direction of the photons that go on."""
    compton, pair, photoelectric = _channels_per_mm(mev)
    drawn = random.random(len(mev)) * (compton + pair + photoelectric)
    count = np.select([drawn < compton, drawn < compton + pair], [1.0, 2.0], 0.0)
    kept, cosine = _compton(mev / ELECTRON_MEV, random)
    left = np.where(count == 2, ELECTRON_MEV, mev * kept)
    cosine = np.where(count == 2, random.uniform(-1, 1, len(mev)), cosine)
    return mev - count * left, left, count, turned(direction, cosine, random)


def _compton(k: Values, random: Generator) -> tuple[Values, Values]:
    """The share of its energy that a photon keeps, and the cosine of its deflection, by rejection."""
    kept, cosine, todo = np.empty_like(k), np.empty_like(k), np.arange(len(k))
    while len(todo):
        kept[todo] = share = (1 + 2 * k[todo]) ** -random.random(len(todo))
        cosine[todo] = turn = 1 - (1 / share - 1) / k[todo]
        todo = todo[2 * random.random(len(todo)) > 1 + share**2 - share * (1 - turn**2)]
    return kept, cosine


def turned(direction: Values, cosine: Values, random: Generator) -> Values:
    aside = random.standard_normal(direction.shape)
    aside -= direction * (aside * direction).sum(0)
    return cosine * direction + aside * np.sqrt((1 - cosine**2).clip(0) / (aside**2).sum(0))


def _electron_tracks(mev: Values, direction: Values, share: Values, random: Generator) -> Deposits:
    """In equal steps, each with one deflection and one deposit at a random point of it."""
    step_mm, at, points = np.interp(mev, *ELECTRON_RANGE_MM) / ELECTRON_STEPS, np.zeros_like(direction), []
    left = electron_mev(np.arange(ELECTRON_STEPS, -1, -1)[:, None] * step_mm)
    for transport in transport_per_mm((left[:-1] + left[1:]) / 2):
        cosine = (1 + np.expm1(-transport * step_mm) * random.exponential(size=len(mev))).clip(-1)
        before_mm = random.random(len(mev)) * step_mm
        points.append(at + before_mm * direction)
        direction = turned(direction, cosine, random)
        at = points[-1] + (step_mm - before_mm) * direction
    return Deposits(KNOCK_ON_SHORTENING * np.stack(points, 1), -np.diff(left, axis=0) * share / mev)


def _photon_tracks(mev: Values, direction: Values, weight: Values, random: Generator) -> Deposits:
    """Their electrons stop within a small part of a photon's free path, so they are not followed."""
    at, points, shares = np.zeros_like(direction), [], []
    for _ in range(SCATTERINGS):
        at = at + direction * random.exponential(1 / attenuation_per_mm(mev))
        given, mev, count, direction = _interact(mev, direction, random)
        points.append(at)
        shares.append(weight * given)
        weight = weight * count
    shares[-1] += weight * mev
    return Deposits(np.stack(points, 1), np.array(shares))
