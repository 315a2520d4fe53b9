"""The scanner rules, as the node applies them."""

from sctnode.config import Config
from sctnode.dicom import scanners
from sctnode.dicom.headers import Header
from sctnode.dicom.scanners import Rule, Scan, scan_of


def _rules(config: Config) -> list[Rule]:
    return [
        *(Rule(False, model=m) for m in config.planning_ct_models),
        *(Rule(True, model=m) for m in config.cbct_models),
    ]


def is_cbct(header: Header, config: Config) -> bool:
    return scanners.is_cbct(header, _rules(config))


def model_doubt(cbct: Header, config: Config) -> str | None:
    """Why a series that was taken for a CBCT may not be one."""
    if scan_of(cbct, _rules(config)) is Scan.CBCT:
        return None
    return (
        f"The series looks like a CBCT, but its scanner model {cbct.model_name!r} is not known. If it is one, "
        "add the model to `cbct_models`. If not, add it to `planning_ct_models` and send the series again."
    )
