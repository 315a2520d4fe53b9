"""Serving the web application from a thread of the node's process."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from sctnode.errors import SctnodeError


@contextmanager
def serving(app: FastAPI, host: str, port: int) -> Iterator[None]:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SctnodeError(
            f"Cannot serve the status page on {host}:{port}: {error.strerror}. "
            "Stop what uses that port, or change [web] in the configuration."
        ) from None
    settings = uvicorn.Config(app, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=2)
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    with listener:
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
