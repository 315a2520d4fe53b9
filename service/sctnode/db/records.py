"""What goes into a conversion and what comes out, as a job keeps them. Paths are relative to `data_dir`."""

from dataclasses import dataclass, field
from datetime import datetime

from sctnode.coverage import ScanType
from sctnode.dicom.identity import IdentityConflict
from sctnode.dicom.resolver.pairing import Pairing
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.findings import Finding
from sctnode.imaging.imager import ImagerFigures
from sctnode.method import FIRST_METHOD_VERSION


@dataclass(frozen=True)
class Inputs:
    cbct: tuple[str, ...]
    planning: tuple[str, ...]
    doubts: tuple[str, ...] = ()  # the node's own reasons to hold the result, such as a transfer that broke off
    plan: tuple[str, ...] = ()  # those of `planning` that give the companions and the checks their structures
    settles_at: datetime | None = None  # more slices may come until then, so no result counts earlier
    grey_scale: tuple[str, ...] = ()  # the real planning CT, where `planning` is a synthetic CT
    pairing: Pairing | None = None  # None in a job that release 0.1.0 queued

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.cbct, *self.planning, *self.grey_scale)


@dataclass(frozen=True, repr=False)
class UploadedPatient:
    """Whose scans an upload has, as its CBCT says, and where its other files say otherwise."""

    patient_id: str
    name: str
    scanned: datetime | None
    conflicts: tuple[IdentityConflict, ...]


@dataclass(frozen=True)
class Companion:
    name: str  # as a destination's `companions` has it
    series_uid: str
    file: str


@dataclass(frozen=True)
class StoredOutput:
    """What one destination gets."""

    series_uid: str
    slices: tuple[str, ...]
    companions: tuple[Companion, ...] = ()
    form: str = ""  # the destination's settings when it was written


@dataclass(frozen=True)
class Result:
    files: tuple[str, ...]
    series_uid: str
    alignment: str
    checks: tuple[Finding, ...]
    hold_reasons: tuple[str, ...]
    model_name: str
    model_hash: str
    commissioned: bool
    timings_s: dict[str, float]
    outputs: dict[str, StoredOutput] = field(default_factory=dict)  # by destination
    review: str | None = None  # the folder of the volumes that a reviewer sees
    sha256s: tuple[str, ...] = ()  # of `all_files`
    method: int = FIRST_METHOD_VERSION
    cbct_to_planning: tuple[float, ...] = ()  # the alignment's matrix, row by row
    contours: ContourReport | None = None
    imager: ImagerFigures | None = None
    nonclinical_reason: str | None = None
    scan_types: tuple[ScanType, ...] = ()  # if the model was commissioned for any

    @property
    def position_note(self) -> str:
        """What a reader must know of the position that the series shows. Nothing, after the online match."""
        if self.alignment == "typed shifts":
            return "The treated position is as a physicist typed it in."
        return "" if self.alignment == "reg" else "The treated position is not known, since no online match gave it."

    @property
    def all_files(self) -> tuple[str, ...]:
        """Every file that a destination may be sent, once."""
        slices = (name for output in self.outputs.values() for name in output.slices)
        companions = (each.file for output in self.outputs.values() for each in output.companions)
        return tuple(dict.fromkeys((*self.files, *slices, *companions)))

    @property
    def sums(self) -> dict[str, str]:
        return dict(zip(self.all_files, self.sha256s, strict=True))

    @property
    def series_uids(self) -> set[str]:
        companions = {each.series_uid for output in self.outputs.values() for each in output.companions}
        return {self.series_uid, *(output.series_uid for output in self.outputs.values()), *companions}
