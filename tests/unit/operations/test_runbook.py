"""The runbook has each alert and each reason that the code can give, and none that it cannot."""

import ast
import re
from pathlib import Path

import sctnode
from sctnode.operations.conditions import AlertKind

SOURCE = Path(sctnode.__file__).parent
ROOT = Path(__file__).parents[3]
RUNBOOK = ROOT / "docs/runbook.md"
# Each sentence in these modules can become a job's reason.
REASONING = ("jobs/pairing", "jobs/readiness", "jobs/scheduler", "workers/converting", "jobs/tombstones")
CONVERTING = ("conversion", "dicom", "imaging")
REFUSALS = ("Refused", "IncompleteSeries")


def texts(node):
    """The strings below a node, an f-string as one, but for docstrings, log messages and the names of things."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and re.match(r"""log\.|['"]""", ast.unparse(node))):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def first_arguments(folders, *functions):
    trees = (ast.parse(path.read_text()) for folder in folders for path in (SOURCE / folder).rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args)
    return {text for call in calls if getattr(call.func, "id", "") in functions for text in texts(call.args[0])}


def phrases():
    """What the first column of its tables quotes."""
    cells = re.findall(r"(?m)^\| ([^|]+) \|", RUNBOOK.read_text())
    return {phrase for cell in cells for phrase in re.findall(r'"([^"]+)"', cell)}


def test_each_alert_has_its_entry():
    rules = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert [name for name in (*AlertKind, *rules) if f"`{name}`" not in RUNBOOK.read_text()] == []


def test_each_reason_has_its_entry():
    reasons = {text for name in REASONING for text in texts(ast.parse((SOURCE / f"{name}.py").read_text()))}
    reasons = {text for text in reasons if re.match(r"[A-Z…].* .*\w{3}.*[.…]$", text)}
    reasons |= first_arguments(CONVERTING, *REFUSALS) | first_arguments(("workers", "store", "network"), "SendError")
    checks, quoted = first_arguments(["conversion"], "at_most"), phrases()
    assert len(reasons) > 50 and len(checks) > 5
    assert sorted(text for text in reasons if len(text) > 30 and not any(each in text for each in quoted)) == []
    assert sorted(check for check in checks if f"`{check}`" not in RUNBOOK.read_text()) == []


def test_it_quotes_nothing_that_the_code_does_not_say():
    nodes = (node for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    said = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    assert sorted(phrase for phrase in phrases() if phrase not in said) == []
