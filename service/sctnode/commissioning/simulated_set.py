"""A training set from CTs alone: each pair is a new patient, changed since planning, on a new scanner."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from sctmodels.simulation.anatomy import SourceCt
from sctmodels.simulation.random_source import RandomSource
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.cases import Case
from sctnode.commissioning.contact_sheet import write_picture
from sctnode.commissioning.pairs import Target
from sctnode.commissioning.parallel import in_parallel
from sctnode.commissioning.records import VALIDATION, PairRecord, case_path
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.commissioning.sources.candidates import Scans
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.errors import Refused

# How often each kind of anatomy is drawn. Fine heads are few, and have the most bone and air to sharpen.
_SHARES = {
    "head": 0.37,
    "coarse": 0.17,
    "trunk": 0.27,
    "object": 0.01,
    "generated head": 0.06,
    "generated trunk": 0.06,
    "phantom": 0.06,
}
_TRIES = 10
_SEEDS_APART = 1_000_000
_PAIRS_FOR_EACH_TASK = 10


def simulate_fraction(sources: Sequence[SourceCt], random: RandomSource) -> SimulatedFraction:
    pixel_mm = 1.0 if random.chance(0.4) else random.between(0.8, 1.35)
    spacing_mm = (float(random.numbers.choice([3, 3, 3, 3, 2.5, 2.5, 2, 2, 1.5, 3.75])), pixel_mm, pixel_mm)
    return SimulatedFraction.drawn(sources, _SHARES, spacing_mm, random)


def describe(training: Sequence[SourceCt], validation: Sequence[SourceCt], credit: str) -> dict[str, object]:
    """For the model's card. It counts the CTs, since their names can be those of patients."""
    return {
        "kind": "Simulated CBCTs of CTs and of generated anatomy. No real CBCT.",
        "training_cts": len(training),
        "validation_cts": len(validation),
        "credit": credit,
    }


@dataclass(frozen=True)
class _Task:
    out: TrainingSet
    split: str
    sources: Sequence[SourceCt]
    seeds: Sequence[int]
    device: torch.device

    def run(self) -> int:
        for seed in self.seeds:
            self._write(seed)
        return len(self.seeds)

    def _write(self, seed: int) -> None:
        random = RandomSource(seed, self.device)
        for _ in range(_TRIES):
            day = simulate_fraction(self.sources, random)
            cbct = day.aligned_cbct
            with suppress(Refused):  # the field of view can miss a small patient
                calibrated = calibrate_cbct(aligned_inputs(cbct, day.planning, self.out.preprocessing, self.device))
                target = Target.true(calibrated, torch.from_numpy(day.today.hu))
                return self._keep(f"{seed:07}", Scans(cbct, day.planning), target)
        raise Refused("No CBCT can be simulated from these CTs. Check that they are in HU and show a patient.")

    def _keep(self, name: str, scans: Scans, target: Target) -> None:
        """The pair comes last, since it is the sign that all is there."""
        write_picture(target, self.out.folder, name)
        if self.split == VALIDATION:
            Case.of(scans, target).write(case_path(self.out.folder, name))
        PairRecord(name, self.split, region=scans.region(target.calibrated.inputs.box)).write(self.out.folder)
        target.write_pair(self.out.path(self.split, name))


def simulate_pairs(
    out: TrainingSet, split: str, sources: Sequence[SourceCt], pairs: int, device: torch.device, processes: int
) -> Iterator[int]:
    """Write the pairs that `split` still lacks, and yield how many have become ready each time."""
    first = _SEEDS_APART if split == VALIDATION else 0
    missing = [seed for seed in range(first, first + pairs) if not out.path(split, f"{seed:07}").exists()]
    yield pairs - len(missing)
    step = min(_PAIRS_FOR_EACH_TASK, len(missing) // processes + 1)
    tasks = [_Task(out, split, sources, missing[at : at + step], device) for at in range(0, len(missing), step)]
    yield from in_parallel(_Task.run, tasks, processes)
