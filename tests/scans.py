"""Small scans, and the ways in which scanners and archives store them."""

import copy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pydicom import Dataset, dcmwrite, uid

from sctnode.demo.examples import Patient, planning_ct_slices
from sctnode.dicom.attributes import item
from sctnode.dicom.exports import CtSeries, ct_series, open_instances
from sctnode.dicom.files import open_dataset
from sctnode.dicom.headers import Header
from sctnode.dicom.slices import decimal_strings, encode
from sctnode.dicom.summarising import header_of
from sctnode.imaging.volume import Grid, Volume

# The directions of rows and columns on a scanner, for each patient position.
ORIENTATIONS = {
    "HFS": (1, 0, 0, 0, 1, 0),
    "HFP": (-1, 0, 0, 0, -1, 0),
    "FFS": (-1, 0, 0, 0, 1, 0),
    "FFP": (1, 0, 0, 0, -1, 0),
    "HFDL": (0, -1, 0, 1, 0, 0),
    "HFDR": (0, 1, 0, -1, 0, 0),
    "FFDL": (0, 1, 0, 1, 0, 0),
    "FFDR": (0, -1, 0, -1, 0, 0),
}


def noise_volume(shape=(12, 48, 56), spacing_mm=(2.5, 1.25, 0.75)) -> Volume:
    """No two axes are alike, and no voxel is like its neighbours, so any mix-up shows."""
    hu = np.random.default_rng(0).integers(-1000, 2000, shape).astype(np.float32)
    return Volume(hu, Grid.axial(shape, spacing_mm))


def slices_of(volume: Volume) -> list[Dataset]:
    return planning_ct_slices(volume, Patient())


def headers_of(datasets) -> list[Header]:
    return [header_of(dataset) for dataset in datasets]


def store(datasets, folder: Path, syntax: str | None = None) -> Path:
    """Save under names that say nothing, in the given transfer syntax or in each dataset's own."""
    folder.mkdir(parents=True, exist_ok=True)
    first = len(list(folder.iterdir()))
    for number, dataset in enumerate(datasets, first):
        if not hasattr(dataset, "file_meta"):
            encode(dataset)
        if syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
        dcmwrite(folder / f"IM{number:04}", dataset, enforce_file_format=True)
    return folder


def read_header(path: Path) -> Header:
    return header_of(open_dataset(path))


def open_series(folder: Path, what: str = "scan") -> CtSeries:
    (series,) = ct_series(open_instances(folder, what), what)
    return series


def set_all(datasets, **attributes) -> None:
    for dataset in datasets:
        for keyword, value in attributes.items():
            setattr(dataset, keyword, value)


def set_pixels(dataset: Dataset, stored: np.ndarray) -> None:
    dataset.Rows, dataset.Columns = stored.shape[-2:]
    dataset.PixelRepresentation = int(stored.dtype.kind == "i")
    dataset.PixelData = stored.tobytes()


def set_heights(datasets, heights_mm) -> None:
    for dataset, height in zip(datasets, heights_mm, strict=True):
        dataset.ImagePositionPatient = decimal_strings([*dataset.ImagePositionPatient[:2], height])


def reposition(datasets, position: str) -> None:
    """Store head-first supine slices as those of another position, with every voxel where it was in the patient."""
    row, column = np.reshape(ORIENTATIONS[position], (2, 3))
    for dataset in datasets:
        stored, spacing = dataset.pixel_array, [float(mm) for mm in dataset.PixelSpacing]
        corner = np.array(dataset.ImagePositionPatient, float)
        for axis in (0, 1):  # x, then y
            if (row + column)[axis] < 0:
                corner[axis] += (stored.shape[1 - axis] - 1) * spacing[1 - axis]
                stored = np.flip(stored, 1 - axis)
        if row[1]:
            stored, spacing = stored.T, spacing[::-1]
        set_pixels(dataset, stored)
        dataset.ImagePositionPatient, dataset.PixelSpacing = decimal_strings(corner), decimal_strings(spacing)
        dataset.ImageOrientationPatient, dataset.PatientPosition = list(ORIENTATIONS[position]), position


