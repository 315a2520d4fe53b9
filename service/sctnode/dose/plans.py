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
from sctnode.dicom.fluence_modes import fluence_modes
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.resolver.plans import is_treatable
from sctnode.dicom.summarising import header_of
from sctnode.dose.beam_frame import PATIENT_POSITIONS
from sctnode.errors import Refused

MAX_CONTROL_POINTS = 20_000
FARTHEST_MM = 1000
USUAL_SOURCE_AXIS_MM = 1000.0
UNMOVED = 0.05  # degrees or mm
ACCESSORIES = {
    "a wedge": ("NumberOfWedges", "WedgeSequence"),
    "a compensator": ("NumberOfCompensators", "CompensatorSequence"),
    "a block": ("NumberOfBlocks", "BlockSequence"),
    "an applicator or cone": ("ApplicatorSequence",),
    "an accessory in the beam": ("GeneralAccessorySequence",),
    "an enhanced description of its collimators": ("EnhancedRTBeamLimitingDeviceSequence",),
}
TILTS = {"couch pitch": "TableTopPitchAngle", "couch roll": "TableTopRollAngle", "gantry pitch": "GantryPitchAngle"}
TABLE_TOP = ("TableTopVerticalPosition", "TableTopLongitudinalPosition", "TableTopLateralPosition")
# The gantry is seen from the isocentre and the collimator from the source, so their angles rise in opposite senses.
RISING_DIRECTION = {"Gantry": "CW", "BeamLimitingDevice": "CC"}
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

    number: int
    machine: str
    manufacturer: str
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
    boli: frozenset[int]  # the numbers of their structures


@dataclass(frozen=True, eq=False)
class Plan:
    header: Header
    label: str
    beams: tuple[Beam, ...]
    fractions: int  # of all its fraction groups
    notes: tuple[str, ...]  # what a reader of its dose should know about the file


def read_plan(path: Path) -> Plan:
    dataset = open_dataset(path, "The plan") or Dataset()
    header = header_of(dataset, "The plan")
    if header.kind is not Kind.RTPLAN:
        raise Refused("The file given as the plan is not an RTPLAN.")
    with reading("The plan"):
        _require_external_photons(dataset, header)
        label, beams = text(dataset, "RTPlanLabel"), tuple(_beams(dataset))
        fractions = sum(map(_fractions, items(dataset, "FractionGroupSequence")))
        notes = tuple(_notes(dataset, header, beams))
    if not beams:
        raise Refused("The plan has no treatment beam with monitor units. Export it once its dose is computed.")
    return Plan(header, label, beams, fractions, notes)


def _require_external_photons(plan: Dataset, header: Header) -> None:
    if header.sop_class_uid == RTIonPlanStorage:
        raise CannotModel("The plan is for protons or other ions")
    if plan.get("ApplicationSetupSequence"):
        raise CannotModel("The plan is for brachytherapy")
    # Pinnacle writes this geometry on plans that do have their frame, patient position and isocentre.
    if text(plan, "RTPlanGeometry") == "TREATMENT_DEVICE" and not header.frame_uid:
        raise Refused("The plan is not placed in a patient: it has no frame of reference. Give the clinical plan.")
    if len(list(items(plan, "BeamSequence", "ControlPointSequence"))) > MAX_CONTROL_POINTS:
        raise Refused(f"The plan has over {MAX_CONTROL_POINTS} control points. Use the planning system for it.")


def _notes(plan: Dataset, header: Header, beams: Sequence[Beam]) -> Iterator[str]:
    if not is_treatable(header):
        yield "The plan is rejected or is only for verification, so it is not one that is treated."
    counted = {beam.number for beam in beams}
    for beam in items(plan, "BeamSequence"):
        number = integer(beam, "BeamNumber")
        if number not in counted and text(beam, "TreatmentDeliveryType") not in IMAGING_BEAMS:
            yield f"Beam {number} has no monitor units, and is taken for a setup field."
        if number in counted and not numbers(beam, "SourceAxisDistance"):
            yield f"Beam {number} states no source-axis distance, so {USUAL_SOURCE_AXIS_MM:g} mm is taken."


