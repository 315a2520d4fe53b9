"""From the files of a Catphan's scan to its analysis."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from sctmodels.inference import Model
from sctnode.clock import site_time, utc_now
from sctnode.commissioning.catphan.converting import converted
from sctnode.commissioning.catphan.locating import Located, locate
from sctnode.commissioning.catphan.measuring import distances_mm, inserts_hu, uniformity
from sctnode.commissioning.catphan.picture import regions_picture
from sctnode.commissioning.catphan.records import Analysis
from sctnode.conversion.steps import Steps
from sctnode.dicom.exports import ct_series, only_cbct, open_instances
from sctnode.dicom.files import Paths
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.errors import Refused

_EARLIEST = datetime(1990, 1, 1)  # a date before this was put in to anonymise the scan


@dataclass(frozen=True)
class Analysed:
    analysis: Analysis
    picture: bytes  # a JPEG of where the figures were measured


def analyse(cbct: Paths, planning: Paths | None, model: Model) -> Analysed:
    """`planning` is a CT of the same phantom. Neither needs a PatientID. Raises Refused for what is no Catphan."""
    series = only_cbct(ct_series(open_instances(cbct, "phantom scan"), "phantom scan"))
    header, found = series.first, locate(read_cbct(series))
    with Steps()("synthesise"):
        synthetic = converted(found, _planning_ct(planning) if planning else None, model)
    grid, (uniformity_hu, noise_hu) = found.scan.grid, uniformity(found)
    middle_mm = grid.index_to_patient @ [*(np.array(grid.shape[::-1]) - 1) / 2, 1]
    analysis = Analysis(
        phantom=found.phantom.model,
        station=header.station_name,
        protocol=header.protocol,
        at=site_time(header.acquired if header.acquired and header.acquired > _EARLIEST else utc_now()),
        offset_mm=tuple((found.phantom_to_patient[:, 3] - middle_mm)[:3].tolist()),
        roll_degrees=found.roll_degrees,
        facing="head" if found.facing > 0 else "feet",
        raw_hu=inserts_hu(found),
        synthetic=synthetic,
        uniformity_hu=uniformity_hu,
        noise_hu=noise_hu,
        distances_mm=distances_mm(found),
    )
    return Analysed(analysis, regions_picture(found))


def _planning_ct(paths: Paths) -> Located:
    series = ct_series(open_instances(paths, "planning CT"), "planning CT")
    if len(series) > 1:
        raise Refused("The planning CT's folder holds several series. Give a folder with just one.")
    volume = read_planning_ct(series[0])
    try:
        return locate(volume)
    except Refused as error:
        raise Refused(f"The planning CT cannot be used. {error}") from None
