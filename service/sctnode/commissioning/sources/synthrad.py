"""The CBCT task of SynthRAD 2023 and 2025: a folder for each patient, with `cbct`, `ct` and `mask`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sctnode.commissioning.sources.candidates import Candidate, Scans
from sctnode.dicom.reading import LOWEST_HU
from sctnode.errors import Refused
from sctnode.image_files import read_image
from sctnode.image_names import image_name
from sctnode.imaging.registration import judge_alignment
from sctnode.imaging.volume import AIR_HU, Volume


def _read(files: Mapping[str, Path]) -> Scans:
    cbct, planning = read_image(files["cbct"], "The CBCT"), read_image(files["ct"], "The CT")
    planning.hu[planning.hu < LOWEST_HU] = AIR_HU
    if judge_alignment(cbct, planning, np.eye(4)).problem:
        scans = Scans.registered(cbct, planning)
    else:
        scans = Scans.placed(cbct, planning, np.eye(4), "as given")
    if "mask" not in files:
        return scans
    mask = read_image(files["mask"], "The mask")
    return replace(scans, outline=Volume((mask.hu > 0).astype(np.float32), mask.grid))


def synthrad_folders(paths: Sequence[str]) -> dict[Path, dict[str, Path]]:
    """The files that are named as SynthRAD's are, by their folder and that name."""
    folders: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        if (name := image_name(path)) in ("cbct", "ct", "mask", "mr"):
            folders[Path(path).parent][name] = Path(path)
    return folders


def synthrad_candidates(paths: Sequence[str]) -> list[Candidate]:
    folders = synthrad_folders(paths)
    found = [
        Candidate(folder.name, folder, partial(_read, files))
        if "ct" in files
        else Candidate(folder.name, folder, problem="This patient's folder has no CT.")
        for folder, files in sorted(folders.items())
        if "cbct" in files
    ]
    if not found and any("mr" in files for files in folders.values()):
        raise Refused("This is SynthRAD's MR task. Give the folder of Task2, which has the CBCTs.")
    return found