def _fractions(group: Dataset) -> int:
    return integer(group, "NumberOfFractionsPlanned", 1) or 1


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
                # Eclipse 8 types its setup fields as treatment. One that moves or gives dose is no setup field.
                if integer(beam, "NumberOfControlPoints", 0) <= 2 and not any(numbers(reference, "BeamDose")):
                    continue
                raise Refused(
                    f"Beam {beam.BeamNumber} has no monitor units. Export the plan once its dose is computed."
                )
            if meterset[0] > 0:
                setup = integer(beam, "ReferencedPatientSetupNumber", -1)
                positions = {setups[setup]} if setup in setups else set(setups.values())
                yield _beam(beam, meterset[0] * _fractions(group), positions.pop() if len(positions) == 1 else "")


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
    (source_axis_mm,) = numbers(beam, "SourceAxisDistance") or (USUAL_SOURCE_AXIS_MM,)
    if not 500 <= source_axis_mm <= 1500:
        raise CannotModel(f"{name} has its source {source_axis_mm:g} mm from the axis")
    x, y, z = _fixed(_track(points, "IsocenterPosition"), f"{name} moves the couch or the isocentre while it is on")
    for keyword in TABLE_TOP:
        _fixed(_track(points, keyword, 0), f"{name} moves the couch while it is on")
    boli = frozenset(integer(bolus, "ReferencedROINumber") for bolus in items(beam, "ReferencedBolusSequence"))
    if integer(beam, "NumberOfBoli", 0) > len(boli):
        raise CannotModel(f"{name} has a bolus that is not drawn as a structure")
    return Beam(
        number=integer(beam, "BeamNumber"),
        machine=text(beam, "TreatmentMachineName"),
        manufacturer=text(beam, "Manufacturer"),
        energy_mv=float(_fixed(_track(points, "NominalBeamEnergy"), f"{name} changes its energy")[0]),
        unflattened="FFF" in fluence_modes(beam),
        source_axis_mm=source_axis_mm,
        isocentre_mm=(float(x), float(y), float(z)),
        couch_degrees=float(couch + eccentric),
        patient_position=patient_position,
        monitor_units=monitor_units * (weights - weights[0]) / (weights[-1] - weights[0]),
        gantry_degrees=_rotation(points, "Gantry"),
        collimator_degrees=_rotation(points, "BeamLimitingDevice"),
        limiting_devices=_limiting_devices(beam, points, name),
        boli=boli,
    )


def _require_plain(beam: Dataset, points: Sequence[Dataset], name: str) -> None:
    if (radiation := text(beam, "RadiationType")) != "PHOTON":
        raise CannotModel(f"{name} is of {radiation.lower() or 'unnamed particle'}s")
    if text(beam, "PrimaryDosimeterUnit") == "MINUTE":
        raise CannotModel(f"{name} is timed in minutes, as in tomotherapy or with cobalt")
    for accessory, keywords in ACCESSORIES.items():
        if any(beam.get(keyword) for keyword in keywords):
            raise CannotModel(f"{name} has {accessory}")
    if others := fluence_modes(beam) - {"FFF"}:
        raise CannotModel(f"{name} has the fluence mode {min(others)!r}")
    for tilt, keyword in TILTS.items():
        if np.abs((_track(points, keyword, 0) + 180) % 360 - 180).max() > UNMOVED:
            raise CannotModel(f"{name} has {tilt}")


def _limiting_devices(beam: Dataset, points: Sequence[Dataset], name: str) -> tuple[BeamLimitingDevice, ...]:
    devices, limiting_devices = list(items(beam, "BeamLimitingDeviceSequence")), []
    kinds = [text(device, "RTBeamLimitingDeviceType") for device in devices]
    for index, (device, kind) in enumerate(zip(devices, kinds, strict=True)):
        axis, has_leaves = kind.removeprefix("ASYM").removeprefix("MLC")[:1], kind.startswith("MLC")
        if axis not in ("X", "Y"):
            raise CannotModel(f"{name} has a collimator of the type {kind!r}")
        settings = [_setting(point, kind, kinds[:index].count(kind), kinds.count(kind), name) for point in points]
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


def _setting(point: Dataset, kind: str, index: int, count: int, name: str) -> Dataset:
    """ViewRay's two stacks of leaves have the same type, so only their order tells them apart."""
    settings = items(point, "BeamLimitingDevicePositionSequence")
    of_kind = [each for each in settings if text(each, "RTBeamLimitingDeviceType") == kind]
    if of_kind and len(of_kind) != count:
        raise CannotModel(f"{name} has {count} collimators of the type {kind} and a control point with {len(of_kind)}")
    return of_kind[index] if of_kind else Dataset()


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


def _rotation(points: Sequence[Dataset], part: str) -> Values:
    """A part can turn by over 180 degrees between two control points, so the stated direction counts."""
    angles, direction = _turning(points, f"{part}Angle"), 0
    steps = np.diff(angles)
    for index, point in enumerate(points[:-1]):
        if stated := text(point, f"{part}RotationDirection"):
            direction = (1 if stated == RISING_DIRECTION[part] else -1) * (stated in ("CW", "CC"))
        full_circle = part == "Gantry" and len(points) == 2 and steps[index] == 0
        if steps[index] * direction < -UNMOVED or full_circle:
            steps[index] += 360 * direction
    return angles[0] + np.append(0, steps.cumsum())


def _fixed(track: Values, moving: str) -> Values:
    if np.ptp(track, axis=0).max() > UNMOVED:
        raise CannotModel(moving)
    return track[0]
