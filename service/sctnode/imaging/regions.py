"""Which part of the body a CT shows, from the shape of its slices and from where their air and bone lie.

BodyPartExamined is no help: it is often absent, and a linac takes it from the name of the scan's mode.
"""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from sctmodels.regions import ABDOMEN, HEAD, LIMB, PELVIS, PHANTOM, THORAX
from sctnode.imaging.volume import Floats, Mask, Volume

# Empirical values for adults. tests/unit/imaging/test_regions.py has the anatomy that they must tell apart.
_PIXEL_MM, _SLICE_MM = 2.5, 6
_GAS_HU, _TISSUE_HU, _BONE_HU = -940, -400, 170  # lung lies between the first two
_CORTEX_HU, _CORTEX_SHARE = 350, 0.1  # of a hip bone. A kidney with contrast agent is as dense as bone, but has none
_FAT_HU = (-150, -50)
_SMALLEST_CM2 = 12
_INNER_PIXELS, _DEEP_PIXELS = 5, 11  # the sides of the squares by which the body is eroded
_TRUNK_CM2 = 380  # a smaller section is a trunk only if it is wide and flat:
_TRUNK_WIDTH_MM, _TRUNK_WIDTH_TO_DEPTH = 190, 1.3
_LUNG_SHARE, _BRAIN_SHARE = 0.1, 0.35  # of a section's area
_AIRWAY_CM2, _SPINE_CM2, _HIP_CM2 = 0.5, 2, 3
_PRISM_AREA_TOLERANCE, _PRISM_SHARE = 0.015, 0.6  # of the median area, which this share of a phantom's sections have
_PHANTOM_FAT_SHARE = 0.08
_MIDLINE_MM = 25  # to each side
_HEAD_SECTIONS = 6  # an airway or a skull is longer than a pocket of gas
_WAIST_MM = 100  # at least so much lies between lung and pelvis, so bone at the sides there is rib
_THIGHS_MM = 100  # so much of the legs under the pubic bone is still the pelvis


@dataclass(frozen=True)
class _Section:
    """The largest piece of the patient in one slice."""

    index: int
    area_cm2: float
    trunk: bool
    lung: bool
    skull_or_airway: bool
    spine: bool  # or any other bone on the midline
    hips: bool
    fat_share: float


def region_shares(volume: Volume, slices: slice = slice(None)) -> dict[str, float]:
    """The share of each region among those slices of an upright CT."""
    regions = slice_regions(volume, slices)
    return {region: count / len(regions) for region, count in Counter(regions.values()).most_common()}


def slice_regions(volume: Volume, slices: slice) -> dict[int, str]:
    """The region every few millimetres among those slices, by the slice's index. The other slices help to tell."""
    step_mm = volume.grid.spacing_mm[0]
    indices = range(0, len(volume.hu), max(round(_SLICE_MM / step_mm), 1))
    sections = [found for index in indices if (found := _section(volume, index))]
    wanted = [section for section in sections if section.index in range(len(volume.hu))[slices]] or sections
    if not wanted or _is_phantom(wanted):
        return {0: PHANTOM}
    return {section.index: _region(section, sections, step_mm) for section in wanted}


def _is_phantom(sections: list[_Section]) -> bool:
    """Whether the sections are those of a cylinder or block without fat."""
    areas = np.array([section.area_cm2 for section in sections])
    prism = (np.abs(areas / np.median(areas) - 1) < _PRISM_AREA_TOLERANCE).mean() > _PRISM_SHARE
    return bool(prism and np.median([section.fat_share for section in sections]) < _PHANTOM_FAT_SHARE)


