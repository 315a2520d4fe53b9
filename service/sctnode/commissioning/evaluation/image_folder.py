"""The held-out patients' images as NIfTI or MetaImage files, under their names in the set."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sctnode.image_files import image_of, write_image
from sctnode.imaging.volume import Volume


@dataclass(frozen=True)
class ImageFolder:
    out: Path
    suffix: str

    def write(self, name: str, volumes: Mapping[str, Volume]) -> None:
        for label, volume in volumes.items():
            write_image(self.out / name / f"{label}{self.suffix}", image_of(volume, "NONCLINICAL: sctnode evaluate"))
