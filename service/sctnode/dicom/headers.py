"""A cheap summary of one DICOM object: enough to file it, pair it and tell whether its series is whole.

It needs no pydicom, which commands that only read the database would wait for.
"""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from sctnode.dicom.identity import Identity

SOFTWARE_NAME = "sctnode"
# How ManufacturerModelName starts on the linacs that we know of.
CBCT_MODEL_NAMES = (
    "OBI Cone-beam CT",
    "Patient Verification",
    "Halcyon - PVA",
    "RDS - PVA",
    "Acuity Cone-beam CT",
    "Elekta XVI",
)


class Kind(StrEnum):
    """What an object is, by its SOP class: Modality misleads, as Elekta's private archive calls itself a REG."""

    CT = "ct"
    LOCALIZER = "localizer"
    REG = "reg"
    DEFORMABLE_REG = "deformable reg"
    RTSTRUCT = "rtstruct"
    RTPLAN = "rtplan"
    RTDOSE = "rtdose"
    OTHER = "other"


REG_KINDS = (Kind.REG, Kind.DEFORMABLE_REG)
COMPANION_KINDS = (*REG_KINDS, Kind.RTSTRUCT, Kind.RTPLAN)


@dataclass(frozen=True)
class Plane:
    """Where one slice lies: its first pixel, and the directions of its rows and columns."""

    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]


@dataclass(frozen=True)
class ReferencedSeries:
    """The images of one series that a REG or RTSTRUCT lists. `series_uid` is empty where it names none."""

    series_uid: str
    instance_uids: frozenset[str]


@dataclass(frozen=True)
class Header:
    """The attributes by which one object is filed and paired. Text that the object leaves out is empty."""

    kind: Kind
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str
    frame_uid: str
    identity: Identity
    manufacturer: str
    model_name: str
    acquired: datetime | None  # by the scanner's clock; for other objects, when they were made
    own_output: bool  # a synthetic CT that this software wrote
    planes: tuple[Plane, ...]  # one for each frame of a CT image; none if its geometry is unusable
    listings: tuple[ReferencedSeries, ...]
    referenced_frame_uids: frozenset[str]  # the frames that a REG links, or that an RTSTRUCT is drawn in
    plan_uids: frozenset[str]  # the plan that a Varian CBCT or a dose names
    structure_set_uids: frozenset[str]  # the structure set that a plan names
    station_name: str = ""
    body_part: str = ""
    description: str = field(default="", repr=False)  # of the series: free text, which can name the patient


def has_cbct_model_name(header: Header) -> bool:
    return header.model_name.startswith(CBCT_MODEL_NAMES)
