"""Doses by pyRadMC, for engine.py. It has its own spectra and physics, and shares only our apertures and densities."""

import hashlib
import time

import numpy as np
import pyradmc
from pyradmc.geometry.source import Source
from pyradmc.geometry.spectrum import ali_rogers_mv

from sctnode.config.beams import BeamModel
from sctnode.dose.fluence import FOCAL_SPOT_SIGMA_MM, fluences

ARC_STEP_DEGREES = 2  # finer than the engine's
BARE_HEAD = {"leaf_gap_mm": 0, "head_scatter": 0, "profile": ((0, 1), (300, 1))}
BATCHES = 8


class PlanSource(Source):
    """Photons from the focal spot, in proportion to the fluence of each direction. Lengths are in cm."""

    def __init__(self, beams):
        self.spectrum = ali_rogers_mv(f"varian-{beams[0].energy_mv:g}mv")
        leaves = BeamModel(energy_mv=6, tpr_20_10=0.67, **BARE_HEAD)
        directions, maps = zip(*fluences(beams, leaves, ARC_STEP_DEGREES), strict=True)
        self.matrices = np.array([each.beam_to_patient for each in directions])
        self.source_mm = directions[0].source_axis_mm
        self.pixels = np.concatenate([np.argwhere(each > 0) - len(each) / 2 for each in maps])
        self.which = np.repeat(np.arange(len(maps)), [(each > 0).sum() for each in maps])
        self.summed = np.concatenate([each[each > 0] for each in maps]).cumsum(dtype=float)

    @property
    def max_energy(self):
        return self.spectrum.max_energy

    def emit(self, rng_state):
        raise NotImplementedError("only the Warp backend is used, which samples in batches")

    def sample_batch(self, seed, history_offset, n):
        random = np.random.default_rng([seed, history_offset])
        chosen = np.searchsorted(self.summed, (np.arange(n) + random.random(n)) / n * self.summed[-1])
        z, x = (self.pixels[chosen] + random.random((n, 2)) + random.normal(0, FOCAL_SPOT_SIGMA_MM, (n, 2))).T
        matrices, towards = self.matrices[self.which[chosen]], np.c_[x, np.full(n, self.source_mm), z]
        unit = np.einsum("nij,nj->in", matrices[:, :3, :3], towards) / np.linalg.norm(towards, axis=1)
        start = (matrices[:, :3, 3] - self.source_mm * matrices[:, :3, 1]).T / 10
        energy = np.interp(random.random(n), np.r_[0, self.spectrum.bin_probabilities.cumsum()], self.spectrum.edges)
        names = "x", "y", "z", "ux", "uy", "uz", "energy", "weight"
        columns = zip(names, (*start, *unit, energy, np.ones(n)), strict=True)
        return {name: values.astype(np.float32) for name, values in columns} | {"particle_type": np.ones(n, np.int32)}


def monte_carlo(beams, density, grid, histories, cache, runs=1):
    """The energy in each voxel of an axial grid, over its density, from each of a few batches: [batch, z, y, x].

    The unit is arbitrary, and the same for every plan of one energy. Each run has that many histories, and is cached.
    """
    source = PlanSource(beams)
    inputs = density.tobytes(), source.summed.round(-1).tobytes(), repr((histories, round(beams[0].energy_mv))).encode()
    files = [cache / f"{hashlib.sha256(b''.join(inputs)).hexdigest()[:16]}-{run}.npy" for run in range(runs)]
    for run, file in enumerate(files):
        if not file.exists():
            np.save(file, _run(source, density, grid, histories, range(run * BATCHES, (run + 1) * BATCHES)))
    return sum(map(np.load, files)) / runs


def _run(source, density, grid, histories, seeds):
    spacing, started = np.array(grid.spacing_mm[::-1]) / 10, time.process_time()
    corner = grid.index_to_patient[:3, 3] / 10 - spacing / 2
    water = np.ascontiguousarray(density.T, float), np.zeros(grid.shape[::-1], np.int32)
    phantom = pyradmc.VoxelGrid(grid.shape[::-1], tuple(spacing), *water, tuple(corner))
    engine = pyradmc.WarpEngine(phantom, pyradmc.AnalyticCrossSections(phantom.max_density_by_material()))
    doses = [engine.run(source, histories // len(seeds), 1, seed).dose.T for seed in seeds]
    print(f"  (Monte Carlo: {histories:,} photons in {time.process_time() - started:.0f} CPU s)", flush=True)
    return (np.array(doses) * source.summed[-1]).astype(np.float32)
