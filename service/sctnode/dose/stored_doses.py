"""Doses and deformations in the node's own files. A process can read them without importing torch."""

import uuid
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from sctnode.errors import SctnodeError
from sctnode.imaging.volume import Floats, Grid

ARRAYS, RTDOSE = "dose.npz", "dose.dcm"  # in the folder of a day; that of a sum has only the second
_STEPS = 2**16 - 1

Arrays = Mapping[str, NDArray]


@dataclass(frozen=True, eq=False)
class StoredDose:
    """One fraction in Gy, on the grid of the planned dose."""

    planned: Floats
    today: Floats
    carried: Floats  # today's, at the planned place of the tissue that got it
    grid: Grid

    def encoded(self) -> bytes:
        """Only the changes are stored of the day, since they are mostly small or zero, and so compress well."""
        step_gy = max(*(float(each.max()) for each in (self.planned, self.today, self.carried)), 1e-6) / _STEPS
        planned, today, carried = (
            np.rint(each / step_gy).astype(np.uint16) for each in (self.planned, self.today, self.carried)
        )
        steps = np.stack([planned, today - planned, carried - planned])  # these wrap around, and back when read
        return _encoded(
            {"steps": steps, "step_gy": np.array([step_gy], np.float32), "matrix": self.grid.index_to_patient}
        )

    @classmethod
    def read(cls, folder: Path) -> "StoredDose":
        arrays = _read(folder / ARRAYS)
        planned, today, carried = arrays["steps"]
        doses = (each * arrays["step_gy"] for each in (planned, planned + today, planned + carried))
        return cls(*doses, grid=Grid(planned.shape, arrays["matrix"]))  # type: ignore[misc]


def cached(folder: Path | None, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """What `compute` gave for that key before, if the folder still has it whole."""
    if folder is None:
        return compute()
    path = folder / f"{key}.npz"
    with suppress(SctnodeError):
        return _read(path)
    arrays, draft = compute(), folder / f".{uuid.uuid4().hex}"
    try:
        folder.mkdir(exist_ok=True)
        draft.write_bytes(_encoded(arrays))
        draft.replace(path)
    except OSError as error:
        raise SctnodeError(f"A dose cannot be written: {error.strerror}. Free some space.") from None
    return arrays


def _encoded(arrays: Arrays) -> bytes:
    np.savez_compressed(buffer := BytesIO(), **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def _read(path: Path) -> Arrays:
    """The archive's checksums show damage."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error):
        raise SctnodeError(f"The dose in {path.parent.name} is damaged or gone. Check the disk.") from None
