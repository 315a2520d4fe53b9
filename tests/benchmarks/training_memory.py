"""The peak host memory of `sctnode train` on 500 pairs, which are links to the largest pair of a set.

python tests/benchmarks/training_memory.py SET RECIPE STEPS
"""

import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PAIRS = 500


def link(pair, to):
    for folder in ("", "uncalibrated"):
        if (source := pair.parent / folder / pair.name).exists():
            (to.parent / folder).mkdir(parents=True, exist_ok=True)
            (to.parent / folder / to.name).symlink_to(source.resolve())


def main(source, recipe, steps):
    smallest, *_, largest = sorted(Path(source).glob("train/*.safetensors"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(Path(source, "set.json"), scratch)
        for number in range(PAIRS):
            link(largest, Path(scratch, "train", f"{number}.safetensors"))
        link(smallest, Path(scratch, "validation", "0.safetensors"))
        command = "sctnode", "train", scratch, "--recipe", recipe, "--out", f"{scratch}/bundle", "--max-steps", steps
        subprocess.run(command, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{PAIRS * largest.stat().st_size / 1e9:.1f} GB of pairs: {used.ru_maxrss * 1024 / 1e9:.1f} GB at the peak, "
        f"{used.ru_utime + used.ru_stime:.0f} CPU s"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
