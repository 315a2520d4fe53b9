"""What one destination wants of a synthetic CT, and what it then gets."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

Companion = Literal["rtstruct", "contours", "deformation", "reg", "sr"]

DEFAULT_DESCRIPTION = "sCT {date} {time} v{version} {alignment}"
NONCLINICAL = "NONCLINICAL "
LONGEST_DESCRIPTION = 64
_LONGEST_FIELDS = {"date": "2026-02-02", "time": "10:05", "version": "999", "alignment": "own registration"}
# Each field of Equipment: its attribute, and how many characters that takes.
EQUIPMENT_TEXTS = {
    "manufacturer": ("Manufacturer", 64),
    "model_name": ("ManufacturerModelName", 64),
    "station_name": ("StationName", 16),
    "institution_name": ("InstitutionName", 64),
    "device_serial_number": ("DeviceSerialNumber", 64),
    "software_versions": ("SoftwareVersions", 64),
    "protocol_name": ("ProtocolName", 64),
    "convolution_kernel": ("ConvolutionKernel", 16),
}


@dataclass(frozen=True)
class Equipment:
    """The attributes by which a planning system may pick its density curve. None stands for the planning CT's."""

    manufacturer: str | None = None
    model_name: str | None = None
    station_name: str | None = None
    institution_name: str | None = None
    device_serial_number: str | None = None
    software_versions: str | None = None
    protocol_name: str | None = None
    convolution_kernel: str | None = None
    kvp: float | None = None

    def __post_init__(self) -> None:
        for name, (_, longest) in EQUIPMENT_TEXTS.items():
            _require_text(name, getattr(self, name) or "", longest)
        if self.kvp is not None and not 0 < self.kvp < 1000:
            raise ValueError("`kvp` must be above 0 and below 1000")


@dataclass(frozen=True)
class Profile:
    equipment: Equipment = field(default_factory=Equipment)
    hu_range: tuple[int, int] | None = None  # values are clipped to it
    description: str = DEFAULT_DESCRIPTION
    companions: frozenset[Companion] = frozenset()

    def __post_init__(self) -> None:
        if self.hu_range and not (-1024 <= self.hu_range[0] <= -900 and 1000 <= self.hu_range[1] <= 64511):
            raise ValueError("`hu_range` must run from between -1024 and -900 to between 1000 and 64511")
        if not self.companions <= set(get_args(Companion)):
            raise ValueError(f"`companions` may hold only {', '.join(get_args(Companion))}")
        longest = self.described(**_LONGEST_FIELDS)
        if "{" in longest or "}" in longest:
            raise ValueError("`description` may use only {date}, {time}, {version} and {alignment}")
        _require_text("description", longest, LONGEST_DESCRIPTION - len(NONCLINICAL))

    def described(self, **fields: str) -> str:
        """The series description. A recomputation shows its version number whatever the template says."""
        numbered = "{version}" in self.description or fields["version"] == "1"
        template = self.description if numbered else f"{self.description} v{{version}}"
        return re.sub(r"\{(\w+)\}", lambda found: fields.get(found[1], found[0]), template).strip()


@dataclass(frozen=True)
class CompanionFile:
    name: Companion
    series_uid: str
    path: Path


@dataclass(frozen=True)
class Output:
    series_uid: str
    slices: tuple[Path, ...]  # in order
    companion_files: tuple[CompanionFile, ...] = ()

    @property
    def companions(self) -> tuple[Path, ...]:
        return tuple(each.path for each in self.companion_files)

    @property
    def files(self) -> tuple[Path, ...]:
        """The slices and then the companions, which refer to them: the order of sending."""
        return self.slices + self.companions


def _require_text(name: str, value: str, longest: int) -> None:
    # The series keeps the planning CT's character set, and only ASCII is part of every one.
    if not (value.isascii() and value.isprintable()) or "\\" in value:
        raise ValueError(f"`{name}` may hold only printable ASCII, and no backslash")
    if len(value) > longest:
        raise ValueError(f"`{name}` comes to {len(value)} characters, and {longest} fit")
