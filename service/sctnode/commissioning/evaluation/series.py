"""The held-out patients' images as DICOM, for recalculating dose in a planning system."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sctmodels.inference import Model
from sctnode.commissioning.evaluation.originals import ExportedScans
from sctnode.commissioning.evaluation.running import CBCT, MASK, REFERENCE
from sctnode.dicom.exports import ct_series, open_instances
from sctnode.dicom.profiles import Profile
from sctnode.dicom.reading import read_planning_ct
from sctnode.dicom.writing import Provenance, write_series
from sctnode.errors import Refused
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.volume import Volume

_DESCRIPTIONS = {REFERENCE: "reference: deformed planning CT", CBCT: "raw CBCT in the planning CT"}
_LONGEST_LABEL = 32


@dataclass(frozen=True, repr=False)
class SeriesFolder:
    out: Path
    models: Mapping[str, Model]
    scans: Mapping[str, ExportedScans]

    def write(self, name: str, volumes: Mapping[str, Volume]) -> None:
        """Write one patient's volumes, which are upright and given by label."""
        scans = self.scans[name]
        planning = ct_series(open_instances(scans.planning.files, "planning CT"), "planning CT")[0]
        grid = read_planning_ct(planning).grid
        for label in (each for each in volumes if each != MASK):
            hu = Reorientation.upright(grid).undone(volumes[label].hu)
            if hu.shape != grid.shape:
                raise Refused(f"The planning CT of {name} has changed since the set was prepared. Prepare a new set.")
            sha256 = self.models[label].sha256 if label in self.models else "none"
            plain = re.sub(r"[^\w .-]", "_", label, flags=re.ASCII)[:_LONGEST_LABEL]
            profile = Profile(description=_DESCRIPTIONS.get(label, f"sCT {plain} {sha256[:12]}"))
            provenance = Provenance(scans.cbct.header, "as in the training set", 1, sha256, commissioned=False)
            write_series(Volume(hu, grid), planning, provenance, self.out / name / label, profile)
