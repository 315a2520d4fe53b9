"""Running each model on each held-out patient, by the code that serves."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress

from sctmodels.inference import Model, load_model
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.cases import Case
from sctnode.commissioning.evaluation.figures import Cuts
from sctnode.commissioning.evaluation.inserted_changes import Change, Survival, changed_scans
from sctnode.commissioning.evaluation.scores import Scorer, Scores
from sctnode.commissioning.records import TEST, VALIDATION, PairRecord, case_path, read_records
from sctnode.conversion.synthesis import synthesise
from sctnode.errors import Refused
from sctnode.imaging.volume import Volume

CBCT, REFERENCE, STARTER = "cbct", "reference", "starter"

SeriesWriter = Callable[[str, Mapping[str, Volume]], None]


@dataclass(frozen=True)
class Outcome:
    """One patient. The mappings are by a model's label, or CBCT."""

    record: PairRecord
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
        while label in (*models, CBCT, REFERENCE):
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


def _outcome(record: PairRecord, case: Case, models: Mapping[str, Model], write: SeriesWriter | None) -> Outcome:
    volumes, problems = {}, {}
    for label, model in models.items():
        volumes[label], problems[label] = _synthesis(record.name, label, model, case.cbct, case.planning)
    survivals: dict[str, dict[Change, Survival]] = {label: {} for label in models}
    for scans in changed_scans(case, seed=zlib.crc32(record.name.encode())):
        for label, model in models.items():
            changed = _synthesis(f"{record.name} with inserted changes", label, model, scans.cbct, scans.planning)
            survivals[label] |= scans.survivals((volumes[label], problems[label]), changed)
    holds = {label: tuple(found.values()) for label, found in problems.items()}
    if write:
        write(record.name, {REFERENCE: case.whole(case.reference_hu), CBCT: case.whole(case.raw), **volumes})
    images = {CBCT: case.raw} | {label: torch.from_numpy(each.hu[case.box]).round() for label, each in volumes.items()}
    scorer = Scorer(case)
    scores = {label: scorer.score(hu) for label, hu in images.items()}
    return Outcome(record, scores, holds, survivals, Cuts.through(case, images, worst_of=next(iter(models))))


def run_models(
    pairs: TrainingSet, models: Mapping[str, Model], write: SeriesWriter | None, progress: Progress
) -> list[Outcome]:
    return [
        _outcome(record, Case.read(case_path(pairs.folder, record.name)), models, write)
        for record in progress.track(held_out(pairs), description="converting and scoring")
    ]
