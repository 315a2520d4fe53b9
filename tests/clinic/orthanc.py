"""Debian's Orthanc, on loopback, as a clinic's archive."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2

from clinic.peers import LOOPBACK, free_port, wait_for
from sctnode.dicom.slices import encode


@dataclass(frozen=True)
class Orthanc:
    http: httpx2.Client
    port: int
    pid: int

    def as_archive(self, **keys):
        return {"name": "archive", "ae_title": "ORTHANC", "host": LOOPBACK, "port": self.port} | keys

    def know(self, node):
        self.http.put("/modalities/node", json=[node.ae_title, node.host, node.port]).raise_for_status()

    def hold(self, *datasets):
        return [self.http.post("/instances", content=encode(each)).raise_for_status().json()["ID"] for each in datasets]

    def empty(self):
        for patient in self.http.get("/patients").json():
            self.http.delete(f"/patients/{patient}")


@contextmanager
def orthanc_server(folder, durable=False):
    dicom_port, http_port = free_port(), free_port()
    settings = {"DicomPort": dicom_port, "HttpPort": http_port, "StorageDirectory": str(folder / "storage")}
    settings |= {"DicomAet": "ORTHANC", "RemoteAccessAllowed": False, "SyncStorageArea": durable}
    (folder / "orthanc.json").write_text(json.dumps(settings))
    command = ["/usr/sbin/Orthanc", f"--logfile={folder / 'orthanc.log'}", str(folder / "orthanc.json")]
    client = httpx2.Client(base_url=f"http://{LOOPBACK}:{http_port}", trust_env=False, timeout=60)
    with client, subprocess.Popen(command, env={"TCP_NODELAY": "1"}) as server:
        try:
            wait_for(lambda: server.poll() is not None or _answers(client), "Orthanc")
            assert server.poll() is None, (folder / "orthanc.log").read_text()
            yield Orthanc(client, dicom_port, server.pid)
        finally:
            server.kill()


def _answers(client):
    try:
        return client.get("/system").is_success
    except httpx2.TransportError:
        return False
