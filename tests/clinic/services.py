"""Postgres, PgBouncer and Redis of the test's own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import redis
from sqlalchemy import make_url

from clinic.peers import LOOPBACK, free_port, listens, wait_for


def children_of(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


class Postgres:
    """Calling it makes an empty database, and returns its URL."""

    def __init__(self, folder):
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
        self._folder, self._port, self._server = folder, free_port(), None
        # Postgres will not run as root, and its own user cannot enter pytest's temporary folders.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        self._quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = [self._programs / "initdb", "-D", "db", "-U", "test", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(initdb, check=True, **self._quietly)

    def __call__(self):
        name = f"test_{uuid.uuid4().hex}"
        with self._connect() as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://test@{LOOPBACK}:{self._port}/{name}"

    def client(self, program, url, *arguments):
        """Run `psql` or `pg_dump` on the database that has this URL."""
        subprocess.run([self._programs / program, "-d", url.replace("+psycopg", ""), *arguments], check=True)

    def start(self):
        wait_for(self._starts, "Postgres")

    def kill(self, how=signal.SIGKILL):
        if server := self._server:
            for pid in (server.pid, *children_of(server.pid)):
                with suppress(ProcessLookupError):
                    os.kill(pid, how)
            server.wait()
            self._server = None

    def _starts(self):
        if self._server is None or self._server.poll() is not None:  # it ends while a killed one's processes remain
            command = [self._programs / "postgres", "-D", "db", "-h", LOOPBACK, "-p", str(self._port)]
            self._server = subprocess.Popen([*command, "-k", self._folder], stderr=subprocess.DEVNULL, **self._quietly)
        with suppress(psycopg.OperationalError), self._connect():
            return True
        return False

    def _connect(self):
        return psycopg.connect(host=LOOPBACK, port=self._port, user="test", dbname="postgres", autocommit=True)


class Redis:
    """It keeps nothing on disk, so it starts empty each time."""

    def __init__(self, folder, port):
        self.url = f"redis://{LOOPBACK}:{port}/0"
        self._command = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", "", "--dir", str(folder)]

    def start(self):
        self._server = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_for(self._answers, "Redis")

    def kill(self):
        self._server.kill()
        self._server.wait()

    def empty(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _answers(self):
        with suppress(redis.ConnectionError), redis.Redis.from_url(self.url) as client:
            return client.ping()
        return False


@contextmanager
def postgres_server():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        try:
            server.start()
            yield server
        finally:
            server.kill(signal.SIGQUIT)


@contextmanager
def pgbouncer(url):
    """Yields the URL of the same database behind it. Transactions take turns on the server's sessions."""
    direct, port = make_url(url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={direct.host} port={direct.port} user={direct.username}\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        user = "postgres" if os.geteuid() == 0 else None  # it will not run as root either
        with subprocess.Popen(["/usr/sbin/pgbouncer", "--quiet", "pgbouncer.ini"], cwd=folder, user=user) as server:
            try:
                wait_for(lambda: server.poll() is not None or listens(port), "PgBouncer")
                yield str(direct.set(port=port))
            finally:
                server.kill()


@contextmanager
def redis_server(folder, port):
    """Yields its URL."""
    server = Redis(folder, port)
    try:
        server.start()
        yield server.url
    finally:
        server.kill()
