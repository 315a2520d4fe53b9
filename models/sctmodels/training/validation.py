"""A model's scores on pairs that it has not trained on."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from sctmodels.inference import Model
from sctmodels.metrics import mean_absolute_error_hu, path_error_mm
from sctmodels.training.pairs import Pair


def validate(model: Model, paths: Sequence[Path]) -> dict[str, float]:
    """Means over the pairs, of the model and, as `input_`, of what it was given."""
    rows = []
    for path in paths:
        pair = Pair.read(path, model.device)
        given, high = pair.hu.float(), model.card.design.clip_hu[1]
        target = pair.target_hu.float().clamp(max=high)
        row = {}
        for prefix, hu in (("", model.predict(given, pair.region, pair.conditions.tolist()).hu), ("input_", given)):
            hu = hu.clamp(-1000, high)
            row[f"{prefix}mae_hu"] = mean_absolute_error_hu(hu, target, pair.body)
            row[f"{prefix}path_error_mm"] = path_error_mm(hu, target, pair.body, pair.spacing_mm.tolist())
        rows.append(row)
    return {name: round(fmean(row[name] for row in rows), 2) for name in rows[0]}
