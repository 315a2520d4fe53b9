"""The runbook has an entry for each alert, reason code and check, and none for a code that is gone."""

import ast
import re
from pathlib import Path

import sctnode
from sctnode.operations.conditions import AlertKind
from sctnode.reasons import ReasonCode

SOURCE = Path(sctnode.__file__).parent
ROOT = Path(__file__).parents[3]
RUNBOOK = (ROOT / "docs/runbook.md").read_text()


def keys():
    """What the first column of its tables has in backticks."""
    return {key for cell in re.findall(r"(?m)^\| ([^|]+) \|", RUNBOOK) for key in re.findall(r"`([^`]+)`", cell)}


def calls(function, *packages):
    for path in (path for package in packages for path in (SOURCE / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == function:
                yield f"{path.name}:{node.lineno}", node


def test_each_alert_has_its_entry():
    rules = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert [name for name in (*AlertKind, *rules) if f"`{name}`" not in RUNBOOK] == []


def test_the_runbooks_codes_are_those_that_the_node_gives():
    source = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    given = {ReasonCode[name] for name in re.findall(r"ReasonCode\.([A-Z_]+)", source)}
    assert {key for key in keys() if re.fullmatch(r"[a-z]+(-[a-z]+)+", key)} == given == set(ReasonCode)


def test_each_refusal_of_a_conversion_has_a_code():
    refusals = dict(calls("Refused", "conversion", "dicom", "imaging"))
    assert len(refusals) > 30
    assert [place for place, call in refusals.items() if len(call.args) + len(call.keywords) < 2] == []


def test_each_check_with_a_limit_has_its_entry():
    checks = {
        call.args[0].value for _, call in calls("at_most", "conversion") if isinstance(call.args[0], ast.Constant)
    }
    assert len(checks) > 5
    assert checks - keys() == set()