def _region(section: _Section, sections: list[_Section], step_mm: float) -> str:
    above = [other for other in sections if other.index > section.index]
    below = [other for other in sections if other.index < section.index]
    if section.lung:
        return THORAX
    if not section.trunk:
        if _has_a_head(sections) or any(other.lung for other in below):
            return HEAD
    elif _has_a_head(above) and not any(other.lung for other in above):
        return HEAD  # the shoulders
    elif sum(other.lung for other in below) > sum(other.lung for other in above) + 2:
        return THORAX
    elif section.spine:
        if any(other.lung and (other.index - section.index) * step_mm < _WAIST_MM for other in above):
            return ABDOMEN
        return PELVIS if section.hips or any(other.hips and other.spine for other in above[:4]) else ABDOMEN
    near = (other for other in above if (other.index - section.index) * step_mm < _THIGHS_MM)
    return PELVIS if any(other.trunk and other.spine for other in near) else LIMB


def _has_a_head(sections: list[_Section]) -> bool:
    return sum(section.skull_or_airway and not section.trunk for section in sections) >= _HEAD_SECTIONS


def _section(volume: Volume, index: int) -> _Section | None:
    size = [max(round(n * mm / _PIXEL_MM), 1) for n, mm in zip(volume.grid.shape, volume.grid.spacing_mm, strict=True)]
    hu: Floats = np.asarray(cv2.resize(volume.hu[index], size[:0:-1], interpolation=cv2.INTER_AREA), np.float32)
    # The opening leaves neither couch nor mask.
    body = _largest(cv2.morphologyEx((hu > _TISSUE_HU).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0)
    if (area_cm2 := _cm2(body)) < _SMALLEST_CM2:
        return None
    rows, columns = (np.flatnonzero(body.any(axis)) for axis in (1, 0))
    width_mm, depth_mm = len(columns) * _PIXEL_MM, len(rows) * _PIXEL_MM
    aside_mm = (np.arange(hu.shape[1]) - np.argwhere(body)[:, 1].mean()) * _PIXEL_MM
    # No couch top is deep, not even one that touches the patient.
    inner, deep = (
        cv2.erode(body.view(np.uint8), np.ones((side, side), np.uint8)) > 0 for side in (_INNER_PIXELS, _DEEP_PIXELS)
    )
    bone, hollow = body & (hu > _BONE_HU), inner & (hu < _TISSUE_HU)
    trunk = area_cm2 > _TRUNK_CM2 or width_mm > max(_TRUNK_WIDTH_MM, _TRUNK_WIDTH_TO_DEPTH * depth_mm)
    enclosed_cm2 = _cm2(_largest(hu > _BONE_HU) & (hu < _BONE_HU))
    return _Section(
        index=index,
        area_cm2=area_cm2,
        trunk=trunk,
        lung=trunk and _cm2(hollow & (hu > _GAS_HU)) > _LUNG_SHARE * area_cm2,
        skull_or_airway=_cm2(hollow) > _AIRWAY_CM2 or enclosed_cm2 > _BRAIN_SHARE * area_cm2,
        spine=_cm2(bone & (np.abs(aside_mm) < _MIDLINE_MM)) > _SPINE_CM2,
        hips=all(_has_a_hip(hu, bone & deep & (side * aside_mm > 2 * _MIDLINE_MM)) for side in (-1, 1)),
        fat_share=_cm2(inner & (hu > _FAT_HU[0]) & (hu < _FAT_HU[1])) / area_cm2,
    )


def _has_a_hip(hu: Floats, bone: Mask) -> bool:
    piece = _largest(bone)
    return _cm2(piece) > _HIP_CM2 and bool((hu[piece & bone] > _CORTEX_HU).mean() > _CORTEX_SHARE)


def _largest(mask: Mask) -> Mask:
    """The mask's largest piece, with all that it encloses."""
    outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    piece = np.zeros(mask.shape, np.uint8)
    if outlines:
        cv2.drawContours(piece, [max(outlines, key=cv2.contourArea)], 0, 1, cv2.FILLED)
    return piece.view(np.bool_)


def _cm2(mask: Mask) -> float:
    return int(np.count_nonzero(mask)) * _PIXEL_MM**2 / 100
