"""Small RTDOSE objects, and a water tank."""

import numpy as np
from pydicom.uid import ImplicitVRLittleEndian, RTDoseStorage

from sctnode.demo.examples import Patient, beside, planning_ct_slices
from sctnode.dicom.attributes import item
from sctnode.dicom.slices import decimal_strings
from sctnode.dose.distribution import Dose
from sctnode.imaging.volume import Grid, Volume


def write(dataset, path):
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


def coordinates(grid):
    """x, y and z of every voxel."""
    indices = np.indices(grid.shape)[::-1]
    return np.tensordot(grid.index_to_patient[:3, :3], indices, 1) + grid.index_to_patient[:3, 3, None, None, None]


def peak(grid, at=(5, -3, 2), gy=60):
    x, y, z = (axis - centre for axis, centre in zip(coordinates(grid), at, strict=True))
    return Dose((gy * np.exp(-(x**2 / 500 + y**2 / 300 + z**2 / 400))).astype(np.float32), grid)


def shifted(grid, by_mm):
    matrix = np.eye(4)
    matrix[:3, 3] = by_mm
    return grid.moved(matrix)


def tank(spacing_mm=4.0, size_mm=(120, 160, 160), air_mm=16):
    """Water about the origin, with air on its four sides."""
    grid = Grid.axial(tuple(round(mm / spacing_mm) for mm in size_mm), (spacing_mm,) * 3)
    x, y, _ = coordinates(grid)
    water = (abs(x) < size_mm[2] / 2 - air_mm) & (abs(y) < size_mm[1] / 2 - air_mm)
    return Volume(np.where(water, 0, -1000).astype(np.float32), grid)


def tank_slices():
    return planning_ct_slices(tank(), Patient())


def rtdose(dose, image, **attributes):
    dataset, matrix = beside(image, RTDoseStorage, "RTDOSE"), dose.grid.index_to_patient
    row, column = (matrix[:3, :2] / dose.grid.spacing_mm[:0:-1]).T
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = dose.grid.shape
    dataset.ImagePositionPatient = decimal_strings(matrix[:3, 3])
    dataset.ImageOrientationPatient = decimal_strings([*row, *column])
    dataset.PixelSpacing = decimal_strings(dose.grid.spacing_mm[1:])
    dataset.GridFrameOffsetVector = decimal_strings(
        np.arange(len(dose.values)) * (np.cross(row, column) @ matrix[:3, 2])
    )
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation, dataset.PixelRepresentation = 1, "MONOCHROME2", 0
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 32, 32, 31
    dataset.DoseUnits, dataset.DoseType, dataset.DoseSummationType = "GY", "PHYSICAL", "PLAN"
    dataset.DoseGridScaling, dataset.PixelData = "1e-5", np.rint(dose.values * 1e5).astype("<u4").tobytes()
    dataset.update(item(**attributes))
    return dataset


def squares(half_mm, heights_mm, at=(0, 0)):
    corners = half_mm * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) + at
    return [np.c_[corners, np.full(4, z)].astype(float) for z in heights_mm]
