from types import SimpleNamespace

from sctnode.course.anatomy_changes import AnatomyChanges
from sctnode.imaging.findings import LARGEST_PATH_CHANGE, Finding


def test_the_largest_change_counts_where_two_targets_have_one_name():
    checks = [Finding(f"PTV: {LARGEST_PATH_CHANGE}", value=mm) for mm in (-9.0, 1.0)]
    job = SimpleNamespace(result=SimpleNamespace(checks=checks, hold_reasons=()), counts=True, approved_by=None)
    changes = AnatomyChanges.of(job)
    assert (changes.path_to, changes.path_mm) == ("PTV", -9.0)
