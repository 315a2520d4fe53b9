"""The photon beams of an RTPLAN. What the recalculation cannot model is refused by name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTIonPlanStorage

from sctnode.dicom.attributes import integer, items, numbers, text
from sctnode.dicom.completeness import Values
from sctnode.dicom.files import open_dataset, reading
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.summarising import header_of
from sctnode.dose.beam_frame import PATIENT_POSITIONS
from sctnode.errors import Refused

MAX_CONTROL_POINTS = 20_000
FARTHEST_MM = 1000
UNMOVED = 0.05  # degrees or mm
ACCESSORIES = {
    "a wedge": ("NumberOfWedges", "WedgeSequence"),
    "a compensator": ("NumberOfCompensators", "CompensatorSequence"),
    "a block": ("NumberOfBlocks", "BlockSequence"),
    "a bolus that is drawn as a structure": ("NumberOfBoli", "ReferencedBolusSequence"),
    "an applicator or cone": ("ApplicatorSequence",),
    "an accessory in the beam": ("GeneralAccessorySequence",),
    "an enhanced description of its collimators": ("EnhancedRTBeamLimitingDeviceSequence",),
}
TILTS = {"couch pitch": "TableTopPitchAngle", "couch roll": "TableTopRollAngle", "gantry pitch": "GantryPitchAngle"}
IMAGING_BEAMS = ("SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM")


class CannotModel(Refused):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, which the recalculation cannot model. Use the planning system for this plan.")


@dataclass(frozen=True, eq=False)
class BeamLimitingDevice:
    """A pair of jaws, or a multileaf collimator. Jaws are one very wide pair of leaves."""

    along_x: bool
    has_leaves: bool
    boundaries_mm: Values
    positions_mm: Values  # [control point, bank, pair]


@dataclass(frozen=True, eq=False)
class Beam:
    """Angles are those of IEC 61217. They run on past 360 degrees, so that they can be interpolated."""

    energy_mv: float
    unflattened: bool
    source_axis_mm: float
    isocentre_mm: tuple[float, ...]
    couch_degrees: float
    patient_position: str
    monitor_units: Values  # given so far, over all fractions, at each control point
    gantry_degrees: Values
    collimator_degrees: Values
    limiting_devices: tuple[BeamLimitingDevice, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    header: Header
    label: str
    beams: tuple[Beam, ...]


def read_plan(path: Path) -> Plan:
    dataset = open_dataset(path, "The plan") or Dataset()
    header = header_of(dataset, "The plan")
    if header.kind is not Kind.RTPLAN:
        raise Refused("The file given as the plan is not an RTPLAN.")
    with reading("The plan"):
        _require_external_photons(dataset, header)
        label, beams = text(dataset, "RTPlanLabel"), tuple(_beams(dataset))
    if not beams:
        raise Refused("The plan has no treatment beam with monitor units. Export it once its dose is computed.")
    return Plan(header, label, beams)


def _require_external_photons(plan: Dataset, header: Header) -> None:
    if header.sop_class_uid == RTIonPlanStorage:
        raise CannotModel("The plan is for protons or other ions")
    if plan.get("ApplicationSetupSequence"):
        raise CannotModel("The plan is for brachytherapy")
    if text(plan, "RTPlanGeometry") == "TREATMENT_DEVICE":
        raise Refused("The plan is not placed in a patient (its geometry is TREATMENT_DEVICE). Give the clinical plan.")
    if len(list(items(plan, "BeamSequence", "ControlPointSequence"))) > MAX_CONTROL_POINTS:
        raise Refused(f"The plan has over {MAX_CONTROL_POINTS} control points. Use the planning system for it.")


def _beams(plan: Dataset) -> Iterator[Beam]:
    by_number = {integer(beam, "BeamNumber"): beam for beam in items(plan, "BeamSequence")}
    setups = {
        integer(each, "PatientSetupNumber"): text(each, "PatientPosition")
        for each in items(plan, "PatientSetupSequence")
    }
    for group in items(plan, "FractionGroupSequence"):
        for reference in items(group, "ReferencedBeamSequence"):
            if (beam := by_number.get(integer(reference, "ReferencedBeamNumber"))) is None:
                raise ValueError("a fraction group names a beam that the plan lacks")
            if text(beam, "TreatmentDeliveryType") in IMAGING_BEAMS:
                continue
            if not (meterset := numbers(reference, "BeamMeterset")):
                raise Refused(
                    f"Beam {beam.BeamNumber} has no monitor units. Export the plan once its dose is computed."
                )
            if meterset[0] > 0:
                setup = integer(beam, "ReferencedPatientSetupNumber", -1)
                positions = {setups[setup]} if setup in setups else set(setups.values())
                fractions = integer(group, "NumberOfFractionsPlanned", 1) or 1
                yield _beam(beam, meterset[0] * fractions, positions.pop() if len(positions) == 1 else "")


def _beam(beam: Dataset, monitor_units: float, patient_position: str) -> Beam:
    name, points = f"Beam {integer(beam, 'BeamNumber')}", list(items(beam, "ControlPointSequence"))
    if not points:
        raise ValueError("a beam has no control points")
    _require_plain(beam, points, name)
    if patient_position not in PATIENT_POSITIONS:
        raise CannotModel(f"{name} has the patient position {patient_position or 'left out'}")
    weights = _track(points, "CumulativeMetersetWeight")[:, 0]
    if len(points) != beam.NumberOfControlPoints or (np.diff(weights) < -1e-6).any() or weights[-1] <= weights[0]:
        raise Refused(f"{name} lacks control points, or their weights do not rise. Export the plan again.")
    couch = _fixed(_turning(points, "PatientSupportAngle"), f"{name} turns the couch while it is on")
    eccentric = _fixed(_turning(points, "TableTopEccentricAngle", 0), f"{name} turns the table top while it is on")
    (source_axis_mm,) = numbers(beam, "SourceAxisDistance")
    if not 500 <= source_axis_mm <= 1500:
        raise CannotModel(f"{name} has its source {source_axis_mm:g} mm from the axis")
    x, y, z = _fixed(_track(points, "IsocenterPosition"), f"{name} moves the couch or the isocentre while it is on")
    modes = items(beam, "PrimaryFluenceModeSequence")
    return Beam(
        energy_mv=float(_fixed(_track(points, "NominalBeamEnergy"), f"{name} changes its energy")[0]),
        unflattened=any(text(mode, "FluenceModeID").upper() == "FFF" for mode in modes),
        source_axis_mm=source_axis_mm,
        isocentre_mm=(float(x), float(y), float(z)),
        couch_degrees=float(couch + eccentric),
        patient_position=patient_position,
        monitor_units=monitor_units * (weights - weights[0]) / (weights[-1] - weights[0]),
        gantry_degrees=_gantry(points),
        collimator_degrees=_turning(points, "BeamLimitingDeviceAngle"),
        limiting_devices=_limiting_devices(beam, points, name),
    )


def _require_plain(beam: Dataset, points: Sequence[Dataset], name: str) -> None:
    if (radiation := text(beam, "RadiationType")) != "PHOTON":
        raise CannotModel(f"{name} is of {radiation.lower() or 'unnamed particle'}s")
    if text(beam, "PrimaryDosimeterUnit") == "MINUTE":
        raise CannotModel(f"{name} is timed in minutes, as in tomotherapy or with cobalt")
    for accessory, keywords in ACCESSORIES.items():
        if any(beam.get(keyword) for keyword in keywords):
            raise CannotModel(f"{name} has {accessory}")
    for mode in items(beam, "PrimaryFluenceModeSequence"):
        if text(mode, "FluenceMode") == "NON_STANDARD" and text(mode, "FluenceModeID").upper() != "FFF":
            raise CannotModel(f"{name} has the fluence mode {text(mode, 'FluenceModeID')!r}")
    for tilt, keyword in TILTS.items():
        if np.abs((_track(points, keyword, 0) + 180) % 360 - 180).max() > UNMOVED:
            raise CannotModel(f"{name} has {tilt}")


def _limiting_devices(beam: Dataset, points: Sequence[Dataset], name: str) -> tuple[BeamLimitingDevice, ...]:
    limiting_devices = []
    for device in items(beam, "BeamLimitingDeviceSequence"):
        kind = text(device, "RTBeamLimitingDeviceType")
        axis, has_leaves = kind.removeprefix("ASYM").removeprefix("MLC")[:1], kind.startswith("MLC")
        if axis not in ("X", "Y"):
            raise CannotModel(f"{name} has a collimator of the type {kind!r}")
        settings = [_setting(point, kind) for point in points]
        if not any(settings):
            continue  # the machine has it, and this beam does not use it
        boundaries = np.array(numbers(device, "LeafPositionBoundaries") if has_leaves else [-FARTHEST_MM, FARTHEST_MM])
        positions = _track(settings, "LeafJawPositions").reshape(len(points), 2, len(boundaries) - 1)
        if not (np.diff(boundaries) > 0).all() or np.abs(positions).max() > FARTHEST_MM:
            raise ValueError("the leaves are out of order, or far away")
        limiting_devices.append(BeamLimitingDevice(axis == "X", has_leaves, boundaries, positions))
    if not any(each.has_leaves for each in limiting_devices) and len({each.along_x for each in limiting_devices}) < 2:
        raise Refused(f"{name} has no jaws or leaves to bound its field. Export the plan again.")
    return tuple(limiting_devices)


def _setting(point: Dataset, kind: str) -> Dataset:
    settings = items(point, "BeamLimitingDevicePositionSequence")
    return next((each for each in settings if text(each, "RTBeamLimitingDeviceType") == kind), Dataset())


def _track(points: Sequence[Dataset], keyword: str, default: float | None = None) -> Values:
    """An attribute at each control point. One that leaves it out keeps the value before."""
    rows = []
    last: tuple[float, ...] = () if default is None else (default,)
    for point in points:
        if not (last := numbers(point, keyword) or last):
            raise Refused(f"A beam of the plan has no {keyword}. Export the plan again.")
        rows.append(last)
    return np.asarray_chkfinite(rows, float)


def _turning(points: Sequence[Dataset], keyword: str, default: float | None = None) -> Values:
    return np.unwrap(_track(points, keyword, default)[:, 0], period=360)


def _gantry(points: Sequence[Dataset]) -> Values:
    """A conformal arc can sweep over 180 degrees between two control points, so the stated direction counts."""
    angles, direction = _turning(points, "GantryAngle"), 0
    steps = np.diff(angles)
    for index, point in enumerate(points[:-1]):
        direction = {"CW": 1, "CC": -1, "NONE": 0}.get(text(point, "GantryRotationDirection"), direction)
        full_circle = len(points) == 2 and steps[index] == 0
        if steps[index] * direction < -UNMOVED or full_circle:
            steps[index] += 360 * direction
    return angles[0] + np.append(0, steps.cumsum())


def _fixed(track: Values, moving: str) -> Values:
    if np.ptp(track, axis=0).max() > UNMOVED:
        raise CannotModel(moving)
    return track[0]
