"""Postgres and Redis of the test's own, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from clinic.peers import LOOPBACK, free_port, wait_for


@contextmanager
def postgres_server():
    """Yields a function that makes an empty database and returns its URL."""
    programs, port = (
        max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name)),
        free_port(),
    )
    # Postgres will not run as root, and its own user cannot enter pytest's temporary folders.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "-D", "db", "-U", "test", "-A", "trust", "-E", "UTF8", "-N"], check=True, **quietly
        )
        command = [programs / "postgres", "-D", "db", "-h", LOOPBACK, "-p", str(port), "-k", folder]
        ready = [programs / "pg_isready", "-q", "-h", LOOPBACK, "-p", str(port), "-U", "test", "-d", "postgres"]

        def new_database():
            name = f"test_{uuid.uuid4().hex}"
            with psycopg.connect(host=LOOPBACK, port=port, user="test", dbname="postgres", autocommit=True) as admin:
                admin.execute(f"CREATE DATABASE {name}")
            return f"postgresql+psycopg://test@{LOOPBACK}:{port}/{name}"

        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **quietly) as server:
            try:
                wait_for(lambda: subprocess.run(ready, check=False).returncode == 0, "Postgres")
                yield new_database
            finally:
                server.send_signal(signal.SIGQUIT)


@contextmanager
def redis_server(folder, port):
    command = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", "", "--dir", str(folder)]
    url = f"redis://{LOOPBACK}:{port}/0"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: _answers(url), "Redis")
            yield url
        finally:
            server.kill()


def _answers(url):
    try:
        with redis.Redis.from_url(url) as client:
            return client.ping()
    except redis.ConnectionError:
        return False
