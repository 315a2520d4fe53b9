"""From control points to the fluence that comes from each direction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import erf

from sctnode.config.beams import BeamModel
from sctnode.dicom.completeness import Values
from sctnode.dose.beam_frame import Direction
from sctnode.dose.kernels import REFERENCE_FIELD_MM
from sctnode.dose.plans import Beam, BeamLimitingDevice
from sctnode.imaging.volume import Floats

ARC_STEP_DEGREES = 4.0
LEAF_STEP_MM, TURN_STEP_DEGREES, MOST_STEPS = 3.0, 1.0, 400
HALF_FIELD_MM = 200  # no machine opens further
# Generic blurs in the isocentre's plane: the focal spot's, and that of the scatter from the filter and the collimator.
FOCAL_SPOT_SIGMA_MM, HEAD_SCATTER_SIGMA_MM = 0.7, 20
BLUR_MARGIN_MM = 45
# Wider jaws bare the rim of the filter, and scatter less back into the monitor chamber. With this width, a flattened
# beam's output in air has the typical 0.97, 1.02 and 1.04 of a 10 cm field's at 5, 20 and 40 cm.
JAW_OUTPUT_SIGMA_MM = 70


def fluences(
    beams: Iterable[Beam], model: BeamModel, arc_step_degrees: float = ARC_STEP_DEGREES
) -> Iterator[tuple[Direction, Floats]]:
    """Monitor units through each square mm of the isocentre's plane, as [z, x] of the beam's frame, about its axis.

    Arcs are cut into sectors, and all that passes through one sector is taken to come from its middle.
    """
    segments: defaultdict[Direction, list[_Segment]] = defaultdict(list)
    for beam in beams:
        for segment in _segments(beam):
            gantry = segment.of(beam.gantry_degrees) % 360
            if np.ptp(beam.gantry_degrees) > 0:
                gantry = (gantry // arc_step_degrees + 0.5) * arc_step_degrees
            setup = beam.couch_degrees, beam.patient_position, beam.source_axis_mm
            direction = Direction(beam.isocentre_mm, round(float(gantry), 2), *setup)
            segments[direction].append(segment)
    for direction, passing in segments.items():
        yield direction, _fluence(passing, model)


def leaving_the_head(fluence: Floats, model: BeamModel, voxel_mm: float) -> Floats:
    """One of the `fluences` with the beam's profile and scatter, blurred so that it can be read once in each voxel."""
    padded = np.pad(fluence, BLUR_MARGIN_MM)
    mm = np.arange(len(padded), dtype=np.float32) - (len(padded) - 1) / 2
    padded *= np.interp(np.sqrt(mm**2 + mm[:, None] ** 2), *np.transpose(model.profile))
    sigmas_mm = np.hypot(FOCAL_SPOT_SIGMA_MM, voxel_mm / np.sqrt(12)), HEAD_SCATTER_SIGMA_MM
    direct, scattered = (cv2.GaussianBlur(padded, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT) for sigma in sigmas_mm)
    return np.asarray((1 - model.head_scatter) * direct + model.head_scatter * scattered, np.float32)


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


def _fluence(segments: list[_Segment], model: BeamModel) -> Floats:
    half = max(map(_half_width_mm, {segment.beam for segment in segments}))
    edges = np.arange(-half, half + 1, dtype=np.float32)
    by_collimator: dict[float, Floats] = defaultdict(lambda: np.zeros((2 * half, 2 * half), np.float32))
    for segment in segments:
        passing: Floats = np.full((1, 1), segment.monitor_units * _jaw_output(segment, model), np.float32)
        for device in segment.beam.limiting_devices:
            passing = passing * _opening(device, segment.of(device.positions_mm), edges, model)
        by_collimator[round(float(segment.of(segment.beam.collimator_degrees)), 1)] += passing
    size = 2 * int(np.ceil(half * np.sqrt(2)))
    total = np.zeros((size, size), np.float32)
    for degrees, image in by_collimator.items():
        # OpenCV's angles run the other way, since its rows run downwards.
        matrix = np.asarray(cv2.getRotationMatrix2D((half - 0.5, half - 0.5), -degrees, 1), float)
        matrix[:, 2] += size / 2 - half
        total += np.asarray(cv2.warpAffine(image, matrix, (size, size)), np.float32)
    return total


def _jaw_output(segment: _Segment, model: BeamModel) -> float:
    """Relative to the reference field's. Leaves count where they take the place of jaws."""
    devices = sorted(segment.beam.limiting_devices, key=lambda device: not device.has_leaves)
    widths_mm = list({each.along_x: np.diff(segment.of(each.positions_mm), axis=0).max() for each in devices}.values())
    first, second, reference = erf(
        np.array([widths_mm[0], widths_mm[-1], REFERENCE_FIELD_MM]) / JAW_OUTPUT_SIGMA_MM / 8**0.5
    )
    return float(1 + model.head_scatter * (first * second - reference**2))


def _half_width_mm(beam: Beam) -> int:
    reach = [min(_reach_mm(device, along_x) for device in beam.limiting_devices) for along_x in (True, False)]
    return int(min(max(reach), HALF_FIELD_MM)) + 2


def _reach_mm(device: BeamLimitingDevice, along_x: bool) -> float:
    return float(np.abs(device.positions_mm if device.along_x == along_x else device.boundaries_mm).max())


def _opening(device: BeamLimitingDevice, positions_mm: Values, edges_mm: Floats, model: BeamModel) -> Floats:
    """The share of the beam that passes at each pixel, as [Y, X] of the collimator."""
    tip_mm = model.leaf_gap_mm / 2 * device.has_leaves
    along = _overlaps(positions_mm[0] - tip_mm, positions_mm[1] + tip_mm, edges_mm)
    if device.has_leaves:
        across = _overlaps(device.boundaries_mm[:-1], device.boundaries_mm[1:], edges_mm)
        along = across.T @ (model.leaf_transmission + (1 - model.leaf_transmission) * along)
    return along if device.along_x else along.T


def _overlaps(starts_mm: Values, stops_mm: Values, edges_mm: Floats) -> Floats:
    shares = np.minimum(stops_mm[:, None], edges_mm[1:]) - np.maximum(starts_mm[:, None], edges_mm[:-1])
    return shares.clip(0, None).astype(np.float32)
