"""From control points to the fluence that comes from each direction.

The engine's own aperture model has no X jaws, takes every leaf bank to be as wide as the field, and holds the leaves
still between control points. So the apertures are drawn here, and the engine gets fluence maps.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from sctnode.dicom.completeness import Values
from sctnode.dose.beam_frame import Direction
from sctnode.dose.plans import Beam, BeamLimitingDevice
from sctnode.imaging.volume import Floats

ARC_STEP_DEGREES = 4.0
LEAF_STEP_MM, TURN_STEP_DEGREES, MOST_STEPS = 3.0, 1.0, 400
LEAF_TRANSMISSION = 0.012  # a generic share of the open beam, not that of a particular machine
HALF_FIELD_MM = 200  # no machine opens further


@dataclass(frozen=True)
class BeamSource:
    direction: Direction
    energy_mv: float
    unflattened: bool


def fluences(beams: Iterable[Beam], arc_step_degrees: float = ARC_STEP_DEGREES) -> Iterator[tuple[BeamSource, Floats]]:
    """Monitor units through each square mm of the isocentre's plane, as [z, x] of the beam's frame, about its axis.

    Arcs are cut into sectors, and all that passes through one sector is taken to come from its middle.
    """
    segments: defaultdict[BeamSource, list[_Segment]] = defaultdict(list)
    for beam in beams:
        for segment in _segments(beam):
            gantry = segment.of(beam.gantry_degrees) % 360
            if np.ptp(beam.gantry_degrees) > 0:
                gantry = (gantry // arc_step_degrees + 0.5) * arc_step_degrees
            setup = beam.couch_degrees, beam.patient_position, beam.source_axis_mm
            direction = Direction(beam.isocentre_mm, round(float(gantry), 2), *setup)
            segments[BeamSource(direction, beam.energy_mv, beam.unflattened)].append(segment)
    for source, passing in segments.items():
        yield source, _fluence(passing)


@dataclass(frozen=True)
class _Segment:
    """A step between two control points that is so short that nothing moves."""

    beam: Beam
    after: int
    share: float  # of the way to the next control point
    monitor_units: float

    def of(self, track: Values) -> Values:
        return track[self.after] + self.share * (track[self.after + 1] - track[self.after])


def _segments(beam: Beam) -> Iterator[_Segment]:
    travels = [np.abs(np.diff(each.positions_mm, axis=0)).max((1, 2)) / LEAF_STEP_MM for each in beam.limiting_devices]
    turns = [np.abs(np.diff(track)) / TURN_STEP_DEGREES for track in (beam.gantry_degrees, beam.collimator_degrees)]
    counts = np.ceil(np.max(travels + turns, axis=0)).clip(1, MOST_STEPS).astype(int)
    for after, (count, given) in enumerate(zip(counts, np.diff(beam.monitor_units), strict=True)):
        if given > 0:
            yield from (_Segment(beam, after, (step + 0.5) / count, given / count) for step in range(count))


def _fluence(segments: list[_Segment]) -> Floats:
    half = max(map(_half_width_mm, {segment.beam for segment in segments}))
    edges = np.arange(-half, half + 1, dtype=np.float32)
    by_collimator: dict[float, Floats] = defaultdict(lambda: np.zeros((2 * half, 2 * half), np.float32))
    for segment in segments:
        passing: Floats = np.full((1, 1), segment.monitor_units, np.float32)
        for device in segment.beam.limiting_devices:
            passing = passing * _opening(device, segment.of(device.positions_mm), edges)
        by_collimator[round(float(segment.of(segment.beam.collimator_degrees)), 1)] += passing
    size = 2 * int(np.ceil(half * np.sqrt(2)))
    total = np.zeros((size, size), np.float32)
    for degrees, image in by_collimator.items():
        # OpenCV's angles run the other way, since its rows run downwards.
        matrix = np.asarray(cv2.getRotationMatrix2D((half - 0.5, half - 0.5), -degrees, 1), float)
        matrix[:, 2] += size / 2 - half
        total += np.asarray(cv2.warpAffine(image, matrix, (size, size)), np.float32)
    return total


def _half_width_mm(beam: Beam) -> int:
    reach = [min(_reach_mm(device, along_x) for device in beam.limiting_devices) for along_x in (True, False)]
    return int(min(max(reach), HALF_FIELD_MM)) + 2


def _reach_mm(device: BeamLimitingDevice, along_x: bool) -> float:
    return float(np.abs(device.positions_mm if device.along_x == along_x else device.boundaries_mm).max())


def _opening(device: BeamLimitingDevice, positions_mm: Values, edges_mm: Floats) -> Floats:
    """The share of the beam that passes at each pixel, as [Y, X] of the collimator."""
    along = _overlaps(positions_mm[0], positions_mm[1], edges_mm)
    if device.has_leaves:
        across = _overlaps(device.boundaries_mm[:-1], device.boundaries_mm[1:], edges_mm)
        along = across.T @ (LEAF_TRANSMISSION + (1 - LEAF_TRANSMISSION) * along)
    return along if device.along_x else along.T


def _overlaps(starts_mm: Values, stops_mm: Values, edges_mm: Floats) -> Floats:
    shares = np.minimum(stops_mm[:, None], edges_mm[1:]) - np.maximum(starts_mm[:, None], edges_mm[:-1])
    return shares.clip(0, None).astype(np.float32)
