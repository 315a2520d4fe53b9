"""Telling a CBCT from a planning CT. What only looks like a CBCT is taken for one, since then a person sees its job."""

import re

from sctnode.config import Config
from sctnode.dicom.headers import Header, has_cbct_model_name

PLANNING_CT_MODEL_NAMES = ("ARIA RTM",)


def is_cbct(header: Header, config: Config) -> bool:
    if header.model_name.startswith(PLANNING_CT_MODEL_NAMES + config.planning_ct_models):
        return False
    return _is_known_linac(header, config) or _looks_like_a_linac(header)


def model_doubt(cbct: Header, config: Config) -> str | None:
    """Why a series that was taken for a CBCT may not be one."""
    if _is_known_linac(cbct, config):
        return None
    return (
        f"The series looks like a CBCT, but its scanner model {cbct.model_name!r} is not known. If it is one, "
        "add the model to `cbct_models`. If not, add it to `planning_ct_models` and send the series again."
    )


def _is_known_linac(header: Header, config: Config) -> bool:
    return has_cbct_model_name(header) or header.model_name.startswith(config.cbct_models)


def _looks_like_a_linac(header: Header) -> bool:
    # A planning CT is older than any plan that it could name.
    equipment = f"{header.manufacturer} {header.model_name}"
    return bool(header.plan_uids or re.search(r"varian|elekta|cbct|cone.?beam", equipment, re.IGNORECASE))
