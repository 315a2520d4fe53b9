import errno
import os
from pathlib import Path

import pytest

from sctnode.dicom.folders import publish
from sctnode.errors import Refused, SctnodeError

CONTENTS = (("a", b"1"), ("b", b"2"))


def test_a_new_folder_appears_only_when_it_is_whole(tmp_path):
    out = tmp_path / "new" / "out"

    def contents():
        for content in CONTENTS:
            yield content
            assert not out.exists()

    assert [path.read_bytes() for path in publish(out, contents())] == [b"1", b"2"]
    assert list(out.parent.iterdir()) == [out]


def test_an_empty_folder_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    publish(Path(), CONTENTS)
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b"]


def test_every_file_and_every_changed_folder_is_synced(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    out = tmp_path / "new" / "out"
    files = publish(out, CONTENTS)
    assert synced == {path.stat().st_ino for path in (*files, out, out.parent, tmp_path)}


@pytest.mark.parametrize("target", [".", "a"])
def test_a_users_file_is_never_overwritten(target, tmp_path):
    (tmp_path / "a").write_bytes(b"mine")
    with pytest.raises(Refused, match="not empty"):
        publish(tmp_path / target, CONTENTS)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


@pytest.mark.parametrize("target", [".", "new"])
def test_a_full_disk_leaves_nothing(target, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SctnodeError, match="No space left"):
        publish(tmp_path / target, CONTENTS)
    assert not list(tmp_path.iterdir())
