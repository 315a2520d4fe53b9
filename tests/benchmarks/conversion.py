"""Time one conversion with the model loaded, as a worker does it, step by step.

    python tests/benchmarks/conversion.py [--device cuda] [CBCT_DIR PLANNING_DIR]

Without folders it converts a generated head and neck, with a REG and without.
"""

import argparse
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sctnode.tuning import tune_torch


def generate(folder):
    from sctnode.demo.examples import write_example
    from sctnode.demo.phantom import phantom_fraction

    fraction = phantom_fraction(seed=1)
    examples = {vendor: write_example(folder / vendor, fraction, vendor) for vendor in ("varian", "elekta")}
    return {vendor: (example.cbct_dir, example.planning_dir) for vendor, example in examples.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    tune_torch()
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(1) as other:  # so that simulating does not count towards peak memory
            cases = {"given": options.folders} if options.folders else other.submit(generate, Path(scratch)).result()
        from sctmodels.inference import load_model
        from sctnode.conversion import convert

        model = load_model(device=options.device)
        for name, (cbct, planning) in cases.items():
            runs = []
            for number in range(4):
                started = time.perf_counter()
                steps = convert(cbct, planning, Path(scratch) / f"{name}-{number}", model).timings_s
                runs.append({"whole": time.perf_counter() - started, **steps})
            warm = ", ".join(f"{step} {statistics.median(run[step] for run in runs[1:]):.2f}" for step in runs[0])
            print(f"{name} on {model.device}, {model.precision}: first {runs[0]['whole']:.2f} s; then {warm} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
