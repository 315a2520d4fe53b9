"""From two aligned volumes to a synthetic CT: field of view, calibration, network, stitching, image checks."""

from dataclasses import dataclass

from sctmodels.inference import Model
from sctnode.conversion.checks import check_images
from sctnode.conversion.preparation import Prepared, prepare
from sctnode.conversion.scene import Scene
from sctnode.errors import Refused
from sctnode.imaging.findings import Finding
from sctnode.imaging.orientation import Reorientation
from sctnode.imaging.resampling import thinned
from sctnode.imaging.stitching import stitch
from sctnode.imaging.volume import Grid, Matrix, Volume
from sctnode.reasons import ReasonCode

_SAMPLE_MM = 4


@dataclass(frozen=True)
class Synthesis:
    volume: Volume  # on the planning CT's grid
    findings: tuple[Finding, ...]
    scene: Scene


@dataclass(frozen=True)
class Groundwork:
    """All that the rest needs of the two scans, so that the CBCT can leave memory before the network runs."""

    reorientation: (
        Reorientation  # upright, the network sees the same arrays however the patient lay and the scanners stored them
    )
    written_grid: Grid
    planning: Volume
    cbct_sample: Volume
    prepared: Prepared


def lay_groundwork(cbct: Volume, planning: Volume, cbct_to_planning: Matrix, model: Model) -> Groundwork:
    reorientation = Reorientation.upright(planning.grid)
    upright = reorientation.of(planning)
    cbct = Volume(cbct.hu, cbct.grid.moved(cbct_to_planning))
    cbct = Reorientation.upright(cbct.grid).of(cbct)
    prepared = prepare(cbct, upright, model.card.preprocessing, model.device)
    return Groundwork(reorientation, planning.grid, upright, thinned(cbct, _SAMPLE_MM), prepared)


def synthesise_on(ground: Groundwork, model: Model) -> Synthesis:
    prepared, planning = ground.prepared, ground.planning
    today = model.predict(prepared.hu, prepared.region, prepared.conditions)
    if not today.hu.sum().isfinite():
        raise Refused(
            "The model gave values that are not numbers. Check the model, and the CBCT's grey values.",
            ReasonCode.MODEL_OUTPUT_INVALID,
        )
    today_hu = prepared.reference.trimmed_but_for_air(today.hu) if model.card.preprocessing.calibrate else today.hu
    hu = stitch(planning.hu, prepared.box, today_hu, prepared.share)
    scene = Scene(ground.cbct_sample, planning, Volume(hu, planning.grid), prepared, today)
    return Synthesis(
        Volume(ground.reorientation.undone(hu), ground.written_grid), check_images(scene, model.card.covers), scene
    )


def synthesise(cbct: Volume, planning: Volume, cbct_to_planning: Matrix, model: Model) -> Synthesis:
    return synthesise_on(lay_groundwork(cbct, planning, cbct_to_planning, model), model)
