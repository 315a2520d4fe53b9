"""The fault run: eight senders at once, while every part is killed at random and a clinic's mishaps happen.

    python tests/benchmarks/faults.py [--cbcts 200] [--seed 0] [--embedded] [--only postgres redis tps]

It runs real Postgres, Redis, two workers and DCMTK, on a tiny generated phantom with an untrained model. It fails
unless each acknowledged CBCT is delivered as exactly one complete series. With `--only`, the other parts live
throughout, which shows whether their memory grows.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from clinic.storm import SENDERS, storm
from sctnode.demo.examples import TINY_SPACING_MM, write_example


def print_memory(waves):
    print(f"{'Resident MB':12} {'highest in each quarter of the run':>36}   its longest life, from its second wave on")
    size = math.ceil(len(waves) / 4)
    for name in sorted({name for wave in waves for name in wave}):
        samples = [wave.get(name, (None, 0)) for wave in waves]
        quarters = "".join(f"{max(mb for _, mb in samples[at : at + size]):9.0f}" for at in range(0, len(waves), size))
        life = max(([mb for _, mb in group] for _, group in groupby(samples, lambda each: each[0])), key=len)
        print(f"{name:12} {quarters:>36}   {life[min(1, len(life) - 1)]:.0f} to {life[-1]:.0f}, in {len(life)} waves")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cbcts", type=int, default=200)
    parser.add_argument("--faults-a-wave", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="PART")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the data and the logs in this new folder")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from sctnode.demo.phantom import phantom_fraction

    with tempfile.TemporaryDirectory() as scratch:
        folder, fraction = options.keep or Path(scratch), phantom_fraction(seed=0, spacing_mm=TINY_SPACING_MM)
        examples = [write_example(folder / vendor, fraction, vendor) for vendor in ("varian", "elekta")]
        waves, started = math.ceil(options.cbcts / SENDERS), time.monotonic()
        with storm(folder.absolute(), *examples, production=not options.embedded) as clinic:
            kinds = [*clinic.kinds, *clinic.mishaps]
            if unknown := set(options.only or ()) - set(kinds):
                parser.error(f"{min(unknown)} is none of: {', '.join(kinds)}")
            report = clinic.run(waves, options.faults_a_wave, options.seed, options.only or kinds)
    print(f"{waves * SENDERS} CBCTs, each delivered as one complete series, in {time.monotonic() - started:.0f} s")
    print("Faults:", ", ".join(f"{kind} {count}" for kind, count in sorted(report.faults.items())))
    print(f"Pushes that failed and were repeated: {report.failed_pushes}")
    print(f"Bursts of old CBCTs that waited for a person: {report.bursts}")
    print(f"Slices that were sent again, with the same UID and bytes: {report.sent_again}")
    print_memory(report.memory)


if __name__ == "__main__":
    main()
