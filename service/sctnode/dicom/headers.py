"""A cheap summary of one DICOM object: enough to file it, pair it and tell whether its series is whole.

It needs no pydicom, which commands that only read the database would wait for.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Self

from sctnode.dicom.identity import Identity
from sctnode.dicom.imaging_protocol import ImagingProtocol

SOFTWARE_NAME = "sctnode"
# Each of these is followed by a series UID in the DerivationDescription of our synthetic CTs.
DERIVED_FROM, CALIBRATED_AGAINST = "Synthetic CT from CBCT series", "grey scale of CT series"
# How the DoseComment of our dose of the day and of our sums starts. Neither can be a plan's own dose.
DELIVERED_ESTIMATE = "ESTIMATE delivered"
FARTHEST_MM = 100_000  # a coordinate beyond this is damage, and arithmetic on it can overflow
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
    RTRECORD = "rtrecord"
    OTHER = "other"


REG_KINDS = (Kind.REG, Kind.DEFORMABLE_REG)
COMPANION_NAMES = {
    Kind.REG: "REG",
    Kind.DEFORMABLE_REG: "REG",
    Kind.RTSTRUCT: "structure set",
    Kind.RTPLAN: "plan",
    Kind.RTDOSE: "dose",
}
COMPANION_KINDS = tuple(COMPANION_NAMES)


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

    @property
    def is_empty(self) -> bool:
        return not self.series_uid and not self.instance_uids


@dataclass(frozen=True)
class RegItem:
    """One item of a REG: it maps its own frame into the REG's."""

    frame_uid: str
    images: ReferencedSeries  # by the series' UID alone, where the REG gives that
    matrices: tuple[tuple[float, ...], ...]  # each row by row; empty if it is malformed


@dataclass(frozen=True)
class TreatedBeam:
    """A treatment beam in an RT Beams Treatment Record. A number that the record leaves out is 0."""

    number: int
    fraction_number: int
    specified_mu: float
    delivered_mu: float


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
    own_output: bool  # it bears this software's marks, as an edit of our output may too
    planes: tuple[Plane, ...]  # one for each frame of a CT image; none if its geometry is unusable
    listings: tuple[ReferencedSeries, ...]
    referenced_frame_uids: frozenset[str]  # the frames that a REG links, or that an RTSTRUCT is drawn in
    plan_uids: frozenset[str]  # the plan that a Varian CBCT or a dose names
    structure_set_uids: frozenset[str]  # the structure set that a plan names
    station_name: str = ""
    body_part: str = ""
    description: str = field(default="", repr=False)  # of the series: free text, which can name the patient
    series_number: str = ""
    label: str = field(default="", repr=False)  # of a plan, structure set, dose or REG: free text, likewise

    # Of a CT image
    extent_mm: tuple[float, ...] = ()  # from its first pixel to its last, along a row and down a column
    protocol: ImagingProtocol = field(default_factory=ImagingProtocol)
    contrast: bool = False
    breathing_phase: bool = False
    synthetic_data: bool = False  # by any software
    source_cbct_uid: str = ""  # the series that a synthetic CT of ours was made from
    grey_scale_ct_uid: str = ""  # and the one that it was calibrated against

    # Of a REG
    reg_items: tuple[RegItem, ...] = ()
    times: tuple[datetime | None, ...] = ()  # of its content, its instance and its series

    # Of a structure set, a plan or a dose
    has_volumes: bool = False  # a linac's own structure set has only points
    approval: str = ""
    plan_intent: str = ""
    isocentre_mm: tuple[float, ...] = ()  # if all of the plan's beams have the same
    dose_summation: str = ""
    has_dose_grid: bool = True  # an RTDOSE may hold only DVHs, or one plane

    treated_beams: tuple[TreatedBeam, ...] = ()  # of a treatment record, whose `acquired` is the time of treatment

    @property
    def latest_time(self) -> datetime | None:
        return max(filter(None, self.times), default=None)


@dataclass(frozen=True, eq=False)
class Scan:
    """A CT series."""

    header: Header  # of any one of its images
    image_uids: frozenset[str] = frozenset()  # at least those that an object lists without naming their series

    @classmethod
    def of(cls, images: Sequence[Header]) -> Self:
        return cls(images[0], frozenset(image.sop_instance_uid for image in images))

    @property
    def uid(self) -> str:
        return self.header.series_uid

    @property
    def frame_uid(self) -> str:
        return self.header.frame_uid

    @property
    def is_synthetic(self) -> bool:
        return self.header.own_output

    def is_among(self, listings: Iterable[ReferencedSeries]) -> bool:
        images = self.image_uids | {self.header.sop_instance_uid}
        return any(each.series_uid == self.uid or each.instance_uids & images for each in listings)


def has_cbct_model_name(header: Header) -> bool:
    return header.model_name.startswith(CBCT_MODEL_NAMES)
