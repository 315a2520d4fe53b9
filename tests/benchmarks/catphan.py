"""Our Catphan analysis beside pylinac's on the three real scans, and on real scans that are no Catphan.

python -m venv peer && peer/bin/pip install pylinac    # it needs an older pydicom than we do
TEST_DATA=... python tests/benchmarks/catphan.py peer/bin/python
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sctmodels.inference import load_model
from sctnode.commissioning.catphan.analysing import analyse
from sctnode.commissioning.catphan.geometry import CATPHANS
from sctnode.commissioning.catphan.locating import locate
from sctnode.errors import Refused
from sctnode.image_files import read_image

LIMIT_HU, LIMIT_MM = 5, 0.2
SCANS = {"obi-catphan/head": "504", "obi-catphan/pelvis": "504", "truebeam-catphan": "604"}
OUR_NAMES = {"Poly": "Polystyrene", "20% Bone": "Bone 20%", "50% Bone": "Bone 50%", "Center": "Centre"}
PEER = """
import json, sys, pylinac
phantom = getattr(pylinac, "CatPhan" + sys.argv[2])(sys.argv[1])
phantom.analyze()
data = phantom.results_data(as_dict=True)
values = lambda rois: {name: roi["value"] for name, roi in rois.items()}
lines = {name.split("-")[0]: line.length_mm for name, line in phantom.ctp404.lines.items()}
print(json.dumps([values(data["ctp404"]["hu_rois"]), values(data["ctp486"]["rois"]), lines]))
"""


def largest_difference(ours, theirs):
    assert len(ours) == len(theirs)
    return max(abs(ours[OUR_NAMES.get(name, name)] - value) for name, value in theirs.items())


def main(peer_python):
    data, model, agrees = Path(os.environ["TEST_DATA"]), load_model(device="cpu"), True
    print("| Scan | Model | Inserts (HU) | Uniformity (HU) | Distances (mm) | Synthetic less nominal (HU) |")
    with tempfile.TemporaryDirectory() as folder:
        for archive in {name.partition("/")[0] for name in SCANS}:
            subprocess.run(["tar", "-xf", data / "linac" / f"{archive}.tar.xz", "-C", folder], check=True)
        for name, phantom in SCANS.items():
            ours = analyse(Path(folder, name), None, model).analysis
            command = [peer_python, "-I", "-c", PEER, Path(folder, name), phantom]
            theirs = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            hu, uniform, mm = map(largest_difference, (ours.raw_hu, ours.uniformity_hu, ours.distances_mm), theirs)
            nominal = {each.name: each.nominal_hu for each in next(p for p in CATPHANS if p.model == phantom).inserts}
            synthetic = largest_difference(ours.synthetic.hu, nominal)
            print(f"| {name} | {ours.phantom} | {hu:.1f} | {uniform:.1f} | {mm:.2f} | {synthetic:.0f} |")
            agrees &= ours.phantom == phantom and max(hu, uniform) <= LIMIT_HU and mm <= LIMIT_MM
    for path in sorted((data / "training").glob("*.mha")):
        try:
            locate(read_image(path, path.name))
        except Refused as error:
            print(f"{path.name}: {error}")
        else:
            print(f"{path.name} was taken for a Catphan.")
            agrees = False
    return not agrees


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
