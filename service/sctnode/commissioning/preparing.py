"""From a folder of any kind to a training set."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from rich.progress import Progress

from sctmodels.design import Preprocessing
from sctmodels.simulation.anatomy import SourceCt
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.contact_sheet import write_contact_sheet
from sctnode.commissioning.paired_set import PairedSet
from sctnode.commissioning.records import TEST, TRAIN, VALIDATION
from sctnode.commissioning.simulated_set import describe, simulate_pairs
from sctnode.commissioning.sources.candidates import Candidate
from sctnode.commissioning.sources.catalogue import all_files, read_catalogue
from sctnode.commissioning.sources.ct_files import MOST_DICOM_CTS, read_cts, read_dicom_cts, split
from sctnode.commissioning.sources.pairing import pair_up
from sctnode.commissioning.sources.synthrad import synthrad_candidates
from sctnode.dicom.scanners import Rule
from sctnode.errors import Refused


@dataclass(frozen=True)
class Preparation:
    out: Path
    preprocessing: Preprocessing
    credit: str
    device: torch.device
    processes: int
    progress: Progress
    say: Callable[[str], None]
    # For real pairs:
    rules: Sequence[Rule]
    key: Path
    shares: Sequence[int]
    exclude: Sequence[str]
    # For simulated ones:
    pairs: int
    validation_pairs: int
    validate_on: Sequence[str]

    def run(self, source: Path) -> None:
        paths = all_files(source)
        if candidates := synthrad_candidates(paths):
            return self._pair(candidates, "a SynthRAD folder")
        catalogue = read_catalogue(paths, self.rules, self.processes, self.progress)
        if catalogue.unreadable:
            self.say(f"Files that are damaged or cannot be read, and were passed over: {len(catalogue.unreadable)}.")
        if not catalogue.patients:
            return self._simulate(read_cts(paths))
        for what, cbct in (("planning CTs", False), ("CBCTs", True)):
            self.say(f"Taken for {what}: {', '.join(map(repr, catalogue.scanners(cbct))) or 'none'}.")
        if catalogue.scanners(cbct=True):
            return self._pair(pair_up(catalogue), "a DICOM export")
        self.say("So CBCTs are simulated. If one of those scanners is a linac, give its model as --cbct-model.")
        if len(catalogue.patients) > MOST_DICOM_CTS:
            self.say(f"The simulation uses the first {MOST_DICOM_CTS} of {len(catalogue.patients)} patients.")
        cts, problems = read_dicom_cts(catalogue, self.progress)
        for problem in problems:
            self.say(f"A CT is left out: {problem}")
        return self._simulate(cts)

    def _pair(self, candidates: Sequence[Candidate], source: str) -> None:
        if self.validate_on:
            raise Refused("--validate-on is for simulation, and this source has real pairs. --split divides those.")
        kind = f"CBCTs from {source}, each with its deformed planning CT."
        made = PairedSet.begin(self.out, self.key, self.preprocessing, kind, self.credit)
        made.exclude(self.exclude)
        made.add(candidates, self.shares, self.device, self.processes, self.progress)
        for name, record in sorted(made.records.items()):
            if record.reason:
                self.say(f"Rejected {name}: {record.reason}")
        counts = Counter(record.use for record in made.records.values())
        self.say(
            f"{self.out} holds {counts[TRAIN]} training, {counts[VALIDATION]} validation and {counts[TEST]} held-out "
            f"pairs; {counts['rejected']} rejected. Look through {write_contact_sheet(made.out)}."
        )
        self.say(f"{self.key} says which patient each name is. Keep it, and do not pass it on with the set.")
        if not counts[TRAIN] or not counts[VALIDATION]:
            raise Refused("Training needs good pairs of at least two patients, and the report a third. Export more.")

    def _simulate(self, cts: list[SourceCt]) -> None:
        if self.exclude:
            raise Refused("--exclude drops real pairs, and this source has CTs alone.")
        training, validation = split(cts, self.validate_on)
        made = TrainingSet(self.out, self.preprocessing, describe(training, validation, self.credit))
        made.create()
        for name, sources, count in ((VALIDATION, validation, self.validation_pairs), (TRAIN, training, self.pairs)):
            bar = self.progress.add_task(name, total=count)
            for ready in simulate_pairs(made, name, sources, count, self.device, self.processes):
                self.progress.advance(bar, ready)
        self.say(
            f"{self.out} holds {len(made.paths(TRAIN))} training and {len(made.paths(VALIDATION))} validation pairs, "
            f"all simulated. {write_contact_sheet(made)} shows them."
        )
