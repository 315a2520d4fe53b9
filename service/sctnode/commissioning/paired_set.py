"""A training set from real pairs, split by patient."""

import json
import shutil
import uuid
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from rich.progress import Progress

from sctmodels.design import Preprocessing
from sctmodels.training.pairs import DESCRIPTION, RECORDS, TrainingSet, uncalibrated_path
from sctnode.commissioning.key import Key
from sctnode.commissioning.parallel import in_parallel
from sctnode.commissioning.records import SPLITS, TEST, PairRecord, case_path, picture_path, read_records
from sctnode.commissioning.registering import PENDING, Registration
from sctnode.commissioning.sources.candidates import Candidate
from sctnode.errors import Refused

EXCLUDED = "Excluded with --exclude."
ONE_TEST_PAIR = "This patient is held out, and the report counts each patient once."


def next_split(patients: Mapping[str, int], shares: Sequence[int]) -> str:
    """The split that lacks the most patients. Each gets one before any gets a second."""
    total = sum(patients.values()) + 1
    lack = {
        split: share * total / sum(shares) - patients.get(split, 0)
        for split, share in zip(SPLITS, shares, strict=True)
        if share
    }
    return next((split for split in lack if not patients.get(split)), max(lack, key=lack.__getitem__))


def _set_id(folder: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError):  # creating the set refuses a folder with something else
        return json.loads((folder / DESCRIPTION).read_bytes())["origin"]["id"]
    return f"set-{uuid.uuid4().hex}"


@dataclass(frozen=True)
class PairedSet:
    out: TrainingSet
    key: Key
    records: dict[str, PairRecord]

    @classmethod
    def begin(cls, folder: Path, key: Path, preprocessing: Preprocessing, kind: str, credit: str) -> "PairedSet":
        """A new set, or the one that is there."""
        if key.resolve().is_relative_to(folder.resolve()):
            raise Refused("The key names the patients, so it must lie outside the set.")
        origin, records = {"kind": kind, "credit": credit, "id": _set_id(folder)}, read_records(folder)
        begun = cls(TrainingSet(folder, preprocessing, origin), Key.open(key, origin["id"], list(records)), records)
        begun.out.create()
        return begun

    def exclude(self, names: Collection[str]) -> None:
        if unknown := set(names) - set(self.records):
            raise Refused(f"The set has no pair named {', '.join(sorted(unknown))} to exclude.")
        for name in names:
            record = self.records[name]
            for path in self._files(record) if record.split else ():
                path.unlink(missing_ok=True)
            self._note(replace(record, reason=EXCLUDED))

    def add(
        self,
        candidates: Sequence[Candidate],
        shares: Sequence[int],
        device: torch.device,
        processes: int,
        progress: Progress,
    ) -> None:
        """Register candidates into pairs.

        Those that are done stay as they are. Rejected ones are tried again, since their files may be new.
        """
        named = self.key.enter(candidates)
        self._forget_what_is_now_paired(named)
        self.key.write(self.records)
        tasks = [Registration(name, each, self.out, device) for name, each in named.items() if not self._is_done(name)]
        for task in tasks:
            picture_path(self.out.folder, task.name).unlink(missing_ok=True)
        results = in_parallel(Registration.run, tasks, processes)
        for record in progress.track(results, len(tasks), description="registering"):
            self._file(record, shares)
        self.key.write(self.records)
        shutil.rmtree(self.out.folder / PENDING, ignore_errors=True)

    def _forget_what_is_now_paired(self, named: Mapping[str, Candidate]) -> None:
        """Drop the record of a patient who lacked a scan, and has been exported again."""
        patients = {name.partition("-")[0] for name in named}
        for name, record in list(self.records.items()):
            if name not in named and record.patient in patients and not record.split:
                (self.out.folder / RECORDS / f"{name}.json").unlink()
                del self.records[name]
                self.key.rows[name] = replace(self.key.rows[name], use="", reason="")

    def _files(self, record: PairRecord) -> list[Path]:
        """A pair's files, in the order in which they are moved into their split."""
        pair = self.out.path(record.split, record.name)
        return [case_path(self.out.folder, record.name)] if record.split == TEST else [uncalibrated_path(pair), pair]

    def _is_done(self, name: str) -> bool:
        if (record := self.records.get(name)) is None:
            return False
        return record.reason == EXCLUDED or (not record.reason and self._files(record)[-1].exists())

    def _note(self, record: PairRecord) -> None:
        record.write(self.out.folder)
        self.records[record.name] = record

    def _file(self, record: PairRecord, shares: Sequence[int]) -> None:
        """Move a pair into a split.

        That is noted before any file moves, so that no interruption can put a patient into two.
        """
        splits = {each.patient: each.split for each in self.records.values() if each.split}
        used = [each for each in self.records.values() if not each.reason and each.name != record.name]
        split = splits.get(record.patient, "")
        if not record.reason and split == TEST and any(each.patient == record.patient for each in used):
            record = replace(record, reason=ONE_TEST_PAIR)
        if not record.reason and not split:
            split = next_split(Counter(splits[patient] for patient in {each.patient for each in used}), shares)
        self._note(record := replace(record, split=split))
        pair, case = self.out.path(PENDING, record.name), self.out.path(PENDING, f"{record.name}.case")
        if not record.reason:
            sources = [case] if split == TEST else [uncalibrated_path(pair), pair]
            for source, target in zip(sources, self._files(record), strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
        for path in (pair, case, uncalibrated_path(pair)):
            path.unlink(missing_ok=True)
