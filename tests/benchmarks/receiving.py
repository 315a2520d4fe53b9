"""Receiving a 93-slice series durably from DCMTK's storescu, beside Orthanc; and sending one, beside storescu.

    python tests/benchmarks/receiving.py [--rounds 7] [--postgres]

The slices are generated, of 512 x 512 pixels. Both servers sync each file, and take turns so that both meet the same
load. CPU time is given beside the time on the clock, which means little on a busy machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from clinic.orthanc import orthanc_server
from clinic.peers import LOOPBACK, destination
from clinic.services import postgres_server
from clinic.site import Site, dcmtk, environment
from sctnode.demo.examples import Patient, cbct_slices, save
from sctnode.imaging.volume import Grid, Volume
from sctnode.network.sender import send_files

SHAPE = (93, 512, 512)


def storescu(ae_title, port, files):
    command = [dcmtk("storescu"), "-R", "-xi", "-aet", "LINAC1", "-aec", ae_title, LOOPBACK, str(port), *files]
    subprocess.run(command, env=environment(), check=True)


def cpu_s(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


def measure(folder, rounds, postgres=False):
    """For each contender, the median seconds on the clock and of its server's CPU."""
    volume = Volume(np.random.default_rng(0).normal(0, 50, SHAPE).astype(np.float32), Grid.axial(SHAPE, (2, 0.5, 0.5)))
    with ExitStack() as stack:
        site, orthanc = Site(folder), stack.enter_context(orthanc_server(folder, durable=True))
        site.configure(top=f'database_url = "{stack.enter_context(postgres_server())()}"' if postgres else "")
        stack.callback(site.kill_all)
        site.start("node", "serve", "--role", "listener", "--role", "scheduler")
        site.start_tps()
        tps = site.processes["tps"].pid
        contenders = {
            "sctnode receives": (partial(storescu, "SCTNODE", site.dicom_port), site.processes["node"].pid),
            "Orthanc receives": (partial(storescu, "ORTHANC", orthanc.port), orthanc.pid),
            "sctnode sends": (partial(send_files, to=destination(site.tps_port), ae_title="N", timeout_s=60), tps),
            "storescu sends": (partial(storescu, "TPS", site.tps_port), tps),
        }
        runs = defaultdict(list)
        for number in range(rounds + 1):
            files = save(cbct_slices(volume, Patient()), folder / str(number))
            for name, (transfer, pid) in contenders.items():
                os.sync()
                clock, cpu = time.perf_counter(), cpu_s(pid)
                transfer(files)
                runs[name].append((time.perf_counter() - clock, cpu_s(pid) - cpu))
    return {name: tuple(map(median, zip(*each[1:], strict=True))) for name, each in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(Path(scratch), options.rounds, options.postgres)
    for name, (clock, cpu) in figures.items():
        print(f"{name:18} {clock:5.2f} s, with {cpu:4.2f} s of the receiver's CPU")
    for ours, peer in (("sctnode receives", "Orthanc receives"), ("sctnode sends", "storescu sends")):
        print(f"{ours} {figures[peer][0] / figures[ours][0]:.2f} times as fast as {peer.split()[0]}")


if __name__ == "__main__":
    main()
