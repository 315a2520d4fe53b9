"""A plan's dose on a CT, written as an RTDOSE."""

from dataclasses import dataclass
from pathlib import Path

from sctnode.config import Config
from sctnode.dicom.exports import open_instances
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.resolver.plans import may_be_planned_on
from sctnode.dose.planning import PatientScan, Planning
from sctnode.dose.plans import read_plan
from sctnode.dose.rtdose_writing import encode_dose
from sctnode.errors import Refused, SctnodeError

AN_ESTIMATE = "An estimate, by a dose engine that is not the clinic's. It is no substitute for the planning system."


@dataclass(frozen=True)
class Calculated:
    file: str
    fractions: int
    maximum_gy: float  # in the patient
    notes: tuple[str, ...]


def calculate(plan_file: Path, ct: Path, structures: Path | None, out: Path, config: Config) -> Calculated:
    if out.exists():
        raise Refused("The output file exists, and nothing is ever overwritten. Give a new name.")
    plan, scan = read_plan(plan_file), PatientScan.among(ct, "CT")
    structures = structures or _structure_set_in(ct, plan.header)
    planning = Planning(plan_file, scan, structures, config.dose, device=config.device, may_be_synthetic=True)
    dose = planning.planned_engine_dose
    if not (maximum_gy := float((dose.values * scan.dose_grid[1]).max())):
        raise Refused("The plan's beams miss the patient. Check that it belongs to this CT.")
    _write(out, encode_dose(dose, scan.series.slices[0].path, [plan.header], "of the plan, by collapsed cone"))
    return Calculated(str(out), plan.fractions, maximum_gy, (AN_ESTIMATE, *planning.engine_notes))


def _structure_set_in(folder: Path, plan: Header) -> Path | None:
    found = {
        each.header.sop_instance_uid: each.path
        for each in open_instances(folder, "CT")
        if each.header.kind is Kind.RTSTRUCT and may_be_planned_on(plan, each.header)
    }
    if len(found) > 1:
        raise Refused("Several structure sets beside the CT could be the plan's. Give its own as --structures.")
    return next(iter(found.values()), None)


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as new:
            new.write(content)
    except OSError as error:
        raise SctnodeError(f"The output file cannot be written: {error.strerror}.") from None
