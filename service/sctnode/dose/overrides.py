"""A scan as electron density, with what the planning system adds to it: density overrides, the couch and a bolus."""

from collections.abc import Iterator, Mapping

import numpy as np

from sctmodels.density import DensityCurve, electron_density
from sctnode.dicom.attributes import items, numbers, text
from sctnode.dicom.files import reading
from sctnode.dicom.structures import StructureSet, roi_number
from sctnode.errors import Refused
from sctnode.imaging.contours import Structure
from sctnode.imaging.volume import Floats, Grid, Volume

DENSEST = 25
ELECTRONS_A_GRAM_OVER_WATER = 0.82  # for the part of a mass density over water's: between bone's and steel's
FARTHEST_BEYOND_THE_SCAN_MM = 400
BELOW_THE_SKIN_MM = 5


def overrides_in(structures: StructureSet | None, boli: frozenset[int]) -> dict[Structure, float]:
    """The densities that count for a beam with those boli. The largest comes first, so that one inside it wins."""
    drawn = {each.number: each for each in structures.structures if each.slabs} if structures else {}
    if not boli <= drawn.keys():
        raise Refused("The plan has a bolus, and its contours were not given. Give the plan's own structure set.")
    stated = _stated_densities(structures) if structures else {}
    counted = [each for number, each in drawn.items() if number in boli or (number in stated and each.kind != "BOLUS")]
    return {each: stated.get(each.number, 1.0) for each in sorted(counted, key=lambda each: -each.volume_cc)}


def override_notes(structures: StructureSet | None, boli: frozenset[int]) -> Iterator[str]:
    if structures is None:
        yield "Without the structure set, no density override or couch structure counts."
        return
    overrides, stated = overrides_in(structures, boli), _stated_densities(structures)
    if overrides:
        listed = ", ".join(f"{each.name} ({density:.3g})" for each, density in overrides.items())
        yield f"Densities are overridden where these were planned, so no change inside them is seen: {listed}."
    for each in structures.structures:
        if each.number in boli and each.number not in stated:
            yield f"The bolus {each.name} states no density, and is taken for water."
        elif each.slabs and each not in overrides and each.kind in ("BOLUS", "SUPPORT"):
            cause = "no beam names it" if each.kind == "BOLUS" else "it states no density"
            yield f"{each.name} does not count, since {cause}."


def density_of(
    scan: Volume, curve: DensityCurve, overrides: Mapping[Structure, float], body: Structure | None
) -> tuple[Floats, Grid]:
    """On the scan's voxels, and more of them in each slice where a couch or a bolus reaches beyond it."""
    sides = [slice(0, size) for size in scan.grid.shape]
    for box in (each.box_on(scan.grid) for each in overrides):
        for axis in (1, 2):
            most, size = int(FARTHEST_BEYOND_THE_SCAN_MM / scan.grid.spacing_mm[axis]), scan.grid.shape[axis]
            start, stop = max(box[axis].start, -most), min(box[axis].stop, size + most)
            sides[axis] = slice(min(sides[axis].start, start), max(sides[axis].stop, stop))
    grid = scan.grid.cropped(tuple(sides))
    density, (_, rows, columns) = np.zeros(grid.shape, np.float32), scan.grid.shape
    for image, hu in zip(density[:, -sides[1].start :, -sides[2].start :], scan.hu, strict=True):
        image[:rows, :columns] = electron_density(hu, curve)
    if body and (couch := next((each for each in overrides if each.kind == "SUPPORT"), None)):
        _clear_the_scanners_couch(density, grid, body, couch)
    for structure, value in overrides.items():
        edges = zip(structure.box_on(grid), grid.shape, strict=True)
        box = tuple(slice(*np.clip([side.start, side.stop], 0, size).tolist()) for side, size in edges)
        density[box] += structure.coverage(grid.cropped(box)) * (value - density[box])
    return density, grid


def _clear_the_scanners_couch(density: Floats, grid: Grid, body: Structure, couch: Structure) -> None:
    """A couch structure replaces it. All that lies lower than the whole patient goes."""
    rows, margin = body.box_on(grid)[1], round(BELOW_THE_SKIN_MM / grid.spacing_mm[1])
    under = couch.box_on(grid)[1]
    if under.start > (rows.start + rows.stop) / 2:
        density[:, max(rows.stop + margin, 0) :] = 0
    elif under.stop < (rows.start + rows.stop) / 2:
        density[:, : max(rows.start - margin, 0)] = 0


def _stated_densities(structures: StructureSet) -> dict[int, float]:
    """Electron densities relative to water, by structure number."""
    found = {}
    with reading("The structure set"):
        for observation in items(structures.dataset, "RTROIObservationsSequence"):
            listed = items(observation, "ROIPhysicalPropertiesSequence")
            stated = {text(each, "ROIPhysicalProperty"): numbers(each, "ROIPhysicalPropertyValue") for each in listed}
            by_mass = [
                min(each, 1 + ELECTRONS_A_GRAM_OVER_WATER * (each - 1)) for each in stated.get("REL_MASS_DENSITY", ())
            ]
            if values := stated.get("REL_ELEC_DENSITY") or by_mass:
                if not 0 <= values[0] < DENSEST:
                    raise Refused(f"A structure is given the density {values[0]:g}, which no matter has. Correct it.")
                found[roi_number(observation)] = values[0]
    return found
