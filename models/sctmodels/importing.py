"""Making a bundle of a network that was trained elsewhere, once it has shown that it runs here as it did there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from sctmodels.bundle import Card, write_bundle
from sctmodels.design import CONDITIONS
from sctmodels.errors import ModelError
from sctmodels.inference import Model, ready_to_run
from sctmodels.networks.imported import OnnxNetwork

_LARGEST_FILE = 2**31  # all that the format can hold
_HIGHEST_AIR_HU = -700
_SCALING = "Check the stated scaling, and whether the network gives an image or a correction."


@dataclass(frozen=True)
class Sample:
    """A scan in HU, and what the network's own pipeline made of it. Both are upright."""

    cbct_hu: Tensor
    expected_hu: Tensor
    spacing_mm: tuple[float, ...]
    tolerance_hu: float


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size >= _LARGEST_FILE:
            raise ModelError(f"{path} is larger than an ONNX file can be.")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from error


def _check_on_a_phantom(model: Model) -> dict[str, dict[str, int]]:
    """Each network's answer for air, water and bone must be near enough to rule out a gross error of scaling."""
    design, offsets = model.card.design, torch.arange(128.0) - 63.5
    radius = torch.hypot(offsets[:, None], offsets)
    hu = torch.where(radius < 12, 800.0, torch.where(radius < 48, 0.0, -1000.0))
    slices, found = hu.expand(1, 2 * design.neighbours + 1, -1, -1), {}
    for name, network in model.networks.items():
        answer, again = (design.apply(network, slices, torch.zeros(1, 0), torch.float32)[0] for _ in range(2))
        if not answer.isfinite().all() or (answer - again).abs().max() > 1:
            raise ModelError("The network's answer is random or not a number. Export it in evaluation mode.")
        parts = {"air": (radius - 54).abs() < 3, "water": (radius - 30).abs() < 10, "bone": radius < 8}
        found[name] = {part: round(float(answer[where].median())) for part, where in parts.items()}
    return found


def _require_plausible(found: dict[str, int]) -> None:
    if not (-1300 < found["air"] < _HIGHEST_AIR_HU and abs(found["water"]) < 300 and 300 < found["bone"] < 1600):
        raise ModelError(
            f"The network turns air, water and bone of 800 HU into {', '.join(map(str, found.values()))} HU. "
            f"{_SCALING} If it is made for a scanner whose values are far from HU, give a sample for the parity test."
        )


def _parity(model: Model, sample: Sample) -> dict[str, float]:
    """Runs the sample as a conversion would, so that it tests scaling, planes, orientation and fusion at once."""
    wanted, body = model.card.preprocessing, sample.expected_hu > -500
    for mm, finest, coarsest in zip(sample.spacing_mm, wanted.finest_mm, wanted.coarsest_mm, strict=True):
        if not 0.97 * finest <= mm <= 1.03 * coarsest:
            raise ModelError(f"The sample has a spacing of {mm:g} mm, which is not the one stated for the network.")
    if not body.any():
        raise ModelError("The sample's synthetic CT shows no patient. It must be in HU.")
    hu = model.predict(sample.cbct_hu, torch.ones_like(body), (0.0,) * CONDITIONS).hu
    clip_hu = model.card.design.clip_hu
    difference = (hu.clamp(*clip_hu) - sample.expected_hu.clamp(*clip_hu))[body].abs()
    if not (mean_hu := float(difference.mean())) <= sample.tolerance_hu:
        raise ModelError(
            f"The parity test failed: in the body, the result is {mean_hu:.1f} HU from the sample's on average, and "
            f"{sample.tolerance_hu:g} HU are allowed. {_SCALING} Check the planes, their order and their orientation."
        )
    # Another pipeline may blank all around the patient. Here the network's own air shows where tissue was lost.
    if (air := sample.expected_hu < -900).any() and not hu[air].median() < _HIGHEST_AIR_HU:
        raise ModelError("The network does not give air around the patient, so lost weight would stay tissue.")
    return {"mean_difference_hu": round(mean_hu, 3), "largest_difference_hu": round(float(difference.max()), 3)}


def import_onnx(files: Sequence[Path], card: Card, sample: Sample | None, out: Path) -> Card:
    """`files` is one network for all of the card's planes, or one for each, in their order."""
    if len(files) not in (1, len(card.design.planes)):
        raise ModelError("Give one ONNX file for all planes, or one for each plane.")
    if out.is_file() or any(out.glob("*")):
        raise ModelError(f"{out} already holds something else. Give a new or empty folder.")
    design = replace(card.design, network="onnx", sharing="all" if len(files) == 1 else "none")
    pairs = zip(design.planes, files, strict=False)
    networks = nn.ModuleDict({design.network_of(plane): OnnxNetwork(_content(file), design) for plane, file in pairs})
    model = ready_to_run(replace(card, design=design), networks, torch.device("cpu"))
    phantom = _check_on_a_phantom(model)
    if not sample:
        for found in phantom.values():
            _require_plausible(found)
    scores = {"phantom_hu": phantom, "parity": _parity(model, sample) if sample else "not tested"}
    try:
        return write_bundle(out, replace(model.card, scores=scores), networks)
    except OSError as error:
        raise ModelError(f"The model cannot be written to {out}: {error.strerror}.") from error
