"""The held-out patients' images as DICOM, for recalculating dose. The key leads back to the planning CTs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress

from sctmodels.inference import Model
from sctmodels.training.pairs import TrainingSet
from sctnode.commissioning.evaluation.running import CBCT, REFERENCE, held_out, is_simulated
from sctnode.commissioning.key import Key
from sctnode.commissioning.sources.catalogue import Entry, all_files, read_catalogue
from sctnode.dicom.exports import ct_series, open_instances
from sctnode.dicom.folders import require_vacant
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
    scans: Mapping[str, tuple[Entry, Entry]]  # each patient's planning CT and CBCT

    @classmethod
    def open(
        cls, out: Path, pairs: TrainingSet, key: Path, models: Mapping[str, Model], progress: Progress
    ) -> "SeriesFolder":
        require_vacant(out)
        if out.resolve().is_relative_to(pairs.folder.resolve()):
            raise Refused("The DICOM series name the patients, so --dicom must lie outside the set.")
        names = [record.name for record in held_out(pairs)]
        known = {} if is_simulated(pairs) else Key.open(key, pairs.origin["id"], names).rows
        rows = [known[name] for name in names if name in known and known[name].planning_series_uid]
        if not rows:
            raise Refused("--dicom needs a set that was prepared from CBCTs in a DICOM export.")
        paths = {path for folder in {Path(row.folder) for row in rows} if folder.is_dir() for path in all_files(folder)}
        patients = read_catalogue(sorted(paths), (), 1, progress).patients.values()
        series = {entry.header.series_uid: entry for patient in patients for entry in patient.cts + patient.cbcts}
        if lost := [row.name for row in rows if not {row.planning_series_uid, row.cbct_series_uid} <= set(series)]:
            raise Refused(
                f"The scans of {', '.join(lost)} are no longer where the key says. "
                "Run `sctnode prepare` again on the export's present folder."
            )
        return cls(
            out, models, {row.name: (series[row.planning_series_uid], series[row.cbct_series_uid]) for row in rows}
        )

    def write(self, name: str, volumes: Mapping[str, Volume]) -> None:
        """Write one patient's volumes, which are upright and given by label."""
        ct, cbct = self.scans[name]
        planning = ct_series(open_instances(ct.files, "planning CT"), "planning CT")[0]
        grid = read_planning_ct(planning).grid
        for label, volume in volumes.items():
            hu = Reorientation.upright(grid).undone(volume.hu)
            if hu.shape != grid.shape:
                raise Refused(f"The planning CT of {name} has changed since the set was prepared. Prepare a new set.")
            sha256 = self.models[label].sha256 if label in self.models else "none"
            plain = re.sub(r"[^\w .-]", "_", label, flags=re.ASCII)[:_LONGEST_LABEL]
            profile = Profile(description=_DESCRIPTIONS.get(label, f"sCT {plain} {sha256[:12]}"))
            provenance = Provenance(cbct.header, "as in the training set", 1, sha256, commissioned=False)
            write_series(Volume(hu, grid), planning, provenance, self.out / name / label, profile)
