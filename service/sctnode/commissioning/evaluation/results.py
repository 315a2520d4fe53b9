"""All that an evaluation found, as the report's JSON and CSV hold it."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from itertools import combinations
from typing import Any

from sctmodels.inference import Model
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.evaluation.inserted_changes import CHANGES, Change, Survival
from sctnode.commissioning.evaluation.running import CBCT, Outcome, is_simulated
from sctnode.commissioning.evaluation.scores import METRICS, RECALCULATED, SYNTHRAD, Metric
from sctnode.commissioning.evaluation.site_figures import site_figures
from sctnode.commissioning.evaluation.statistics import Difference, Summary, difference
from sctnode.commissioning.records import read_records
from sctnode.commissioning.verdict import Verdict
from sctnode.config.commissioning import CommissioningSettings
from sctnode.dose.records import Comparison, as_json
from sctnode.errors import Refused
from sctnode.method import METHOD_VERSION
from sctnode.spreadsheets import to_csv

FORMAT = 1
SURVIVAL_FIGURES = ("inserted_hu", "surviving_hu", "percent")
DOSE_FIGURES = ("gamma_1_1", "gamma_2_2", "dvh_deviation_percent")


def doses_by_label(comparisons: Sequence[Comparison], models: Mapping[str, Model]) -> dict[str, list[Comparison]]:
    """Group dose comparisons by model. One that names no model counts as the raw CBCT's."""
    labels = {None: CBCT} | {model.sha256: label for label, model in models.items()}
    doses: dict[str, list[Comparison]] = {label: [] for label in labels.values()}
    for each in comparisons:
        if each.model_sha256 not in labels:
            raise Refused(f"The dose comparison {each.label} is of a model that is not among those given as --model.")
        doses[labels[each.model_sha256]].append(each)
    return doses


