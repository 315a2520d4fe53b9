"""How well the checks tell good cases from sabotaged ones.

    python tests/benchmarks/checks.py [--first-seed 280] [--good 42] [--sabotaged 42] [--model BUNDLE] [--cache DIR]

Seeds 140 to 181 and 280 to 321 set the limits. The first seed must be a multiple of 14, which pairs the strangers.
With TEST_DATA, five of seven people are made from its training CTs; without, all are generated heads.
"""

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

from sctnode.tuning import tune_torch

tune_torch()

from check_cases import SABOTAGE, Case  # noqa: E402

from sctmodels.inference import load_model  # noqa: E402
from sctnode.conversion.alignment import given, registered  # noqa: E402
from sctnode.conversion.synthesis import synthesise  # noqa: E402
from sctnode.errors import Refused  # noqa: E402
from sctnode.imaging.findings import Finding  # noqa: E402


def findings_of(case, name):
    """A wrong person or REG that the alignment's own checks hold is spared the network."""
    cbct, planning = case.day.cbct, case.day.planning
    alignment = registered(cbct, planning) if case.reg is None else given("reg", case.reg, cbct, planning)
    if "REG" in name and any(finding.problem for finding in alignment.findings):
        return alignment.findings
    try:
        return *alignment.findings, *synthesise(cbct, planning, alignment.cbct_to_planning, case.model).findings
    except Refused as error:
        return *alignment.findings, Finding("refused", str(error))


def run(name, case):
    findings = findings_of(case, name)
    failed = [f"{each.check} {each.value or 0:.3g}" for each in findings if each.problem]
    print(f"{name}, seed {case.seed}: {'; '.join(failed) or 'passes'}", flush=True)
    return findings


def summarise(good, sabotaged):
    def span(values):
        return f"{min(values):.3g} to {max(values):.3g} ({len(values)})" if values else "none"

    limits, passing, caught = {}, defaultdict(list), defaultdict(list)
    for cases, values in ((good, passing), (sabotaged, caught)):
        for finding in itertools.chain(*cases):
            if finding.limit is not None and (cases is good or finding.problem):
                limits[finding.check] = f"{finding.limit:g} {finding.unit}"
                values[finding.check].append(finding.value)
    print("| Check | Limit | Good cases | Sabotaged cases that it holds |")
    for check, limit in limits.items():
        print(f"| {check} | {limit} | {span(passing[check])} | {span(caught[check])} |")
    for name, cases in (("good", good), ("sabotaged", sabotaged)):
        held = sum(any(finding.problem for finding in findings) for findings in cases)
        print(f"{name}: {held} held, {len(cases) - held} passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=280)
    parser.add_argument("--good", type=int, default=42)
    parser.add_argument("--sabotaged", type=int, default=42)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "sctnode-check-cases"))
    options = parser.parse_args()
    model = load_model(options.model)
    seeds = range(options.first_seed, options.first_seed + max(options.good, options.sabotaged))
    good = [run("good", Case.good(seed, options.cache, model)) for seed in seeds[: options.good]]
    kinds = zip(seeds[: options.sabotaged], itertools.cycle(SABOTAGE.items()), strict=False)
    sabotaged = [run(name, spoil(Case.good(seed, options.cache, model))) for seed, (name, spoil) in kinds]
    summarise(good, sabotaged)


if __name__ == "__main__":
    main()
