"""The inserts after the conversion that a patient's scan gets. The two phantoms' poses give the alignment."""

from dataclasses import replace

import numpy as np

from sctmodels.inference import Model
from sctnode.commissioning.catphan.geometry import drawn
from sctnode.commissioning.catphan.locating import Located
from sctnode.commissioning.catphan.measuring import inserts_hu, plain_plastics
from sctnode.commissioning.catphan.records import Synthetic
from sctnode.conversion.synthesis import synthesise
from sctnode.errors import Refused
from sctnode.imaging.findings import problems_of
from sctnode.imaging.volume import Grid
from sctnode.method import METHOD_VERSION

_STAND_IN = Grid.axial((33, 256, 256), (2.5, 1.0, 1.0))  # around the inserts, where every model is whole
_TOO_SHORT = "beyond the planning CT"  # the check that it fails for that


def converted(found: Located, planning: Located | None, model: Model) -> Synthetic:
    if planning and planning.phantom != found.phantom:
        raise Refused(f"The scan is of a Catphan {found.phantom.model}, the planning CT of a {planning.phantom.model}.")
    target = planning or _stand_in(found)
    cbct_to_planning = target.phantom_to_patient @ np.linalg.inv(found.phantom_to_patient)
    synthesis = synthesise(found.scan, target.scan, cbct_to_planning, model)
    findings = (each for each in synthesis.findings if planning or each.check != _TOO_SHORT)
    return Synthetic(
        hu=inserts_hu(replace(target, scan=synthesis.volume)),
        planning_hu=inserts_hu(planning) if planning else None,
        hold_reasons=problems_of(findings),
        model_name=model.name,
        model_hash=model.sha256,
        method=METHOD_VERSION,
    )


def _stand_in(found: Located) -> Located:
    """A planning CT for a phantom that has none: the published geometry, with the inserts' nominal values.

    The maker states no values for the plain plastics. They get the scan's, on the scale that its inserts give.
    """
    middle_mm = -_STAND_IN.index_to_patient[:3, 3]
    nominal = [insert.nominal_hu for insert in found.phantom.inserts]
    to_nominal = np.polyfit(list(inserts_hu(found).values()), nominal, 1)
    heights_mm = np.arange(_STAND_IN.shape[0]) * _STAND_IN.spacing_mm[0] - middle_mm[2]
    levels_hu = np.polyval(to_nominal, plain_plastics(found, heights_mm))
    return Located(drawn(found.phantom, _STAND_IN, *levels_hu.T), found.phantom, middle_mm[:2], middle_mm[2], 0, 1)
