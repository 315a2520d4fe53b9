"""Whether the CBCT can be read. These checks look at the scan, not at what the model made of it."""

import numpy as np

from sctnode.conversion.checks.measures import percent
from sctnode.conversion.coarse_volumes import CoarseVolumes
from sctnode.imaging.findings import Finding, at_most

_UNUSABLE_LIMIT_PERCENT = 10
_STREAK_LIMIT_HU = 150


def usable_field_of_view(coarse: CoarseVolumes) -> Finding:
    measured = coarse.planned_body & (coarse.in_view + coarse.unusable > 0.5)
    problem = (
        "{:.0f}% of the patient in the field of view is too dark or bright in the CBCT to be read, and shows "
        "the planning CT. Check where that is, or scan again with the patient centred."
    )
    return at_most("field of view", percent(coarse.unusable > 0.5, measured), _UNUSABLE_LIMIT_PERCENT, "%", problem)


def streaks(coarse: CoarseVolumes) -> Finding:
    """What a quarter of a slice's soft tissue is off by, in the worst fifth of the scan.

    So neither a pocket of gas counts, nor the streaks of fillings in a few slices.
    """
    off, soft = (coarse.cbct - coarse.planning).abs().numpy(), coarse.deep_soft_tissue.numpy()
    slices = [image[where] for image, where in zip(off, soft, strict=True) if where.any()]
    quartiles, sizes = [np.percentile(values, 75) for values in slices], list(map(len, slices))
    value = float(np.percentile(quartiles, 80, weights=sizes, method="inverted_cdf")) if slices else None
    problem = (
        "The CBCT is heavily streaked or noisy: after calibration, its soft tissue is still off by {:.0f} HU. "
        "If the alignment is right, look for metal, motion or a fault of the imager. Scan again if beams pass there."
    )
    return at_most("streaks and noise", value, _STREAK_LIMIT_HU, "HU", problem)
