"""Rebuilding the change detector from a folder of CTs: `make detector`.

Its examples are simulated at a coarse resolution, and pass through the serving code up to the detector.
"""

import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from sctmodels.arrays.filters import gaussian, resize
from sctmodels.change_detector import WEIGHTS
from sctmodels.design import Preprocessing
from sctmodels.simulation.anatomy import SourceCt
from sctmodels.simulation.random_source import RandomSource
from sctmodels.training.change_detector import Example, train_detector
from sctnode.commissioning.parallel import in_parallel
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.commissioning.sources.catalogue import all_files
from sctnode.commissioning.sources.ct_files import read_cts, split
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.errors import Refused
from sctnode.imaging.calibration.comparison import SOFTENING_VOXELS, compare
from sctnode.imaging.calibration.scans import HIGHEST_HU
from sctnode.imaging.volume import AIR_HU

SPACING_MM = (4.0, 2.6, 2.6)
PREPROCESSING = Preprocessing(True, SPACING_MM, SPACING_MM)
# How often each kind of anatomy is drawn. Trunks have the widest changes.
SHARES = {
    "trunk": 0.33,
    "generated trunk": 0.22,
    "head": 0.17,
    "coarse": 0.21,
    "generated head": 0.03,
    "phantom": 0.04,
    "object": 0.0,
}
_EXAMPLES, _EXAMPLES_FOR_EACH_TASK, _PROCESSES = 2025, 27, 2


def example_of(day: SimulatedFraction) -> Example:
    inputs = aligned_inputs(day.aligned_cbct, day.planning, PREPROCESSING, torch.device("cpu"))
    comparison = compare(inputs.scan_pair)
    truth_hu = resize(torch.from_numpy(day.today.hu[inputs.box]), comparison.grid.shape)
    return Example.around_the_patient(
        comparison.evidence, gaussian(truth_hu.clamp(AIR_HU, HIGHEST_HU), SOFTENING_VOXELS)
    )


@dataclass(frozen=True)
class _Task:
    sources: Sequence[SourceCt]
    seeds: range
    folder: Path

    def run(self) -> None:
        for seed in self.seeds:
            if not (path := self.folder / f"{seed:07}.safetensors").exists():
                with suppress(Refused):  # the field of view can miss a small patient
                    example_of(SimulatedFraction.drawn(self.sources, SHARES, SPACING_MM, RandomSource(seed))).write(
                        path
                    )


def rebuild_detector(cts: Path, work: Path, kept_back: Sequence[str]) -> None:
    """It goes on from what `work` holds."""
    sources, _ = split(read_cts(all_files(cts)), kept_back)
    starts = range(0, _EXAMPLES, _EXAMPLES_FOR_EACH_TASK)
    tasks = [_Task(sources, range(start, start + _EXAMPLES_FOR_EACH_TASK), work) for start in starts]
    list(in_parallel(_Task.run, tasks, _PROCESSES))
    train_detector(sorted(work.glob("*.safetensors")), work / "checkpoint.pt", WEIGHTS)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    rebuild_detector(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
