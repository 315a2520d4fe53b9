import io
import sys

import pytest

from sctnode.cli import main


@pytest.fixture
def sctnode(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sctnode.logs.log_to_stderr", lambda: None)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["sctnode", *arguments])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    assert run("init")[0] == 0
    return run
