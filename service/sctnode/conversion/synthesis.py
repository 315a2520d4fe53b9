"""From two aligned volumes to a synthetic CT: field of view, calibration, network, stitching, image checks."""

from dataclasses import dataclass

from sctmodels.inference import Model
from sctnode.conversion.checks import check_images
from sctnode.conversion.preparation import prepare
from sctnode.conversion.scene import Scene
from sctnode.errors import Refused
from sctnode.imaging.findings import Finding
from sctnode.imaging.orientation import Turn
from sctnode.imaging.stitching import stitch
from sctnode.imaging.volume import Matrix, Volume


@dataclass(frozen=True)
class Synthesis:
    volume: Volume  # on the planning CT's grid
    findings: tuple[Finding, ...]
    scene: Scene


def synthesise(cbct: Volume, planning: Volume, cbct_to_planning: Matrix, model: Model) -> Synthesis:
    # Upright, the network sees the same arrays however the patient lay and the scanners stored them.
    turn = Turn.upright(planning.grid)
    upright = turn.of(planning)
    cbct = Volume(cbct.hu, cbct.grid.moved(cbct_to_planning))
    cbct = Turn.upright(cbct.grid).of(cbct)
    prepared = prepare(cbct, upright, model.card.preprocessing, model.device)
    today = model.predict(prepared.hu, prepared.region, prepared.conditions)
    if not today.hu.isfinite().all():
        raise Refused("The model gave values that are not numbers. Check the model, and the CBCT's grey values.")
    today_hu = prepared.reference.trimmed_but_for_air(today.hu) if model.card.preprocessing.calibrate else today.hu
    hu = stitch(upright.hu, prepared.box, today_hu, prepared.in_view * prepared.patient)
    scene = Scene(cbct, upright, Volume(hu, upright.grid), prepared, today)
    return Synthesis(Volume(turn.undone(hu), planning.grid), check_images(scene, model.card.covers), scene)
