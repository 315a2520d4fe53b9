"""The synthetic CT as a classic CT series in the planning CT's study and frame of reference, for each destination."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage

from sctnode.dicom.exports import CtSeries
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.folders import publish
from sctnode.dicom.headers import CALIBRATED_AGAINST, DERIVED_FROM, SOFTWARE_NAME, Header
from sctnode.dicom.inherited import copy_scanner, new_series, software_version
from sctnode.dicom.pixels import Rescale, rescales
from sctnode.dicom.profiles import (
    EQUIPMENT_TEXTS,
    LONGEST_DESCRIPTION,
    NONCLINICAL,
    Companion,
    CompanionFile,
    Output,
    Profile,
)
from sctnode.dicom.reading import LOWEST_HU
from sctnode.dicom.references import Referenced
from sctnode.dicom.slices import MAX_STORED, encode, encode_slices, new_uid
from sctnode.errors import Refused
from sctnode.imaging.volume import Grid, Volume
from sctnode.method import METHOD_VERSION
from sctnode.reasons import ReasonCode

FIRST_SERIES_NUMBER = 9000  # clear of the numbers that scanners use


@dataclass(frozen=True)
class Provenance:
    """What the series says about how it was made."""

    cbct: Header
    alignment: str
    version: int
    model_hash: str
    commissioned: bool
    grey_scale: CtSeries | None = None  # the real planning CT, where the series lies on a synthetic one


@dataclass(frozen=True, eq=False)
class Images:
    """A series that has been encoded, for a companion to refer to."""

    series: Dataset
    uids: tuple[str, ...]
    grid: Grid
    planning: CtSeries
    provenance: Provenance

    @property
    def referenced(self) -> Referenced:
        study_uid, frame_uid = self.series.StudyInstanceUID, self.series.FrameOfReferenceUID
        return Referenced(study_uid, self.series.SeriesInstanceUID, frame_uid, CTImageStorage, self.uids)

    def companion(self, sop_class_uid: str, modality: str, *, framed: bool = True) -> Dataset:
        """A new object in a series of its own, with these images' patient, study and description."""
        first, series = _first_slice(self.planning), self.series
        companion = new_series(
            first, series.SeriesNumber, series.SeriesDescription, self.provenance.model_hash, framed=framed
        )
        companion.SOPClassUID, companion.SOPInstanceUID, companion.Modality = sop_class_uid, new_uid(), modality
        companion.InstanceNumber, companion.SoftwareVersions = 1, software_version()
        companion.Manufacturer = companion.ManufacturerModelName = SOFTWARE_NAME
        return companion


Makers = Mapping[Companion, Callable[[Images], Dataset]]  # for the companions that this conversion can have


def write_series(
    volume: Volume, planning: CtSeries, provenance: Provenance, out: Path, profile: Profile | None = None
) -> Output:
    return write_outputs(volume, planning, provenance, out, {"": profile or Profile()}, {})[""]


def write_outputs(
    volume: Volume,
    planning: CtSeries,
    provenance: Provenance,
    out: Path,
    profiles: Mapping[str, Profile],
    makers: Makers,
) -> dict[str, Output]:
    """Fill `out` with what each profile asks for. Those that differ only in companions share their files."""
    if not all(np.isfinite(image).all() for image in volume.hu):
        raise Refused(
            "The synthetic CT has values that are not numbers. Check the model, or choose another.",
            ReasonCode.MODEL_OUTPUT_INVALID,
        )
    kinds = {name: replace(profile, companions=frozenset()) for name, profile in profiles.items()}
    outputs: dict[str, Output] = {}

    def files(kind: Profile) -> Iterator[tuple[str, bytes]]:
        clipped = Volume(volume.hu.clip(*kind.hu_range), volume.grid) if kind.hu_range else volume
        with reading("The header of the planning CT"):
            series, rescale = _series(planning, provenance, kind), _rescale(clipped, planning, kind)
        slices = {}
        for uid, data in encode_slices(clipped, series, rescale):
            slices[uid] = out / f"CT.{uid}.dcm"
            yield slices[uid].name, data
        sharing = {name: profiles[name].companions for name in profiles if kinds[name] == kind}
        made = []
        for wanted in (each for each in makers if any(each in companions for companions in sharing.values())):
            dataset = makers[wanted](Images(series, tuple(slices), volume.grid, planning, provenance))
            path = out / f"{dataset.Modality}.{dataset.SOPInstanceUID}.dcm"
            made.append(CompanionFile(wanted, dataset.SeriesInstanceUID, path))
            yield path.name, encode(dataset)
        for name, companions in sharing.items():
            taken = tuple(each for each in made if each.name in companions)
            outputs[name] = Output(series.SeriesInstanceUID, tuple(slices.values()), taken)

    publish(out, (file for kind in dict.fromkeys(kinds.values()) for file in files(kind)))
    return {name: outputs[name] for name in profiles}


