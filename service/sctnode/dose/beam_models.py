"""Which model a plan's beam is computed with: the clinic's own, or else a generic one."""

from sctnode.config.beams import BeamModel
from sctnode.config.dose import DoseSettings
from sctnode.dose.plans import Beam
from sctnode.errors import Refused

AGILITY_LEAF_PAIRS = 80  # Monaco's plans name no manufacturer


def _unflattened(energy_mv: float, tpr_20_10: float, half_mm: float) -> BeamModel:
    """With the rough shape of such a beam, which is down to a half at `half_mm` off the axis."""
    profile = tuple((mm, 1 / (1 + (mm / half_mm) ** 1.5)) for mm in range(0, 300, 10))
    return BeamModel(energy_mv=energy_mv, fff=True, tpr_20_10=tpr_20_10, profile=profile, head_scatter=0.02)


FLATTENED = tuple(
    BeamModel(energy_mv=energy, tpr_20_10=tpr)
    for energy, tpr in ((4, 0.63), (6, 0.67), (8, 0.71), (10, 0.74), (15, 0.76), (18, 0.78))
)
# Varian takes the filter out of the same beam, which leaves it softer. Elekta raises the energy to match.
UNFLATTENED = {
    "Varian": (_unflattened(6, 0.63, 220), _unflattened(10, 0.705, 140)),
    "Elekta": (_unflattened(6, 0.675, 180), _unflattened(10, 0.72, 140)),
}


def model_of(beam: Beam, settings: DoseSettings) -> BeamModel:
    own = [model for name in (beam.machine, None) for model in settings.beams if model.machine == name]
    for model in (*own, *FLATTENED, *UNFLATTENED[_vendor(beam)]):
        if (model.energy_mv, model.fff) == (beam.energy_mv, beam.unflattened):
            return model
    raise Refused(f"The engine has no model of {_name(beam)}. Give theirs under [[dose.beams]].")


def model_note(beam: Beam, settings: DoseSettings) -> str | None:
    """What is assumed about the beam, if anything."""
    model = model_of(beam, settings)
    calibration = f"{100 * model.gy_per_mu:g} cGy a monitor unit"
    if model not in settings.beams:
        like = f" {_vendor(beam)}-like" if beam.unflattened else ""
        return f"{_name(beam)} have a generic{like} model, with {calibration}. Give theirs under [[dose.beams]]."
    return None if "gy_per_mu" in model.model_fields_set else f"{_name(beam)} are taken to give {calibration}."


def _vendor(beam: Beam) -> str:
    agility = any(len(each.boundaries_mm) == AGILITY_LEAF_PAIRS + 1 for each in beam.limiting_devices)
    return "Elekta" if agility or "elekta" in beam.manufacturer.casefold() else "Varian"


def _name(beam: Beam) -> str:
    return f"{beam.energy_mv:g} MV{' FFF' * beam.unflattened} beams{f' of {beam.machine}' * bool(beam.machine)}"
