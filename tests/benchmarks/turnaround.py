"""From a CBCT's last file to the last slice at the planning system, beside Plastimatch on the same cores.

    python tests/benchmarks/turnaround.py [--rounds 3] [--device cuda] [--contours] [CBCT_DIR PLANNING_DIR]

Plastimatch deforms the planning CT onto the CBCT, from DICOM to DICOM, as clinics do without a model. The images are a
generated head and neck, or those given. They are sent as a Varian does, with a REG, and as an Elekta does, without.
The quiet period is set to half a second, which a conversion on a CPU outlasts. With `--contours`, the planning CT has
a body and a few organs, and the time includes today's contours and the deformation. It also prints what a CBCT takes of
the disk, once the node has compressed it.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydicom import dcmread

sys.path.insert(0, str(Path(__file__).parents[1]))

from clinic.fractions import Fractions
from clinic.peers import wait_for
from clinic.site import Site, peak_megabytes, workers_of
from sctnode.commissioning.simulated_fraction import SimulatedFraction
from sctnode.config import load_config
from sctnode.conversion.alignment import align
from sctnode.demo.examples import save, structure_set, write_example
from sctnode.demo.phantom import phantom_fraction
from sctnode.dicom.exports import open_export
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.dicom.rois import Roi
from sctnode.imaging.body import find_body
from sctnode.operations.duties import COMPRESSION_S
from shapes import ball_polygons, heights_of

STAGES = [
    {"xform": "align_center"},
    {"xform": "rigid", "optim": "versor", "metric": "mi", "max_its": 50, "res_mm": "4 4 4"},
    {"xform": "bspline", "impl": "plastimatch", "optim": "lbfgsb", "max_its": 30, "grid_spac": "40 40 40"},
    {"max_its": 20, "grid_spac": "20 20 20", "res_mm": "2 2 2"},
]


def plastimatch_seconds(example):
    images = {"fixed": "cbct.mha", "moving": "ct.mha", "img_out": "bent.mha", "default_value": -1000}
    sections = [("GLOBAL", images), *(("STAGE", stage) for stage in STAGES)]
    text = "".join(f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in keys.items()) for name, keys in sections)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "stages").write_text(text)
        started = time.perf_counter()
        for arguments in (
            ("convert", "--input", example.cbct_dir, "--output-img", "cbct.mha"),
            ("convert", "--input", example.planning_dir, "--output-img", "ct.mha"),
            ("register", "stages"),
            ("convert", "--input", "bent.mha", "--output-dicom", "out"),
        ):
            subprocess.run(["plastimatch", *arguments], cwd=scratch, check=True, capture_output=True)
        return time.perf_counter() - started


def with_structures(example, planning):
    body = find_body(torch.from_numpy(planning.hu), planning.grid.spacing_mm).numpy()
    centre_mm = (planning.grid.index_to_patient @ [*np.argwhere(body).mean(0)[::-1], 1])[:3]
    drawn = [Roi("Body", "EXTERNAL", Roi.around(body, planning.grid, 50))]
    for number, away_mm in enumerate(np.vstack([np.eye(3), -np.eye(3)]) * 25):
        drawn.append(Roi(f"Organ {number}", "ORGAN", ball_polygons(15, centre_mm + away_mm, heights_of(planning.grid))))
    structures = structure_set([dcmread(path) for path in example.planning], drawn)
    return replace(example, planning=(*example.planning, *save([structures], example.planning_dir)))


def stored_bytes(site):
    files = [
        path for name in ("received", "results") for path in (load_config(site.config).data_dir / name).rglob("*.*")
    ]
    return sum(path.stat().st_size for path in files if path.is_file())


def node_seconds(site, files, objects):
    site.push(*files)
    started = time.perf_counter()
    try:
        wait_for(lambda: len(list(site.inbox.iterdir())) == objects, "the series", seconds=30)
    except AssertionError:
        sys.exit(f"No series has come: {[(job['state'], job['reason']) for job in site.jobs()]}")
    seconds = time.perf_counter() - started
    wait_for(lambda: {job["state"] for job in site.jobs()} == {"delivered"}, "the delivery")
    for path in site.inbox.iterdir():
        path.unlink()
    return seconds


def fraction_in(cbct_dir, planning_dir):
    export = open_export(cbct_dir, planning_dir)
    cbct, planning = read_cbct(export.cbct), read_planning_ct(export.planning)
    return SimulatedFraction(planning, planning, cbct, align(export, cbct, planning).cbct_to_planning)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--contours", action="store_true")
    options = parser.parse_args()
    fraction = fraction_in(*options.folders) if options.folders else phantom_fraction(seed=1)
    with ExitStack() as stack:
        site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(site.kill_all)
        site.configure(top=f'device = "{options.device}"', source="quiet_s = 0.5")
        companions = ["contours", "deformation"] * options.contours
        site.config.write_text(site.config.read_text().replace("[limits]", f"companions = {companions}\n[limits]"))
        site.start_tps()
        site.start("node", "serve")
        examples = [write_example(site.folder / vendor, fraction, vendor) for vendor in ("varian", "elekta")]
        objects = len(fraction.planning.hu) + len(companions)
        sent = [with_structures(each, fraction.planning) if options.contours else each for each in examples]
        linacs = [Fractions(example, site.folder / "linac") for example in sent]
        for patient, linac in enumerate(linacs):
            site.push(*linac.planning(patient))
        before = stored_bytes(site)
        rounds = [
            [
                plastimatch_seconds(examples[1]),
                *(node_seconds(site, linac.cbct(patient, day), objects) for patient, linac in enumerate(linacs)),
            ]
            for day in range(options.rounds)
        ]
        time.sleep(COMPRESSION_S + 10)
        disk_mb = (stored_bytes(site) - before) / options.rounds / len(linacs) / 1e6
        memory = max(map(peak_megabytes, workers_of(site.processes["node"])))
    peer, *ours = map(statistics.median, zip(*rounds, strict=True))
    for name, seconds in zip(("With a REG", "Without"), ours, strict=True):
        print(f"{name}: {seconds:.1f} s, Plastimatch {peer:.1f} s: {peer / seconds:.1f} times as fast")
    print(f"The convert worker has peaked at {memory:.0f} MB. A CBCT takes {disk_mb:.0f} MB of disk")


if __name__ == "__main__":
    main()
