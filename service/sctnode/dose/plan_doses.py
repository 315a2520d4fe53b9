"""A planning system's dose of a whole plan, from its RTDOSE or from those of its beams."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sctnode.dicom.headers import Header
from sctnode.dose.distribution import Dose
from sctnode.dose.prescription import Prescription
from sctnode.dose.rtdose import DoseFile, read_dose
from sctnode.errors import Refused

LEAST_OF_THE_PRESCRIPTION = 0.7  # the maximum of one of two fractions stays below this


def whole_plan_dose(paths: Sequence[Path], prescription: Prescription, ct: Header, what: str) -> Dose:
    """In Gy, over all fractions. The files are of one summation type. Raises Refused unless they add up to it."""
    if not paths:
        raise Refused(f"The {what} has not come. Send the plan's RTDOSE.")
    files = _without_copies(_checked(path, ct, what) for path in paths)
    first = next(files)
    by_beam = first.summation.startswith("BEAM")
    total, beams = first.dose.values, Counter(first.beams)
    for each in files:
        if not by_beam:
            raise Refused(f"There are {len(paths)} RTDOSEs of the whole plan, and nothing says which is the {what}.")
        if each.dose.grid.shape != total.shape or not np.allclose(
            each.dose.grid.index_to_patient, first.dose.grid.index_to_patient, atol=0.01
        ):
            raise Refused(f"The beams of the {what} lie on different grids. Export the dose of the whole plan.")
        total, beams = total + each.dose.values, beams + Counter(each.beams)
    if by_beam:
        _require_each_once(beams, prescription, what)
    total = total.clip(0) * np.float32(prescription.fractions if first.summation.endswith("_SESSION") else 1)
    highest_gy, prescribed_gy = float(total.max()), min((dose.gy for dose in prescription.doses), default=0)
    if highest_gy <= LEAST_OF_THE_PRESCRIPTION * prescribed_gy:
        raise Refused(
            f"The {what} reaches {highest_gy:.1f} Gy, and the plan prescribes {prescribed_gy:g} Gy. "
            "It may be that of one fraction. Export the dose of the whole plan."
        )
    return Dose(total, first.dose.grid)


def _without_copies(files: Iterable[DoseFile]) -> Iterator[DoseFile]:
    """Some planning systems give a dose a new UID with every export."""
    seen = set()
    for file in files:
        values = hashlib.sha256(np.ascontiguousarray(file.dose.values).data).digest()
        if (content := (file.beams, file.dose.grid.index_to_patient.tobytes(), values)) not in seen:
            seen.add(content)
            yield file


def _checked(path: Path, ct: Header, what: str) -> DoseFile:
    file = read_dose(path, what)
    if file.header.identity.patient_id != ct.identity.patient_id:
        raise Refused(f"The {what} and the planning CT have different PatientIDs. Check whose they are.")
    if file.header.frame_uid != ct.frame_uid:
        raise Refused(f"The {what} is not in the planning CT's frame of reference. Export it again.")
    if file.units != "GY" or file.dose_type not in ("PHYSICAL", ""):
        raise Refused(f"The {what} is not a physical dose in Gy. Export it as an absolute dose.")
    return file


def _require_each_once(beams: Counter[int], prescription: Prescription, what: str) -> None:
    if missing := prescription.beams - set(beams):
        raise Refused(f"The {what} lacks beam {_listed(missing)}. Send every beam's RTDOSE, or the whole plan's.")
    if twice := [number for number in prescription.beams if beams[number] > 1]:
        raise Refused(f"The {what} has beam {_listed(twice)} more than once. Send the RTDOSE of the whole plan.")


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(numbers)))