def series_description(provenance: Provenance, profile: Profile) -> str:
    acquired = provenance.cbct.acquired
    text = profile.described(
        date=f"{acquired:%Y-%m-%d}" if acquired else "undated",
        time=f"{acquired:%H:%M}" if acquired else "",
        version=str(provenance.version),
        alignment="treatment REG" if provenance.alignment == "reg" else provenance.alignment,
    )
    return (("" if provenance.commissioned else NONCLINICAL) + text)[:LONGEST_DESCRIPTION]


def _first_slice(planning: CtSeries) -> Dataset:
    """The planning CT's first slice, opened anew.

    Text that pydicom has decoded is no longer the bytes that were sent.
    """
    return open_dataset(planning.slices[0].path) or Dataset()


def _series(planning: CtSeries, provenance: Provenance, profile: Profile) -> Dataset:
    first, cbct, description = _first_slice(planning), provenance.cbct, series_description(provenance, profile)
    series = new_series(first, FIRST_SERIES_NUMBER + provenance.version, description, provenance.model_hash)
    real = provenance.grey_scale or planning
    copy_scanner(_first_slice(real), series)
    for name, (keyword, _) in EQUIPMENT_TEXTS.items():
        if (value := getattr(profile.equipment, name)) is not None:
            setattr(series, keyword, value)
    if profile.equipment.kvp:
        series.KVP = f"{profile.equipment.kvp:g}"
    series.ContentDate, series.ContentTime = series.SeriesDate, series.SeriesTime
    if cbct.acquired:
        series.AcquisitionDate = cbct.acquired.date().isoformat().replace("-", "")
        series.AcquisitionTime = f"{cbct.acquired:%H%M%S}"
    series.AcquisitionNumber = series.Laterality = None
    series.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    series.SyntheticData = "YES"
    series.DerivationDescription = (
        f"{DERIVED_FROM} {_ascii(cbct.series_uid)}; {CALIBRATED_AGAINST} {_ascii(real.first.series_uid)}; "
        f"alignment: {provenance.alignment}; method: {METHOD_VERSION}; model SHA-256: {provenance.model_hash}"
    )
    return series


def _ascii(uid: str) -> str:
    return uid.encode("ascii", "replace").decode()[:64]


def _rescale(volume: Volume, planning: CtSeries, profile: Profile) -> Rescale:
    """Whole HU, unless the planning CT has finer steps and they can hold the whole range, with both its ends."""
    used = [rescale for instance in planning.slices for rescale in rescales(instance.dataset, planning.what)]
    finest = min(used, key=lambda rescale: abs(rescale.slope))
    slope = abs(finest.slope) / math.ceil(abs(finest.slope))
    intercept = finest.intercept + slope * math.floor((LOWEST_HU - finest.intercept) / slope)
    ends = [(end - intercept) / slope for end in profile.hu_range or ()]
    fits = volume.hu.max() <= intercept + slope * MAX_STORED and np.allclose(ends, np.rint(ends), rtol=0, atol=1e-6)
    return Rescale(slope, intercept) if fits else Rescale(1, LOWEST_HU)
