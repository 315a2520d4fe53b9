"""A CBCT and a planning CT that may become a pair."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.errors import Refused
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.regions import region_shares
from sctnode.imaging.registration import register_rigid
from sctnode.imaging.volume import Box, Matrix, Volume


@dataclass(frozen=True)
class Scans:
    """A CBCT and its planning CT, upright and rigidly aligned in the planning CT's frame."""

    cbct: Volume
    planning: Volume
    alignment: str = ""  # where it came from
    outline: Volume | None = None  # 1 where the source vouches for the images

    @classmethod
    def placed(cls, cbct: Volume, planning: Volume, cbct_to_planning: Matrix, alignment: str) -> "Scans":
        cbct = Volume(cbct.hu, cbct.grid.moved(cbct_to_planning))
        return cls(
            Reorientation.upright(cbct.grid).of(cbct), Reorientation.upright(planning.grid).of(planning), alignment
        )

    @classmethod
    def registered(cls, cbct: Volume, planning: Volume) -> "Scans":
        """Align the scans by our own registration, where theirs is missing or poor.

        A training pair needs the bones to fit, not the couch.
        """
        fit = register_rigid(cbct, planning)
        if fit.problem:
            raise Refused(fit.problem)
        return cls.placed(cbct, planning, fit.cbct_to_planning, "own registration")

    def region(self, scanned: Box) -> str:
        """The part of the body that most of those slices of the planning CT show."""
        shares = region_shares(self.planning, scanned[0])
        return max(shares, key=shares.__getitem__)


@dataclass(frozen=True, repr=False)
class Candidate:
    """Two scans that may become a pair. All but the protocol identifies the patient, and stays out of a set."""

    patient_id: str
    folder: Path
    read: Callable[[], Scans] | None = None
    problem: str = ""  # why there is nothing to read
    planning_uid: str = ""
    cbct_uid: str = ""
    protocol: ImagingProtocol | None = None
