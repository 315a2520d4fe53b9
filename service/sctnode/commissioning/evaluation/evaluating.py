"""From a set and some models to the commissioning report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress

from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.evaluation.image_folder import ImageFolder
from sctnode.commissioning.evaluation.originals import Originals
from sctnode.commissioning.evaluation.report import write_report
from sctnode.commissioning.evaluation.results import Results, doses_by_label
from sctnode.commissioning.evaluation.running import ModelRun, VolumeWriter, held_out, is_simulated, load_models
from sctnode.commissioning.evaluation.series import SeriesFolder
from sctnode.commissioning.key import Key, default_key
from sctnode.commissioning.self_test import record_self_test
from sctnode.config import Config
from sctnode.dicom.folders import require_vacant
from sctnode.dose.records import read_comparisons
from sctnode.errors import Refused


@dataclass(frozen=True)
class Evaluation:
    training_set: Path
    out: Path
    bundles: Sequence[str]
    device: str
    config: Config
    key: Path | None
    doses: Sequence[Path]
    dicom: Path | None
    images: ImageFolder | None

    def run(self, progress: Progress) -> Results:
        self._require_vacant_folders()
        pairs, models = TrainingSet.open(self.training_set), load_models(self.bundles, self.device)
        doses, records = doses_by_label(read_comparisons(self.doses), models), held_out(pairs)
        names = [record.name for record in records]
        originals = self._originals(pairs, names, progress)
        writers: list[VolumeWriter] = [self.images.write] if self.images else []
        if self.dicom:
            _require_exported(pairs, originals, names)
            writers.append(SeriesFolder(self.dicom, models, originals.exported).write)
        self_test, run = (
            record_self_test(models.values()),
            ModelRun(pairs, models, originals, self.config.dose, writers),
        )
        outcomes = [run.outcome(record) for record in progress.track(records, description="converting and scoring")]
        results = Results(pairs, models, outcomes, doses, self.config.commissioning, self_test)
        write_report(results, self.out)
        return results

    def _require_vacant_folders(self) -> None:
        require_vacant(self.out)
        taken = [self.out, self.training_set]
        for option, folder in (("--dicom", self.dicom), ("--images", self.images.out if self.images else None)):
            if folder:
                if any(folder.resolve().is_relative_to(each.resolve()) for each in taken):
                    raise Refused(
                        f"{option} writes patient data, so it must lie outside the set and the report's folder."
                    )
                require_vacant(folder)

    def _originals(self, pairs: TrainingSet, names: Sequence[str], progress: Progress) -> Originals:
        """A set that was passed on without its key is evaluated too, and the report says what that costs."""
        key = self.key or default_key(self.training_set)
        if is_simulated(pairs) or not (self.key or self.dicom or key.exists()):
            return Originals()
        return Originals.find(Key.open(key, pairs.origin["id"], names), names, progress)


def _require_exported(pairs: TrainingSet, originals: Originals, names: Sequence[str]) -> None:
    if is_simulated(pairs) or originals.synthrad:
        raise Refused("--dicom needs a set that was prepared from CBCTs in a DICOM export. --images takes any set.")
    if lost := list(filter(originals.lacks, names)):
        raise Refused(
            f"The scans of {', '.join(lost)} are no longer where the key says. "
            "Run `sctnode prepare` again on the export's present folder."
        )
