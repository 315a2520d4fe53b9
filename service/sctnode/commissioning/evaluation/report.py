"""The commissioning report: `report.html`, `report.json`, `report.csv`, and the record of the self-test."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from sctmodels.metrics import CT_RANGE_HU, TISSUES_HU
from sctnode.commissioning.evaluation import features, figures, tables
from sctnode.commissioning.evaluation.inserted_changes import LEAST_SURVIVING_PERCENT
from sctnode.commissioning.evaluation.results import Results
from sctnode.commissioning.evaluation.running import Outcome, is_simulated
from sctnode.commissioning.evaluation.scores import BY_TISSUE, OVERALL, RECALCULATED, SYNTHRAD
from sctnode.commissioning.verdict import SELF_TEST
from sctnode.dicom.folders import publish
from sctnode.dose.tables import structure_table
from sctnode.method import METHOD_VERSION
from sctnode.reporting import render

_PLOTTED = ("mae_hu", "me_hu", "path_error_mm")


@dataclass(frozen=True)
class _Example:
    title: str
    errors: str
    slices: str
    profiles: str


def ranked(results: Results) -> list[tuple[Outcome, str]]:
    """Each model's best, median and worst patient by MAE. Of two in the middle, the worse is the median."""
    titles: dict[int, dict[str, list[str]]] = {}
    for label in results.models:
        errors = results.values(label, "mae_hu")
        order = sorted(range(len(errors)), key=[error or 0 for error in errors].__getitem__)
        for rank, index in (("best", order[0]), ("median", order[len(order) // 2]), ("worst", order[-1])):
            titles.setdefault(index, {}).setdefault(rank, []).append(label)
    return [
        (results.outcomes[index], "; ".join(f"{rank} for {', '.join(labels)}" for rank, labels in ranks.items()))
        for index, ranks in titles.items()
    ]


def _example(outcome: Outcome, ranks: str, names: list[str]) -> _Example:
    errors = (f"{tables.shown(label)} {scores['mae_hu']:.1f} HU" for label, scores in outcome.scores.items())
    pictures = figures.slices_picture(outcome.cuts, names), figures.profiles_picture(outcome.cuts, names)
    return _Example(f"{outcome.record.name}: {ranks}", ", ".join(errors), *pictures)


def _page(results: Results) -> str:
    labels, names = results.labels, list(map(tables.shown, results.labels))
    panels = {m.title: [results.values(label, m.key) for label in labels] for m in OVERALL if m.key in _PLOTTED}
    doses = [(tables.shown(label), each) for label, comparisons in results.doses.items() for each in comparisons]
    return render(
        "sctnode.commissioning",
        "report.html",
        results=results,
        method=METHOD_VERSION,
        simulated=is_simulated(results.pairs),
        uses=results.uses(),
        conclusion=tables.conclusion,
        verdict_tables=tables.verdict_tables,
        least_surviving=LEAST_SURVIVING_PERCENT,
        scans=tables.scans_table(results),
        recalculated=tables.means_table(results, RECALCULATED),
        patients_doses=[tables.patients_table(results, label, RECALCULATED) for label in results.models],
        synthrad=results.has_synthrad_scores and tables.means_table(results, SYNTHRAD),
        models=tables.models_table(results),
        overall=tables.means_table(results, OVERALL),
        by_tissue=tables.means_table(results, BY_TISSUE),
        survivals=[tables.survival_table(results, label) for label in results.models],
        dots=figures.patients_picture(panels, names),
        tests=[tables.tests_table(results, *both) for both in combinations(results.models, 2)],
        dose_means=tables.means_table(results, tables.DOSE),
        dose_tables=tables.dose_tables(results),
        dose_details=[(f"{name}, {each.label}", each, structure_table(each)) for name, each in doses],
        examples=[_example(outcome, ranks, names) for outcome, ranks in ranked(results)],
        patients=[tables.patients_table(results, label, OVERALL) for label in (*results.models, labels[0])],
        tissues=TISSUES_HU,
        ct_range=CT_RANGE_HU,
        features=features,
    )


def write_report(results: Results, folder: Path) -> None:
    page = _page(results).encode(errors="replace")
    figures = ("report.json", results.to_json()), ("report.csv", results.to_csv())
    publish(folder, [*figures, ("report.html", page), (SELF_TEST, results.self_test)])
