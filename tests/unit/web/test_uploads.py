"""What an upload refuses, and who sees it. The browser's test converts one."""

import zipfile
from datetime import timedelta

import pytest

from clinic.peers import wait_for
from sctnode.clock import utc_now
from sctnode.errors import Refused
from sctnode.web.uploads import Uploads
from sctnode.workers import upload_conversion
from sctnode.workers.upload_conversion import INPUTS, unpack_archives

BOTH = [("cbct", ("../../a.dcm", b"first")), ("cbct", ("a.dcm", b"second")), ("planning", ("b", b"third"))]


@pytest.fixture(autouse=True)
def stored(monkeypatch):
    """In place of the conversion, this notes the files that it would get."""
    files = {}

    def note(_, task):
        files.update({path.relative_to(task.folder).as_posix(): path.read_bytes() for path in task.folder.glob("*/*")})
        return "Not converted."

    monkeypatch.setattr(Uploads, "_run", note)
    monkeypatch.setattr(upload_conversion, "RESERVE_BYTES", 0)
    return files


def send(client, **body):
    return client.post("/api/uploads", headers={"X-CSRF-Token": client.csrf_token} | body.pop("headers", {}), **body)


def test_files_stay_in_their_folder_with_their_owner_and_go_after_a_day(bench, visit, stored):
    owner, other, folder = visit("physicist"), visit("admin"), bench.config.data_dir / "uploads"
    assert send(owner, files=BOTH).status_code == 202
    wait_for(lambda: owner.get("/api/uploads/1").json()["problem"] == "Not converted.", "the upload")
    assert stored == {"cbct/1-a.dcm": b"first", "cbct/2-a.dcm": b"second", "planning/3-b": b"third"}
    assert (list(folder.glob("1/*")), bench.jobs) == ([], [])
    assert "Not converted." in owner.get("/uploads/1").text
    assert [other.get(path).status_code for path in ("/uploads/1", "/api/uploads/1/download")] == [404, 404]
    assert other.press("/uploads/1/delete").status_code == 404
    for hours, left in ((23, 1), (25, 0)):
        owner.app.state.context.uploads.sweep(utc_now() + timedelta(hours=hours))
        assert len(owner.get("/api/uploads").json()) == len(list(folder.iterdir())) == left


def test_a_bad_upload_leaves_nothing(bench, visit, stored, monkeypatch):
    client = visit("physicist")
    whole = client.build_request("POST", "/", files=BOTH)
    cut_short = {"content": whole.read()[:-30], "headers": {"Content-Type": whole.headers["Content-Type"]}}
    for body in ({"files": BOTH[:2]}, {"files": [*BOTH, ("..", ("c", b""))]}, cut_short, cut_short | {"content": b"x"}):
        assert send(client, **body).status_code == 400
    assert send(client, json={}).status_code == 415
    monkeypatch.setattr(upload_conversion, "RESERVE_BYTES", 10**18)
    assert "no room" in send(client, files=BOTH).text
    assert (client.get("/api/uploads").json(), list(bench.config.data_dir.glob("uploads/*")), stored) == ([], [], {})


def test_only_a_few_are_taken_at_once(visit):
    client = visit("physicist")
    with client.app.state.context.uploads._turn:
        assert [send(client, files=BOTH).status_code for _ in range(4)] == [202, 202, 202, 409]
    wait_for(lambda: all(each["problem"] for each in client.get("/api/uploads").json()), "the uploads")


def test_a_zip_file_is_unpacked_inside_its_folder_and_within_the_limit(tmp_path):
    for name in INPUTS:
        (tmp_path / name).mkdir()
    with zipfile.ZipFile(tmp_path / "cbct/1-a.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../../x.dcm", bytes(5000))
        archive.writestr("__MACOSX/._x.dcm", b"")
    with pytest.raises(Refused, match="over 4,999 bytes"):
        unpack_archives(tmp_path, 4999)
    unpack_archives(tmp_path, 5000)
    assert sorted(path.name for path in (tmp_path / "cbct").rglob("*") if path.is_file()) == [".1-._x.dcm", "0-x.dcm"]
    (tmp_path / "planning/2-b.zip").write_bytes(b"not a ZIP file")
    with pytest.raises(Refused, match="damaged"):
        unpack_archives(tmp_path, 5000)
