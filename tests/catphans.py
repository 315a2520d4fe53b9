"""Drawn Catphans in any pose, as volumes and as a linac's slices."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from sctnode.commissioning.catphan.geometry import CATPHANS, drawn
from sctnode.demo.examples import Patient, cbct_slices
from sctnode.imaging.volume import Grid, Volume


def scan(model="504", roll=0.0, facing=1, offset_mm=(0, 0, 0), pitch=0.0, stretch=1.0, slices=44) -> Volume:
    """A little blurred and noisy. `stretch` widens the image from left to right."""
    pose, grid = np.eye(4), Grid.axial((slices, 160, 160), (4, 1.6, 1.6))
    pose[:3, :3] = Rotation.from_euler("yzx", (90 - 90 * facing, roll, pitch), degrees=True).as_matrix().round(9)
    pose[:3, 3] = offset_mm
    phantom = next(each for each in CATPHANS if each.model == model)
    hu = drawn(phantom, grid.moved(np.linalg.inv(np.diag([stretch, 1, 1, 1]) @ pose)), 25, 10).hu
    noise = np.random.default_rng(0).standard_normal(grid.shape, np.float32)
    return Volume((gaussian_filter(hu, (0, 0.4, 0.4)) + 8 * noise).clip(-1000), grid)


def denser(volume: Volume, by: float) -> Volume:
    return Volume((volume.hu + 1000) * by - 1000, volume.grid)


def slices_of(volume: Volume, patient_id=""):
    return cbct_slices(volume, Patient(patient_id, ""))
