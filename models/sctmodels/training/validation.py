"""A model's scores on pairs that it has not trained on."""

from statistics import fmean

from sctmodels.inference import Model
from sctmodels.metrics import mean_absolute_error_hu, path_error_mm
from sctmodels.training.pairs import Pair
from sctmodels.training.process_group import ProcessGroup
from sctmodels.training.stream import PairStream


def _scores(model: Model, pair: Pair) -> dict[str, float]:
    given, high = pair.hu.float(), model.card.design.clip_hu[1]
    target, scores = pair.target_hu.float().clamp(max=high), {}
    for prefix, hu in (("", model.predict(given, pair.region, pair.conditions.tolist()).hu), ("input_", given)):
        hu = hu.clamp(-1000, high)
        scores[f"{prefix}mae_hu"] = mean_absolute_error_hu(hu, target, pair.body)
        scores[f"{prefix}path_error_mm"] = path_error_mm(hu, target, pair.body, pair.spacing_mm.tolist())
    return scores


def validate(model: Model, pairs: PairStream, process_group: ProcessGroup) -> dict[str, float]:
    """Means over the pairs, of the model and, as `input_`, of what it was given. The members share the work."""
    share = pairs.share(process_group.rank, process_group.size)
    own = [_scores(model, share.read(index, process_group.device)) for index in range(len(share.paths))]
    rows = [row for rows in process_group.gather(own) for row in rows]
    return {name: round(fmean(row[name] for row in rows), 2) for name in rows[0]}
