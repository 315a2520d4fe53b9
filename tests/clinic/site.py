"""The installed `sctnode` as processes, with DCMTK as the linac and the planning system."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pydicom

from clinic.peers import LOOPBACK, free_port, wait_for
from clinic.services import children_of

SCTNODE = str(Path(sys.executable).with_name("sctnode"))
TOKEN = "a token for tests"


def environment():
    ours = {name: value for name, value in os.environ.items() if not name.startswith("SCTNODE_")}
    return ours | {"SCTNODE_API_TOKEN": TOKEN, "TCP_NODELAY": "1"}


def dcmtk(program):
    """pynetdicom installs programs of the same names."""
    return shutil.which(program, path=os.defpath)


def workers_of(process):
    def is_worker(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            return b"run_worker" in Path(f"/proc/{pid}/cmdline").read_bytes()
        return False

    return list(filter(is_worker, children_of(process.pid)))


def megabytes(pid):
    """Resident, with its children."""
    with suppress(FileNotFoundError, ProcessLookupError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGESIZE") / 1e6 + sum(map(megabytes, children_of(pid)))
    return 0


def peak_megabytes(pid):
    """Zero once the process has ended."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 / 1e6 if peak else 0


class Site:
    def __init__(self, folder):
        self.folder, self.inbox, self.config = folder, folder / "inbox", folder / "node.toml"
        self.dicom_port, self.web_port, self.tps_port = free_port(), free_port(), free_port()
        self.url = f"http://{LOOPBACK}:{self.web_port}"
        self.processes = {}
        self.inbox.mkdir()
        self.configure()

    def configure(self, top="", source="", accept=True, limits="", dicom=""):
        self.config.write_text(f"""{top}
[dicom]
port = {self.dicom_port}
{dicom}
[web]
port = {self.web_port}
[[sources]]
ae_title = "LINAC1"
{source}
[[destinations]]
name = "tps"
ae_title = "TPS"
host = "{LOOPBACK}"
port = {self.tps_port}
accept_uncommissioned = {str(accept).lower()}
[limits]
{limits}
""")

    def run(self, *arguments, stdin=""):
        command = [SCTNODE, *arguments, "--config", self.config]
        return subprocess.run(command, env=environment(), input=stdin, capture_output=True, text=True, timeout=120)

    def launch(self, name, *command):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, env=environment(), stdout=log, stderr=log, start_new_session=True
            )

    def start(self, name, *arguments):
        """Run `sctnode ARGUMENTS` until it says that it is ready."""
        before = self.log(name).count("Ready")
        self.launch(name, SCTNODE, *arguments, "--config", self.config)
        wait_for(lambda: self.log(name).count("Ready") > before or self.processes[name].poll() is not None, name)
        assert self.processes[name].poll() is None, self.log(name)

    def start_tps(self, *options):
        self.launch(
            "tps", dcmtk("storescp"), "+xi", "+uf", *options, "-aet", "TPS", "-od", self.inbox, str(self.tps_port)
        )
        echo = [dcmtk("echoscu"), "-q", LOOPBACK, str(self.tps_port)]
        wait_for(lambda: subprocess.run(echo, check=False, capture_output=True).returncode == 0, "the planning system")

    def kill(self, name):
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def kill_all(self):
        for name in list(self.processes):
            self.kill(name)

    def close(self):
        self.kill_all()
        for log in self.folder.glob("*.log"):
            print(log.name, log.read_text(), sep="\n")  # pytest shows it if the test fails

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def push(self, *files, quiet=False):
        command = [dcmtk("storescu"), "-R", "-aet", "LINAC1", "-aec", "SCTNODE", LOOPBACK, str(self.dicom_port), *files]
        subprocess.run(command, env=environment(), check=True, timeout=900, capture_output=quiet)

    def get(self, path):
        return httpx2.get(self.url + path, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=30)

    def jobs(self):
        return self.get("/api/jobs").raise_for_status().json()

    def wait_until(self, *states):
        """Until the jobs, oldest first, are in these states. Return the newest."""
        wait_for(lambda: [job["state"] for job in self.jobs()][::-1] == list(states), states)
        return self.jobs()[0]

    def received(self):
        return sorted(self.inbox.glob("CT.*"))

    def assert_one_series(self, job, slices):
        by_uid = {}
        for image in map(pydicom.dcmread, self.received()):
            assert image.SeriesInstanceUID == job["series_uid"]
            assert by_uid.setdefault(image.SOPInstanceUID, image) == image
        assert len(by_uid) == slices
