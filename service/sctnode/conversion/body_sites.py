"""The body sites that a scan is taken for, by which a commissioning covers it or does not."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sctnode.imaging.contours import Structure
from sctnode.imaging.regions import slice_regions
from sctnode.imaging.volume import Volume

_POINTS_IN_A_TARGET = 200


def body_sites(planning: Volume, scanned: slice, targets: Sequence[Structure]) -> list[str]:
    """The region of each target that the scan reaches, largest first. With no such target, the one that it shows most.

    `scanned` are the slices of the upright planning CT that the CBCT shows.
    """
    regions = slice_regions(planning, scanned)
    indices, names = np.array(list(regions)), list(regions.values())
    to_slice, found = np.linalg.inv(planning.grid.index_to_patient)[2], []
    for target in sorted((each for each in targets if each.volume_cc), key=lambda each: -each.volume_cc):
        at = target.points_inside(_POINTS_IN_A_TARGET) @ to_slice[:3] + to_slice[3]
        at = at[(at > scanned.start - 0.5) & (at < scanned.stop - 0.5)]
        if len(at):
            found.append(_commonest([names[nearest] for nearest in np.abs(at[:, None] - indices).argmin(1)]))
    return list(dict.fromkeys(found)) or [_commonest(names)]


def _commonest(names: Sequence[str]) -> str:
    return Counter(names).most_common(1)[0][0]
