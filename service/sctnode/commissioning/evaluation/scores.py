"""The figures of one image of one patient."""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from sctmodels import metrics
from sctmodels.arrays.filters import bounding_box
from sctnode.commissioning.cases import Case
from sctnode.commissioning.evaluation.features import Descriptors, feature_mapping_ratio, find_features

Scores = dict[str, float | None]  # None where there is nothing to measure, such as lung in a head

_CONTEXT_VOXELS = (3, 40, 40)  # for SSIM's window, and since A-KAZE finds nothing near an image's border
_FEWEST_VOXELS = 100


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    digits: int


OVERALL = (
    Metric("mae_hu", "MAE (HU)", 1),
    Metric("me_hu", "ME (HU)", 1),
    Metric("psnr_db", "PSNR (dB)", 1),
    Metric("ssim", "SSIM", 3),
    Metric("fmr", "Feature mapping ratio", 3),
    Metric("path_error_mm", "Path error, mean (mm)", 2),
    Metric("path_error_p95_mm", "Path error, 95th percentile (mm)", 2),
    Metric("mae_with_changes_hu", "MAE with changed anatomy (HU)", 1),
)
_TISSUES = {"air": "Air", "lung": "Lung and edges", "fat": "Fat", "soft": "Soft tissue", "bone": "Bone"}
BY_TISSUE = tuple(
    Metric(f"{kind}_{tissue}_hu", f"{title}, {kind.upper()} (HU)", 1)
    for kind in ("mae", "me")
    for tissue, title in _TISSUES.items()
)
METRICS = OVERALL + BY_TISSUE
RECALCULATED = (
    Metric("target_dose_percent", "Target dose deviation (%)", 2),
    Metric("gamma_1_1_percent", "Gamma 1%/1 mm (%)", 1),
    Metric("gamma_2_2_percent", "Gamma 2%/2 mm (%)", 1),
)
SYNTHRAD = (
    Metric("synthrad_mae_hu", "SynthRAD MAE (HU)", 1),
    Metric("synthrad2023_psnr_db", "SynthRAD2023 PSNR (dB)", 2),
    Metric("synthrad2023_ssim", "SynthRAD2023 SSIM", 3),
    Metric("synthrad2025_psnr_db", "SynthRAD2025 PSNR (dB)", 2),
    Metric("synthrad2025_ms_ssim", "SynthRAD2025 MS-SSIM", 3),
)


@dataclass(frozen=True)
class Scorer:
    case: Case

    @cached_property
    def _near(self) -> tuple[slice, ...]:
        return bounding_box(self.case.body, _CONTEXT_VOXELS)

    @cached_property
    def _features(self) -> list[Descriptors]:
        return find_features(self.case.reference_hu[self._near], self.case.scored[self._near])

    def score(self, hu: Tensor) -> Scores:
        """`hu` covers the case's box."""
        case = self.case
        volumes = hu, case.reference_hu, case.deformed_hu, case.scored, case.body, case.computed & ~case.changed
        hu, reference, deformed, mask, body, crossed = (volume[self._near] for volume in volumes)
        paths_mm = metrics.path_errors_mm(hu, reference, crossed, case.planning.grid.spacing_mm).abs()
        scores = {
            "mae_hu": metrics.mean_absolute_error_hu(hu, reference, mask),
            "me_hu": metrics.mean_error_hu(hu, reference, mask),
            "psnr_db": metrics.psnr_db(hu, reference, mask),
            "ssim": metrics.ssim(hu, reference, mask),
            "fmr": feature_mapping_ratio(find_features(hu, mask), self._features),
            "path_error_mm": float(paths_mm.mean()),
            "path_error_p95_mm": float(paths_mm.quantile(0.95)) if len(paths_mm) else math.nan,
            "mae_with_changes_hu": metrics.mean_absolute_error_hu(hu, deformed, body),
        }
        for tissue, where in metrics.tissue_masks(reference, mask).items():
            enough = where.sum() >= _FEWEST_VOXELS
            scores[f"mae_{tissue}_hu"] = metrics.mean_absolute_error_hu(hu, reference, where) if enough else math.nan
            scores[f"me_{tissue}_hu"] = metrics.mean_error_hu(hu, reference, where) if enough else math.nan
        return {key: round(value, 4) if math.isfinite(value) else None for key, value in scores.items()}
