"""How to window a CBCT so that it looks like the CTs beside it, whatever its grey scale and its shading."""

from dataclasses import dataclass

import numpy as np

from sctnode.imaging.review import Review

SLICES_SAMPLED = 12
SOFT_HU = 150
SHOWN_PERCENTILES = 1, 99  # of the soft tissue, which is then neither black nor white


@dataclass(frozen=True)
class CbctWindow:
    """Tissue of some HU has the value `zero + scale * HU`, give or take half of `spread`."""

    zero: float
    scale: float
    spread: float


def cbct_window(review: Review) -> CbctWindow:
    scale, offsets = (review.cbct_water - review.cbct_air) / 1000, []
    for z in np.unique(np.linspace(0, review.grid.shape[0] - 1, SLICES_SAMPLED).round().astype(int)).tolist():
        hu = review.synthetic[z]
        soft = review.field_of_view[z] & (np.abs(hu) < SOFT_HU)
        offsets.append(review.cbct[z][soft] - scale * hu[soft])
    if not (found := np.concatenate(offsets)).size:
        return CbctWindow(review.cbct_water, scale, 0)
    low, high = np.percentile(found, SHOWN_PERCENTILES).tolist()
    return CbctWindow((low + high) / 2, scale, high - low)
