"""The results as rows of text, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sctnode.commissioning.evaluation.inserted_changes import CHANGES
from sctnode.commissioning.evaluation.results import DOSE_FIGURES, SURVIVAL_FIGURES, Results
from sctnode.commissioning.evaluation.running import CBCT, is_simulated
from sctnode.commissioning.evaluation.scores import OVERALL, RECALCULATED, SYNTHRAD, Metric
from sctnode.commissioning.evaluation.statistics import Summary
from sctnode.commissioning.verdict import Criterion
from sctnode.coverage import listed
from sctnode.dose.tables import summary_table
from sctnode.reporting import Table

_DOSE_TITLES = ("Gamma 1%/1 mm (%)", "Gamma 2%/2 mm (%)", "Mean DVH deviation (%)")
DOSE = tuple(Metric(key, title, 2) for key, title in zip(DOSE_FIGURES, _DOSE_TITLES, strict=True))


def shown(label: str) -> str:
    return "Raw CBCT" if label == CBCT else label


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:z.{digits}f}"


def _mean_and_sd(summary: Summary, digits: int, patients: int) -> str:
    spread = "" if summary.sd is None else f" ± {summary.sd:.{digits}f}"
    return _number(summary.mean, digits) + spread + (f" (n = {summary.n})" if 0 < summary.n != patients else "")


def _word(passed: bool) -> str:
    return "pass" if passed else "FAIL"


def conclusion(results: Results, label: str) -> str:
    if is_simulated(results.pairs):
        return f"{label}: FAIL, since the CBCTs are simulated."
    verdicts = results.verdicts[label]
    sites = ", ".join(f"{each.figures.site}: {_word(not each.failures)}" for each in verdicts)
    passed = [scan_type for each in verdicts for scan_type in each.passed_scan_types]
    covered = (
        f"It can be commissioned for: {listed(passed)}." if passed else "It cannot be commissioned without an override."
    )
    return f"{label}: {_word(results.passed(label))} ({sites}). {covered}"


def verdict_tables(results: Results, label: str) -> Iterator[Table]:
    """Each site's, followed by those of its imaging protocols."""
    for verdict in results.verdicts[label]:
        yield _criteria_table(f"{label}, {verdict.figures.site}", verdict.criteria)
        for each, criteria in verdict.protocol_criteria.items():
            yield _criteria_table(f"Of those, the patients with {each.protocol}", criteria)


def _criteria_table(subject: str, criteria: Sequence[Criterion]) -> Table:
    rows = [(each.title, each.result, each.tolerance, _word(each.passed)) for each in criteria]
    failed = {row for row, each in enumerate(criteria) if not each.passed}
    return Table(f"{subject}: {_word(not failed)}", ("Criterion", "Result", "Tolerance", "Verdict"), rows, failed)


def terminal_tables(results: Results) -> list[Table]:
    return [
        means_table(results, OVERALL + RECALCULATED + SYNTHRAD * results.has_synthrad_scores),
        *(survival_table(results, label) for label in results.models),
        *(table for label in results.models for table in verdict_tables(results, label)),
    ]


def scans_table(results: Results) -> Table:
    rows = [
        (each.record.name, each.site, str(each.protocol or "Not known"), each.plan_note) for each in results.outcomes
    ]
    return Table("", ("Patient", "Body site", "Imaging protocol", "Dose calculated with"), rows)


def means_table(results: Results, metrics: Sequence[Metric]) -> Table:
    count = len(results.outcomes)
    rows = [
        (each.title, *(_mean_and_sd(results.summary(label, each.key), each.digits, count) for label in results.labels))
        for each in metrics
    ]
    return Table(f"Mean ± SD, n = {count}", ("Figure", *map(shown, results.labels)), rows)


def survival_table(results: Results, label: str) -> Table:
    rows = []
    for change in CHANGES:
        found = results.survivals(label, change).values()
        figures = [
            _mean_and_sd(results.survival_summary(label, change, key), 0, len(found)) for key in SURVIVAL_FIGURES
        ]
        least = _number(min((each.percent for each in found), default=None), 0)
        held = str(sum(each.held for each in found)) if found else "-"
        rows.append((change.title, change.scan, str(len(found)), *figures, least, held))
    headings = "Change", "Put into", "n", "Inserted (HU)", "Surviving (HU)", "Share (%)", "Least (%)", "Held"
    return Table(f"Inserted changes with {label}, mean ± SD", headings, rows)


def patients_table(results: Results, label: str, metrics: Sequence[Metric]) -> Table:
    rows = [
        (
            outcome.record.name,
            *(_number(outcome.scores[label].get(metric.key), metric.digits) for metric in metrics),
            _number(outcome.record.changed_percent, 1),
        )
        for outcome in results.outcomes
    ]
    return Table(shown(label), ("Patient", *(metric.title for metric in metrics), "Changed anatomy (%)"), rows)


def _probability(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def tests_table(results: Results, first: str, second: str) -> Table:
    rows = []
    for metric in OVERALL + RECALCULATED:
        cells: Sequence[str] = "----"
        if found := results.difference(first, second, metric.key):
            mean, low, high = (f"{value:+z.{metric.digits}f}" for value in (found.mean, *found.interval_95))
            cells = mean, f"{low} to {high}", _probability(found.paired_p), _probability(found.independent_p)
        rows.append((metric.title, *cells))
    return Table(f"{first} less {second}", ("Figure", "Mean", "95% interval", "p, paired", "p, independent"), rows)


def models_table(results: Results) -> Table:
    rows = []
    for label, model in results.models.items():
        card, data = model.card, model.card.training.get("data") or {}
        own = "id" in data and data["id"] == results.pairs.origin.get("id")
        trained = "This set's training patients." if own else data.get("kind", "Not stated.")
        if start := card.training.get("fine_tuned_from"):
            trained += f" Fine-tuned from {start['name']} ({start['sha256'][:12]})."
        rows.append((label, card.name, card.sha256[:12], trained, ", ".join(card.covers) or "Not stated"))
    return Table("", ("Model", "Name on its card", "Hash", "Trained on", "Made for"), rows)


def dose_tables(results: Results) -> list[Table]:
    named = {label: "No model named (raw CBCT)" if label == CBCT else label for label in results.labels}
    return [replace(summary_table(doses), title=named[label]) for label, doses in results.doses.items() if doses]
