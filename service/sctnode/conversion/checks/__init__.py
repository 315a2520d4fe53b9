"""Step 7: checks on the images themselves. One that fails holds the job.

The limits lie between the good and the spoiled cases of `tests/benchmarks/checks.py`.
"""

from functools import partial

from sctmodels.arrays.threads import side_by_side
from sctmodels.inference import Prediction
from sctnode.conversion.calibration import CalibratedCbct
from sctnode.conversion.checks.correction import change_or_shading, changed_tissue, crescents, local_correction
from sctnode.conversion.checks.extent import beyond_the_grid, overlap
from sctnode.conversion.checks.scan import streaks, usable_field_of_view
from sctnode.conversion.checks.seam import posture, step_in_outline, step_in_values
from sctnode.conversion.checks.values import bands, bone, new_metal, planes_agree, plausible_values, soft_tissue
from sctnode.conversion.coarse_volumes import CoarseVolumes
from sctnode.imaging.findings import Finding
from sctnode.imaging.volume import Volume


def check_images(
    cbct: CalibratedCbct, prediction: Prediction, synthetic: Volume, coarse: CoarseVolumes
) -> tuple[Finding, ...]:
    of_the_scan = overlap, usable_field_of_view, streaks, step_in_values, step_in_outline, posture
    of_the_fit = local_correction, change_or_shading, changed_tissue, crescents
    checks = [
        partial(beyond_the_grid, cbct),
        *(partial(check, coarse) for check in of_the_scan),
        *(partial(check, cbct.calibration) for check in of_the_fit),
        *(partial(check, coarse) for check in (plausible_values, soft_tissue, bands, bone)),
        partial(new_metal, cbct.inputs, synthetic),
        partial(planes_agree, prediction),
    ]
    return tuple(side_by_side(checks, prediction.hu.device))
