"""Timing a command as users run it."""

import os
import subprocess
import sys
import time
from pathlib import Path

from clinic.site import peak_megabytes

HELD = 3


def timed(what, *arguments):
    """Print its times and peak memory, and return the seconds on the clock."""
    started, peak_mb = time.perf_counter(), 0
    command = [Path(sys.executable).with_name("sctnode"), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        # The peak that wait4 gives is never less than this process's own.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak_mb = max(peak_mb, peak_megabytes(process.pid))
            time.sleep(0.02)
    assert os.waitstatus_to_exitcode(ended[1]) in (0, HELD), what
    clock_s, cpu_s = time.perf_counter() - started, ended[2].ru_utime + ended[2].ru_stime
    print(f"{what}: {clock_s:.1f} s on the clock, {cpu_s:.0f} CPU s, {peak_mb / 1000:.1f} GB", flush=True)
    return clock_s
