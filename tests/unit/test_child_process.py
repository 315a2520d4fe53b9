import os
import threading
import time

import pytest

from sctnode.child_process import ChildDied, call_in_child
from sctnode.dicom.identity import Identity, require_one_patient
from sctnode.errors import Refused, SctnodeError


def call(function, *arguments, limit_s=60):
    return call_in_child(function, *arguments, niceness=19, limit_s=limit_s, stopping=threading.Event())


def test_the_answer_comes_from_a_process_of_lower_priority():
    assert call(os.nice, 0) == 19


def test_a_refusal_keeps_its_code():
    with pytest.raises(Refused) as caught:
        call(require_one_patient, [Identity(name, "", "", "", "") for name in "AB"], "the scans")
    assert caught.value.reason.endswith("[patient-mismatch]")


def test_a_bug_is_an_internal_error_whose_traceback_is_logged_without_its_message(capfd):
    with pytest.raises(SctnodeError, match=r"Internal error \(ValueError\)") as caught:
        call(int, "Doe^Jane")
    logged = capfd.readouterr().err
    assert "Traceback" in logged
    assert "Doe" not in logged + str(caught.value)


def test_a_death_and_a_hang_are_told_apart():
    with pytest.raises(ChildDied, match="status 3"):
        call(os._exit, 3)
    with pytest.raises(TimeoutError):
        call(time.sleep, 60, limit_s=0)
