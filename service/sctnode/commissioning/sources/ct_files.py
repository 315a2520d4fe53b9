"""CTs to simulate from: MetaImage or NIfTI files, or the series of a DICOM export."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress

from sctmodels.arrays.filters import bounding_box, resize
from sctmodels.simulation.anatomy import SourceCt
from sctnode.commissioning.sources.catalogue import Catalogue, Entry, without_file_names
from sctnode.dicom.exports import ct_series, open_instances
from sctnode.dicom.reading import read_planning_ct
from sctnode.errors import Refused
from sctnode.image_files import read_image
from sctnode.image_names import SUFFIXES, image_name
from sctnode.imaging.body import find_body
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.resampling import no_finer_than
from sctnode.imaging.volume import Floats

MOST_DICOM_CTS = 100  # every process holds them all
_FINEST_MM = (2.5, 1.0, 1.0)
_AROUND_THE_PATIENT_MM = 15
_VALIDATE_EVERY = 6
_FEWEST_VOXELS = 16  # along each axis
_AIR_BELOW_HU = -800  # an image with nothing darker is not in HU
_RANGE_HU = (-1000, 3071)  # of a 12-bit CT


def _source(name: str, hu: Floats, spacing_mm: tuple[float, ...], what: str) -> SourceCt:
    if min(hu.shape) < _FEWEST_VOXELS or not hu.min() < _AIR_BELOW_HU < 0 < hu.max():
        raise Refused(f"{what} is not a CT in HU with air around the patient and at least 16 slices.")
    return SourceCt(name, hu.clip(*_RANGE_HU).round().astype(np.int16), spacing_mm)


def read_cts(paths: Sequence[str]) -> list[SourceCt]:
    """Every CT among the files, named as its file is without the suffix, in the order of those names."""
    volumes = ((name, read_image(Path(path), path), path) for path in paths if (name := image_name(path)))
    cts = (_source(name, volume.hu, volume.grid.spacing_mm, path) for name, volume, path in volumes)
    return sorted(cts, key=lambda ct: ct.name)


def _read_series(patient_id: str, entry: Entry) -> SourceCt:
    """Read a CT, cropped to the patient, since the simulation tells a head from a trunk by the image's width."""
    volume = read_planning_ct(ct_series(open_instances(entry.files, "CT"), "CT")[0])
    volume = Reorientation.upright(volume.grid).of(volume)
    grid = no_finer_than(volume.grid, _FINEST_MM)
    hu = resize(torch.from_numpy(volume.hu), grid.shape)
    if (body := find_body(hu, grid.spacing_mm)).any():
        hu = hu[bounding_box(body, [round(_AROUND_THE_PATIENT_MM / step) for step in grid.spacing_mm])]
    return _source(patient_id, hu.numpy(), grid.spacing_mm, "The series")


def read_dicom_cts(catalogue: Catalogue, progress: Progress) -> tuple[list[SourceCt], list[str]]:
    """Each patient's longest series, named by PatientID, and the reasons why others cannot be used."""
    cts, problems = [], []
    patients = list(catalogue.patients.items())[:MOST_DICOM_CTS]
    for patient_id, patient in progress.track(patients, description="reading CTs"):
        longest = max(patient.cts, key=lambda entry: entry.slices)
        try:
            cts.append(_read_series(patient_id, longest))
        except Refused as error:
            problems.append(without_file_names(str(error), longest.files))
    return cts, problems


def split(cts: list[SourceCt], validate_on: Collection[str]) -> tuple[list[SourceCt], list[SourceCt]]:
    """Training and validation CTs: those named validate, or else every sixth."""
    if len(cts) < 2:
        raise Refused(
            "The folder must hold CBCTs with their planning CTs, or at least two CTs of different patients "
            f"(DICOM, {', '.join(SUFFIXES)}): to train on and to validate on."
        )
    names = [ct.name for ct in cts]
    if unknown := set(validate_on) - set(names):
        raise Refused(f"There is no CT named {', '.join(sorted(unknown))} to validate on.")
    kept_back = set(validate_on or names[::_VALIDATE_EVERY])
    if kept_back == set(names):
        raise Refused("Every CT is named for validation, so none is left to train on.")
    return [ct for ct in cts if ct.name not in kept_back], [ct for ct in cts if ct.name in kept_back]