def localizer_for(dataset: Dataset) -> Dataset:
    scout = copy.deepcopy(dataset)
    scout.SOPInstanceUID, scout.ImageType = uid.generate_uid(), ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    scout.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    return scout


def as_enhanced(datasets) -> Dataset:
    """One multi-frame object, with the geometry and the rescale in functional groups alone."""
    shared = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
        "CTXRayDetailsSequence": ["KVP"],
    }
    own = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    }
    enhanced = copy.deepcopy(datasets[0])
    enhanced.SOPClassUID, enhanced.NumberOfFrames = uid.EnhancedCTImageStorage, len(datasets)
    enhanced.SharedFunctionalGroupsSequence = [_functional_groups(datasets[0], shared)]
    enhanced.PerFrameFunctionalGroupsSequence = [_functional_groups(dataset, own) for dataset in datasets]
    enhanced.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    for keywords in (shared | own).values():
        for keyword in keywords:
            del enhanced[keyword]
    return enhanced


def as_legacy_converted(datasets) -> Dataset:
    from highdicom.legacy import LegacyConvertedEnhancedCTImage

    converted = LegacyConvertedEnhancedCTImage(datasets, uid.generate_uid(), 5, uid.generate_uid(), 1)
    converted.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return converted


def plan_on(structures: Dataset, cbct=()) -> Dataset:
    """An RTPLAN made on a structure set. The CBCT's slices get to name it, as Varian's do."""
    plan = item(SOPClassUID=uid.RTPlanStorage, SOPInstanceUID=uid.generate_uid(), PatientID=structures.PatientID)
    plan.ReferencedStructureSetSequence = [item(ReferencedSOPInstanceUID=structures.SOPInstanceUID)]
    named = item(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID=plan.SOPInstanceUID)
    set_all(cbct, ReferencedInstanceSequence=[named])
    return plan


def values_at(volume: Volume, grid: Grid) -> np.ndarray:
    """The volume's nearest voxel to each of the grid's, all of which must lie within 0.1 mm of one."""
    indices = np.vstack([np.indices(grid.shape)[::-1].reshape(3, -1), np.ones(np.prod(grid.shape))])
    points = grid.index_to_patient @ indices
    nearest = np.rint(np.linalg.inv(volume.grid.index_to_patient) @ points)
    assert nearest.min() >= 0
    assert np.abs(volume.grid.index_to_patient @ nearest - points).max() < 0.1
    return volume.hu[tuple(nearest[2::-1].astype(int))].reshape(grid.shape)


def assert_same_volume(actual: Volume, expected: Volume) -> None:
    """The same values at the same places in the patient, however the arrays are laid out."""
    assert actual.hu.dtype == np.float32
    assert actual.hu.shape == actual.grid.shape
    assert actual.hu.size == expected.hu.size
    assert np.linalg.det(actual.grid.index_to_patient) > 0
    np.testing.assert_array_equal(values_at(actual, expected.grid), expected.hu)


def run_tool(name: str, *arguments) -> subprocess.CompletedProcess[str]:
    """Run one of Debian's DICOM programs, which `make test` installs."""
    program = shutil.which(name) or pytest.fail(f"{name} is not installed; `make test` installs it")
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace", timeout=60)


def dciodvfy_errors(path: Path) -> list[str]:
    """Debian's dciodvfy is older than the Synthetic Data attribute, so its error about that is left out."""
    said = run_tool("dciodvfy", path).stderr
    assert any(kind in said for kind in ("CTImage", "SpatialRegistration", "RTStructureSet", "ComprehensiveSR")), said
    return [line for line in said.splitlines() if line.startswith("Error") and "0x001c" not in line]


def _functional_groups(dataset: Dataset, groups: dict[str, list[str]]) -> Dataset:
    holder = Dataset()
    for sequence, keywords in groups.items():
        item = Dataset()
        for keyword in keywords:
            item.add(dataset[keyword])
        setattr(holder, sequence, [item])
    return holder
