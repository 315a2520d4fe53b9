"""Known changes of density, inserted into a held-out patient's scans, and how much of each a conversion keeps.

The other figures are scored against the CT that calibrated the image, so they cannot show a change that is erased.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sctnode.commissioning.cases import Case
from sctnode.commissioning.evaluation.change_sites import Anatomy, Site, Tissue
from sctnode.imaging.resampling import values_on
from sctnode.imaging.volume import AIR_HU, Box, Volume

# A change has survived if so much of it is left. By judgement, with room for the error in a CBCT's contrast.
LEAST_SURVIVING_PERCENT = {"planning CT": 75, "CBCT": 50}


@dataclass(frozen=True)
class Change:
    """Today's density less that at planning.

    One that is put into the planning CT, with the opposite sign, is exact, and shows whether that CT leaks into the
    result. One that is put into the CBCT passes through the network too, but is only as exact as the scan's contrast
    can be measured.
    """

    key: str
    title: str
    scan: Literal["planning CT", "CBCT"]
    tissue: Tissue
    hu: float | None  # None doubles the density
    diameter_mm: float | None  # None fills one lung

    def survives(self, found: "Survival") -> bool:
        return found.percent >= LEAST_SURVIVING_PERCENT[self.scan]


# Each group takes one conversion. Within it, the changes are placed in this order, apart from each other.
# The sizes are those of clinical changes, chosen by judgement; the heights stay clear of the noise.
GROUPS = (
    (
        Change("new_lesion", "New lesion, 3 cm", "CBCT", Tissue.SOFT, 100, 30),
        Change("brighter_tissue", "Brighter soft tissue, 5 cm", "planning CT", Tissue.SOFT, 100, 50),
        Change("new_infiltrate", "New infiltrate in lung, 4 cm", "CBCT", Tissue.LUNG, 300, 40),
        Change("cleared_infiltrate", "Cleared infiltrate, 5 cm", "planning CT", Tissue.LUNG, -300, 50),
    ),
    (
        Change("contrast_gone", "Contrast agent gone, 6 cm", "planning CT", Tissue.ORGAN, -150, 60),
        Change("darker_tissue", "Darker soft tissue, 4 cm", "planning CT", Tissue.SOFT, -100, 40),
        Change("denser_lung", "One lung twice as dense", "planning CT", Tissue.LUNG, None, None),
    ),
)
CHANGES = tuple(change for group in GROUPS for change in group)


@dataclass(frozen=True)
class Survival:
    """Means in the core of a change."""

    inserted_hu: float
    surviving_hu: float
    held: bool  # a check failed that had passed without this group of changes

    @property
    def percent(self) -> float:
        return 100 * self.surviving_hu / self.inserted_hu


Converted = tuple[Volume, Collection[str]]  # a synthetic CT, and the names of the checks that it failed


@dataclass(frozen=True)
class ChangedScans:
    """A patient's scans with one group of changes."""

    cbct: Volume
    planning: Volume
    box: Box
    cores: dict[Change, Tensor]  # where in the box each is measured
    inserted_hu: dict[Change, float]

    def survivals(self, unchanged: Converted, changed: Converted) -> dict[Change, Survival]:
        """Compare the conversion of the patient's own scans with that of these."""
        (before, failed_before), (after, failed_after), found = unchanged, changed, {}
        moved, held = after.hu[self.box] - before.hu[self.box], not set(failed_after) <= set(failed_before)
        for change, core in self.cores.items():
            inserted_hu, moved_hu = self.inserted_hu[change], float(moved[core.numpy()].mean())
            # If only the planning CT was changed, a result that stays where it was has kept the whole difference.
            found[change] = Survival(inserted_hu, moved_hu + inserted_hu * (change.scan == "planning CT"), held)
        return found


def changed_scans(case: Case, seed: int) -> Iterator[ChangedScans]:
    """One for each group of which a change has room in this patient."""
    anatomy, random = Anatomy(case), np.random.default_rng(seed)
    for group in GROUPS:
        sites: dict[Change, Site] = {}
        for change in group:
            if change.diameter_mm is None:
                site = anatomy.one_lung()
            else:
                site = anatomy.ball_in(change.tissue, change.diameter_mm, sites.values(), random)
            if site:
                sites[change] = site
        if sites:
            yield _inserted(case, anatomy, sites)


def _inserted(case: Case, anatomy: Anatomy, sites: dict[Change, Site]) -> ChangedScans:
    planned_hu = torch.from_numpy(case.planning.hu[case.box])
    in_cbct, in_planning, inserted_hu = torch.zeros_like(planned_hu), torch.zeros_like(planned_hu), {}
    for change, site in sites.items():
        share = site.share * change.tissue.share_of(case.reference_hu if change.scan == "CBCT" else planned_hu)
        hu = share * ((planned_hu - AIR_HU).clamp(min=0) / 2 if change.hu is None else change.hu)
        inserted_hu[change] = float(hu[site.core].mean())
        if change.scan == "CBCT":
            in_cbct += hu * anatomy.cbct_contrast_at(site.centre_mm)
        else:
            in_planning -= hu
    cbct = case.cbct
    if in_cbct.any():
        added = values_on(cbct.grid, in_cbct, case.planning.grid.cropped(case.box), outside=0)
        cbct = Volume(cbct.hu + added.numpy(), cbct.grid)
    cores = {change: site.core for change, site in sites.items()}
    return ChangedScans(cbct, case.whole(planned_hu + in_planning), case.box, cores, inserted_hu)