def _origins(training: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The data of a model, and of those that it was fine-tuned from."""
    yield training.get("data") or {}
    if "fine_tuned_from" in training:
        yield from _origins(training["fine_tuned_from"]["training"])


@dataclass(frozen=True)
class Results:
    pairs: TrainingSet
    models: Mapping[str, Model]
    outcomes: Sequence[Outcome]
    doses: Mapping[str, Sequence[Comparison]]  # those that were calculated elsewhere
    settings: CommissioningSettings
    self_test: bytes

    @cached_property
    def verdicts(self) -> dict[str, list[Verdict]]:
        """For each model, by body site, the one with the most patients first."""
        counts = Counter(outcome.site for outcome in self.outcomes)
        sites = {site: [each for each in self.outcomes if each.site == site] for site, _ in counts.most_common()}
        return {
            label: [
                Verdict(site_figures(site, outcomes, label, self.doses[label]), self.settings.tolerances_for(site))
                for site, outcomes in sites.items()
            ]
            for label in self.models
        }

    def passed(self, label: str) -> bool:
        return not is_simulated(self.pairs) and not any(each.failures for each in self.verdicts[label])

    @property
    def has_synthrad_scores(self) -> bool:
        return any(SYNTHRAD[0].key in outcome.scores[CBCT] for outcome in self.outcomes)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return METRICS + RECALCULATED + SYNTHRAD * self.has_synthrad_scores

    @property
    def labels(self) -> list[str]:
        return [CBCT, *self.models]

    def values(self, label: str, key: str) -> list[float | None]:
        return [outcome.scores[label].get(key) for outcome in self.outcomes]

    def summary(self, label: str, key: str) -> Summary:
        if key in DOSE_FIGURES:
            return Summary.of(getattr(comparison, key) for comparison in self.doses[label])
        return Summary.of(self.values(label, key))

    def survivals(self, label: str, change: Change) -> dict[str, Survival]:
        """By patient, for those in whom the change had room."""
        found = ((each.record.name, each.survivals.get(label, {}).get(change)) for each in self.outcomes)
        return {name: survival for name, survival in found if survival}

    def survival_summary(self, label: str, change: Change, figure: str) -> Summary:
        return Summary.of(getattr(each, figure) for each in self.survivals(label, change).values())

    def difference(self, first: str, second: str, key: str) -> Difference | None:
        return difference(self.values(first, key), self.values(second, key))

    def uses(self) -> Counter[str]:
        return Counter(record.use for record in read_records(self.pairs.folder).values())

    def warnings(self) -> list[str]:
        found = []
        if is_simulated(self.pairs):
            found.append(
                "The CBCTs are simulated, and are the set's validation pairs, which choose a model's checkpoint. "
                "These figures say nothing about a real linac."
            )
        if lost := sum(outcome.files_lost for outcome in self.outcomes):
            found.append(
                f"The original files of {lost} of {len(self.outcomes)} patients were not found, so their plans and "
                "targets were not used. That needs the set's key, and the source where `sctnode prepare` last read it."
            )
        if rejected := self.uses()["rejected"]:
            found.append(
                f"Pairs that were rejected when the set was prepared count in no figure: {rejected}. If the node meets "
                "such scans, it will hold more jobs, or err more, than this report says."
            )
        if self.has_synthrad_scores:
            found.append(
                "Each conversion was given the CT that SynthRAD's metrics are scored against, as a clinic's is. "
                "The challenge withholds that CT, so these figures cannot be compared with its leaderboard."
            )
        for label in self.models:
            found += self._doubts(label)
        return found

    def _doubts(self, label: str) -> Iterator[str]:
        own_set, count = self.pairs.origin.get("id"), len(self.outcomes)
        unchecked = (
            "training_cts" not in origin and origin.get("id") != own_set
            for origin in _origins(self.models[label].card.training)
        )
        if own_set and any(unchecked):
            yield f"{label} was trained on patients outside this set. Make sure that none of them is scored here."
        errors = zip(self.values(label, "mae_hu"), self.values(CBCT, "mae_hu"), strict=True)
        if worse := sum((own or 0) > (raw or 0) for own, raw in errors):
            yield f"{label} has a higher MAE than the raw CBCT in {worse} of {count} patients."
        if held := sum(bool(outcome.holds[label]) for outcome in self.outcomes):
            yield f"The node's checks on the images would hold {held} of {label}'s {count} series."
        names = {outcome.record.name for outcome in self.outcomes}
        if unmatched := sum(each.label not in names for each in self.doses[label]):
            yield (
                f"Dose comparisons of {label} that do not count in the verdict: {unmatched}. "
                f"Save each under its held-out patient's name, such as {min(names)}."
            )
        lost = []
        for change in CHANGES:
            found = self.survivals(label, change).values()
            if unnoticed := [each.percent for each in found if not (each.held or change.survives(each))]:
                lost.append(f"{change.title}: {min(unnoticed):z.0f}%")
        if shares := "; ".join(lost):
            yield f"With {label}, inserted changes were lost and no check failed. The least that survived: {shares}."
        if not any(outcome.survivals[label] for outcome in self.outcomes):
            yield f"No patient had room for an inserted change, so nothing shows that {label} keeps one."

    def _changes(self, label: str) -> dict[str, object]:
        return {
            change.key: {
                "inserted_into": change.scan,
                "summary": {key: asdict(self.survival_summary(label, change, key)) for key in SURVIVAL_FIGURES},
                "patients": {
                    name: {key: getattr(each, key) for key in (*SURVIVAL_FIGURES, "held")}
                    for name, each in self.survivals(label, change).items()
                },
            }
            for change in CHANGES
        }

    def _verdict(self, label: str) -> dict[str, object]:
        sites = [
            {
                "passed": not verdict.failures,
                "failures": verdict.failures,
                "figures": asdict(verdict.figures),
                "tolerances": verdict.tolerances.model_dump(),
            }
            for verdict in self.verdicts[label]
        ]
        return {"passed": self.passed(label), "sites": sites}

    def _figures(self, label: str) -> dict[str, object]:
        return {
            "summary": {metric.key: asdict(self.summary(label, metric.key)) for metric in self.metrics},
            "patients": {outcome.record.name: outcome.scores[label] for outcome in self.outcomes},
            "holds": {each.record.name: each.holds[label] for each in self.outcomes if each.holds.get(label)},
            "dose": {
                "summary": {key: asdict(self.summary(label, key)) for key in DOSE_FIGURES},
                "comparisons": list(map(as_json, self.doses[label])),
            },
        }

    def to_json(self) -> bytes:
        tests = (
            (first, second, metric.key, self.difference(first, second, metric.key))
            for first, second in combinations(self.models, 2)
            for metric in self.metrics
        )
        contents = {
            "format": FORMAT,
            "method": METHOD_VERSION,
            "created": datetime.now().astimezone().isoformat(timespec="seconds"),
            "data": {**self.pairs.origin, "simulated": is_simulated(self.pairs), "patients": len(self.outcomes)},
            "warnings": self.warnings(),
            "models": [
                {"name": model.name, "sha256": model.sha256, "label": label, **self._verdict(label)}
                | self._figures(label)
                | {"changes": self._changes(label)}
                for label, model in self.models.items()
            ],
            "scans": {
                each.record.name: {
                    "site": each.site,
                    "protocol": each.protocol and asdict(each.protocol),
                    "plan": each.plan_note,
                }
                for each in self.outcomes
            },
            "self_test_sha256": hashlib.sha256(self.self_test).hexdigest(),
            "cbct": self._figures(CBCT),
            "comparisons": [
                {"first": first, "second": second, "metric": key, **asdict(found)}
                for first, second, key, found in tests
                if found
            ],
        }
        return json.dumps(contents, indent=2).encode()

    def to_csv(self) -> bytes:
        keys, names = [metric.key for metric in self.metrics], [each.record.name for each in self.outcomes]
        of_changes = [(change, figure) for change in CHANGES for figure in SURVIVAL_FIGURES]
        headings = (f"{change.key}_{figure}" for change, figure in of_changes)
        rows: list[list[object]] = [["image", "sha256", "patient", *keys, *headings, "site", "protocol"]]
        scans = {each.record.name: (each.site, str(each.protocol or "")) for each in self.outcomes}
        for label in self.labels:
            columns = [self.values(label, key) for key in keys]
            for change, figure in of_changes:
                found = self.survivals(label, change)
                columns.append([getattr(found[name], figure) if name in found else None for name in names])
            whole = [[*column, (summary := Summary.of(column)).mean, summary.sd] for column in columns]
            start = [label, self.models[label].sha256 if label in self.models else ""]
            for name, *values in zip([*names, "mean", "sd"], *whole, strict=True):
                rows.append(
                    [*start, name, *(value and round(value, 4) for value in values), *scans.get(name, ("", ""))]
                )
        return to_csv(rows)
