"""The self-test: a generated case is converted when a model is evaluated, and again wherever the model is to serve.

The record keeps the two scans beside each model's result, so it stays valid when the generator changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from sctmodels.inference import Model
from sctnode.conversion.synthesis import synthesise
from sctnode.imaging.registration import register_rigid
from sctnode.imaging.volume import AIR_HU, Floats, Grid, Matrix, Volume

# How far the result may lie from the recorded one, in the patient. tests/benchmarks/self_test.py measures what another
# precision or processor does to it.
MEAN_LIMIT_HU, LOCAL_LIMIT_HU = 1, 10
LOCAL_PERCENTILE = 99

_PLANNING = Grid.axial((26, 88, 104), (3, 1.3, 1.3))
_CBCT = Grid.axial((28, 96, 96), (2, 1.5, 1.5))
_FIELD_RADIUS_MM = 70
_PATIENT_HU = -500
_SCANS = ("cbct", "planning")


@dataclass(frozen=True)
class Drift:
    """The sizes of the differences from the recorded result."""

    mean_hu: float
    local_hu: float  # at LOCAL_PERCENTILE

    @property
    def passed(self) -> bool:
        return self.mean_hu <= MEAN_LIMIT_HU and self.local_hu <= LOCAL_LIMIT_HU

    def __str__(self) -> str:
        return (
            f"{self.mean_hu:.1f} HU on average (limit {MEAN_LIMIT_HU}), and {self.local_hu:.1f} HU at the "
            f"{LOCAL_PERCENTILE}th percentile (limit {LOCAL_LIMIT_HU})"
        )


def record_self_test(models: Iterable[Model]) -> bytes:
    """The file that `drift_of` takes."""
    scans, file = _generated_scans(), BytesIO()
    arrays = {model.sha256: _converted(*scans, model) for model in models}
    for name, scan in zip(_SCANS, scans, strict=True):
        arrays |= {name: scan.hu, f"{name}_grid": scan.grid.index_to_patient}
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def drift_of(model: Model, record: bytes) -> Drift:
    with np.load(BytesIO(record), allow_pickle=False) as arrays:
        cbct, planning = (Volume(hu := arrays[name], Grid(hu.shape, arrays[f"{name}_grid"])) for name in _SCANS)
        recorded = arrays[model.sha256]
    today = _converted(cbct, planning, model)
    differences = np.abs(today - recorded)[np.fmax(today, recorded) > _PATIENT_HU]  # a NaN stays in, and fails
    return Drift(float(differences.mean()), float(np.percentile(differences, LOCAL_PERCENTILE)))


def _converted(cbct: Volume, planning: Volume, model: Model) -> NDArray[np.floating]:
    return synthesise(cbct, planning, register_rigid(cbct, planning).cbct_to_planning, model).volume.hu.round()


def _generated_scans() -> tuple[Volume, Volume]:
    """A small neck. Today it is thinner, has a new cavity, lies a little off, and is scanned with cupping and noise."""
    to_planning = np.eye(4)
    to_planning[:3, :3], to_planning[:3, 3] = Rotation.from_euler("xz", (1, 2), degrees=True).as_matrix(), (2, -3, 1)
    radius_mm = np.hypot(*_points_mm(_CBCT, np.eye(4))[:2])
    cupped = (_neck(_points_mm(_CBCT, to_planning), today=True) - AIR_HU) * (0.8 + 0.1 * (radius_mm / 50) ** 2) + AIR_HU
    noisy = cupped + np.random.default_rng(0).normal(0, 15, _CBCT.shape)
    cbct = np.where(radius_mm < _FIELD_RADIUS_MM, noisy, AIR_HU)
    planning = _neck(_points_mm(_PLANNING, np.eye(4)), today=False)
    return Volume(cbct.round().astype(np.float32), _CBCT), Volume(planning.round(), _PLANNING)


def _points_mm(grid: Grid, to_planning: Matrix) -> NDArray[np.float64]:
    """x, y and z of every voxel."""
    matrix = to_planning @ grid.index_to_patient
    return np.tensordot(matrix[:3, :3], np.indices(grid.shape)[::-1], 1) + matrix[:3, 3, None, None, None]


def _neck(points_mm: NDArray[np.float64], today: bool) -> Floats:
    (x, y, z), hu = points_mm, np.full(points_mm.shape[1:], AIR_HU, np.float32)

    def paint(depth_mm: NDArray[np.float64], value_hu: float) -> None:
        hu[...] += (value_hu - hu) * (depth_mm / 2 + 0.5).clip(0, 1)

    skin_mm = 52 + z / 10 - 2 * today - np.hypot(x, 1.2 * y)
    paint(skin_mm, -100)
    paint(skin_mm - 8, 45)
    paint(np.minimum(13 - np.hypot(x, y - 14), 8 - np.abs(z % 20 - 10)), 700)  # vertebrae
    paint(5 - np.hypot(x, y - 18), 30)
    paint(7 - np.hypot(x - z / 8, y + 16), AIR_HU)  # the airway
    for side in (-1, 1):
        paint(5 - np.hypot(side * x - 26 - z / 5, y + side * z / 4), 900)
    if today:
        paint(6 - np.sqrt((x - 17) ** 2 + (y + 20) ** 2 + z**2), AIR_HU)
    return hu
