"""Outcomes and reports as `sctnode evaluate` makes them, with made-up figures and a real self-test."""

import hashlib
import json
from dataclasses import asdict, replace

from sctmodels.inference import load_model
from sctnode.commissioning.evaluation.running import Outcome
from sctnode.commissioning.records import PairRecord
from sctnode.commissioning.self_test import record_self_test
from sctnode.commissioning.verdict import SELF_TEST, ProtocolFigures, SiteFigures
from sctnode.dicom.imaging_protocol import ImagingProtocol
from sctnode.method import METHOD_VERSION

VARIAN = ImagingProtocol("Patient Verification", "100")  # that of the example CBCTs
GOOD_HEADS = SiteFigures("head and neck", 12, (ProtocolFigures(VARIAN, 12, 35, 1, 100),), 35, 1, 100, 0.5, 99, 0)
_RECORDS = {}


def figures(**fields):
    return replace(GOOD_HEADS, **fields)


def good(protocol, patients):
    return replace(GOOD_HEADS.protocols[0], protocol=protocol, patients=patients)


def an_outcome(name, survivals=None, holds=(), **scores):
    """Of the model `ours`."""
    own = {"mae_hu": 35, "path_error_mm": 1, "target_dose_percent": 0, "gamma_2_2_percent": 100} | scores
    found = {"ours": own, "cbct": own}, {"ours": holds}, {"ours": survivals or {}}
    return Outcome(PairRecord(name), "pelvis", VARIAN, "", False, *found, cuts=None)


def write_report(folder, bundle, *sites, simulated=False):
    model = load_model(bundle, "cpu")
    if model.sha256 not in _RECORDS:
        _RECORDS[model.sha256] = record_self_test([model])
    verdicts = [{"figures": asdict(each), "tolerances": {}} for each in sites or [GOOD_HEADS]]
    contents = {
        "method": METHOD_VERSION,
        "data": {"simulated": simulated},
        "models": [{"name": model.name, "sha256": model.sha256, "sites": verdicts}],
        "self_test_sha256": hashlib.sha256(_RECORDS[model.sha256]).hexdigest(),
    }
    folder.mkdir(exist_ok=True)
    (folder / "report.json").write_text(json.dumps(contents))
    (folder / "report.html").write_text("<p>Fine.")
    (folder / SELF_TEST).write_bytes(_RECORDS[model.sha256])
    return folder
