"""Fuzz the handling of headers, REGs and the configuration, and list each kind of failure once.

python tests/benchmarks/fuzz.py [--first 0] [--count 2000] [--postgres] [--only dicom|configuration]
"""

import argparse
import logging
import sys
import tempfile
import traceback
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from clinic.bench import config_for
from clinic.fuzzing import DicomTrials, configurations, try_configuration
from clinic.services import postgres_server
from sctnode.db.database import open_database


def failures(trials):
    found = {}
    for name, trial in trials.items():
        try:
            trial()
        except Exception as error:  # noqa: BLE001
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "sctnode/" in frame.filename] or frames
            found.setdefault((type(error), ours[-1].filename, ours[-1].lineno), []).append((name, error))
    for (kind, file, line), cases in found.items():
        print(
            f"{kind.__name__} at {Path(file).name}:{line}, {len(cases)} times, first {cases[0][0]}: {cases[0][1]!s:.90}"
        )
    print(f"{len(trials)} trials, {len(found)} kinds of failure")
    return len(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--only", choices=("dicom", "configuration"))
    options, failed = parser.parse_args(), 0
    warnings.simplefilter("error", RuntimeWarning)
    logging.getLogger().addHandler(logging.NullHandler())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.only != "dicom":
            path = folder / "node.toml"
            failed += failures({name: partial(try_configuration, text, path) for name, text in configurations()})
        if options.only != "configuration":
            url = stack.enter_context(postgres_server())() if options.postgres else None
            trials = DicomTrials(
                stack.enter_context(open_database(config_for(folder / "data", database_url=url))), folder
            )
            seeds = range(options.first, options.first + options.count)
            failed += failures({f"seed {seed}": partial(trials.run, seed) for seed in seeds})
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
