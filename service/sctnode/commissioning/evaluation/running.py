"""Running each model on each held-out patient, by the code that serves."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sctmodels.inference import Model, load_model
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.cases import Case
from sctnode.commissioning.evaluation.dose_scores import DoseScorer
from sctnode.commissioning.evaluation.figures import Cuts
from sctnode.commissioning.evaluation.inserted_changes import Change, Converted, Survival, changed_scans
from sctnode.commissioning.evaluation.originals import Originals
from sctnode.commissioning.evaluation.planned import Planned
from sctnode.commissioning.evaluation.scores import Scorer, Scores
from sctnode.commissioning.evaluation.surroundings import Surroundings
from sctnode.commissioning.evaluation.synthrad_scores import SynthradScorer
from sctnode.commissioning.records import TEST, VALIDATION, PairRecord, case_path, read_records
from sctnode.config.dose import DoseSettings
from sctnode.conversion.body_sites import body_sites
from sctnode.conversion.synthesis import synthesise
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.errors import Refused
from sctnode.imaging.volume import Volume

CBCT, REFERENCE, MASK, STARTER = "cbct", "reference", "mask", "starter"

VolumeWriter = Callable[[str, Mapping[str, Volume]], None]  # takes a patient's name, and the images by label


@dataclass(frozen=True)
class Outcome:
    """One patient. The mappings are by a model's label, or CBCT."""

    record: PairRecord
    site: str
    protocol: ImagingProtocol | None
    plan_note: str
    files_lost: bool  # those that the set was prepared from
    scores: Mapping[str, Scores]
    holds: Mapping[str, tuple[str, ...]]  # what the checks on the images would hold the job for
    survivals: Mapping[str, Mapping[Change, Survival]]  # of the changes that had room in this patient
    cuts: Cuts


def is_simulated(pairs: TrainingSet) -> bool:
    return "id" not in pairs.origin


def load_models(bundles: Sequence[str], device: str) -> dict[str, Model]:
    """The models by label. That is the name of the bundle's folder, since the cards of one recipe all have one name."""
    models: dict[str, Model] = {}
    for bundle in bundles:
        model = load_model(None if bundle == STARTER and not Path(bundle).exists() else Path(bundle), device)
        if any(model.sha256 == other.sha256 for other in models.values()):
            raise Refused(f"The model {bundle} has the same hash as one before it. Give each model once.")
        label = Path(bundle).resolve().name
        while label in (*models, CBCT, REFERENCE, MASK):
            label = f"{label}-{len(models) + 1}"
        models[label] = model
    return models


def held_out(pairs: TrainingSet) -> list[PairRecord]:
    """The pairs to score on. A simulated set has no patients to hold out, and gives its validation pairs."""
    use = VALIDATION if is_simulated(pairs) else TEST
    if records := [record for record in read_records(pairs.folder).values() if record.use == use]:
        return records
    raise Refused(f"{pairs.folder} has no held-out patients. Prepare a set from at least three, with a test share.")


def _synthesis(name: str, label: str, model: Model, cbct: Volume, planning: Volume) -> tuple[Volume, dict[str, str]]:
    """The synthetic CT, and the problem of each check that failed."""
    try:
        synthesis = synthesise(cbct, planning, np.eye(4), model)
    except Refused as error:
        raise Refused(f"{label} cannot convert {name}: {error}") from error
    return synthesis.volume, {finding.check: finding.problem for finding in synthesis.findings if finding.problem}


@dataclass(frozen=True)
class ModelRun:
    pairs: TrainingSet
    models: Mapping[str, Model]
    originals: Originals
    dose_settings: DoseSettings
    writers: Sequence[VolumeWriter]

    def outcome(self, record: PairRecord) -> Outcome:
        name, first = record.name, next(iter(self.models))
        case, device = Case.read(case_path(self.pairs.folder, name)), self.models[first].device
        exported = self.originals.exported.get(name)
        planned = Planned.of(exported) if exported else Planned()
        converted = {label: _synthesis(name, label, m, case.cbct, case.planning) for label, m in self.models.items()}
        survivals = inserted_change_survivals(name, case, self.models, converted)

        surroundings = Surroundings.of(case, self.pairs.preprocessing, device)
        reference = surroundings.around(case.reference_hu)
        volumes = {CBCT: surroundings.around(case.raw)} | {label: volume for label, (volume, _) in converted.items()}
        for write in self.writers:
            write(name, {REFERENCE: reference, **volumes, MASK: _scored_mask(case)})

        images = {CBCT: case.raw} | {
            label: torch.from_numpy(volumes[label].hu[case.box]).round() for label in converted
        }
        scorer, dose = Scorer(case), DoseScorer.of(case, reference, planned, self.dose_settings, device)
        scores = {label: scorer.score(images[label]) | dose.score(volume) for label, volume in volumes.items()}
        if files := self.originals.synthrad.get(name):
            synthrad = SynthradScorer.of(files, case.planning.grid)
            scores = {label: scores[label] | synthrad.score(volume) for label, volume in volumes.items()}
        return Outcome(
            record=record,
            site=body_sites(case.planning, case.box[0], planned.targets)[0],
            protocol=exported.cbct.header.protocol if exported else record.protocol,
            plan_note=dose.plan_note,
            files_lost=not is_simulated(self.pairs) and self.originals.lacks(name),
            scores=scores,
            holds={label: tuple(problems.values()) for label, (_, problems) in converted.items()},
            survivals=survivals,
            cuts=Cuts.through(case, images, worst_of=first),
        )


def inserted_change_survivals(
    name: str, case: Case, models: Mapping[str, Model], unchanged: Mapping[str, Converted]
) -> dict[str, dict[Change, Survival]]:
    survivals: dict[str, dict[Change, Survival]] = {label: {} for label in models}
    for scans in changed_scans(case, seed=zlib.crc32(name.encode())):
        for label, model in models.items():
            changed = _synthesis(f"{name} with inserted changes", label, model, scans.cbct, scans.planning)
            survivals[label] |= scans.survivals(unchanged[label], changed)
    return survivals


def _scored_mask(case: Case) -> Volume:
    mask = np.zeros_like(case.planning.hu)
    mask[case.box] = case.scored.numpy()
    return Volume(mask, case.planning.grid)
