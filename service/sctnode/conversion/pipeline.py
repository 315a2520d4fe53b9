"""The conversion from files to files: the one path of the command line, the worker and Python users."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sctmodels.inference import Model, load_model
from sctnode.conversion.alignment import AlignmentSource, align
from sctnode.conversion.findings import Finding
from sctnode.conversion.inputs import check_completeness, check_identity
from sctnode.conversion.synthesis import synthesise
from sctnode.dicom.exports import open_export
from sctnode.dicom.files import Paths
from sctnode.dicom.folders import require_vacant
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.dicom.writing import Provenance, write_series


@dataclass(frozen=True)
class Conversion:
    files: tuple[Path, ...]  # in slice order
    series_uid: str
    alignment: AlignmentSource
    findings: tuple[Finding, ...]
    model_hash: str
    timings_s: Mapping[str, float]

    @property
    def hold_reasons(self) -> tuple[str, ...]:
        """Why a physicist must look at the series before it is used. Empty if every check passed."""
        return tuple(finding.problem for finding in self.findings if finding.problem)


def convert(
    cbct: Paths, planning: Paths, out: Path | str, model: Model | None = None, *, version: int = 1
) -> Conversion:
    """Write the synthetic CT of a CBCT into `out`, a new or empty folder.

    `cbct` and `planning` are each a folder, or a list of files and folders; a REG or RTSTRUCT may be among either.
    `model` is the starter model unless given, and `version` appears in the series description.
    Raises Refused, with nothing written, for input that cannot be converted, and its subclass IncompleteSeries
    where slices are missing. A doubtful result is written, and has `hold_reasons`.
    """
    timings_s: dict[str, float] = {}
    require_vacant(Path(out))
    with _timed(timings_s, "read"):
        export = open_export(cbct, planning)
        input_findings = check_identity(export), check_completeness(export)
        cbct_volume, planning_volume = read_cbct(export.cbct), read_planning_ct(export.planning)
    with _timed(timings_s, "align"):
        alignment = align(export, cbct_volume, planning_volume)
    with _timed(timings_s, "synthesise"):  # field of view, calibration, network, stitching and the image checks
        model = model or load_model()
        synthesis = synthesise(cbct_volume, planning_volume, alignment.cbct_to_planning, model)
    with _timed(timings_s, "write"):
        provenance = Provenance(export.cbct.first, alignment.source, version, model.sha256, model.commissioned)
        series = write_series(synthesis.volume, export.planning, provenance, Path(out))
    findings = (*input_findings, alignment.finding, *synthesis.findings)
    return Conversion(series.files, series.series_uid, alignment.source, findings, model.sha256, timings_s)


@contextmanager
def _timed(timings_s: dict[str, float], step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    timings_s[step] = time.perf_counter() - started
