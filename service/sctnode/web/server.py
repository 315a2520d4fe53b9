"""Serving the web application from a thread of the node's process."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI

from sctnode.config.web import Web
from sctnode.errors import SctnodeError

log = logging.getLogger(__name__)


@contextmanager
def serving(app: FastAPI, web: Web) -> Iterator[None]:
    server = uvicorn.Server(_settings(app, web))
    with _listener(web) as listener:
        if not (web.tls_certificate or ip_address(listener.getsockname()[0]).is_loopback):
            log.warning("The status page is not encrypted: set tls_certificate in [web], or put a TLS proxy before it")
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


def _settings(app: FastAPI, web: Web) -> uvicorn.Config:
    settings = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # a search for a patient is part of the address
        server_header=False,
        timeout_graceful_shutdown=2,
        forwarded_allow_ips=list(map(str, web.trusted_proxies)),
    )
    settings.load()
    if web.tls_certificate:
        settings.ssl = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            # With an empty password, or OpenSSL would stop and ask for one on the terminal.
            settings.ssl.load_cert_chain(web.tls_certificate, web.tls_key, password="")
        except OSError as error:
            raise SctnodeError(
                f"tls_certificate and tls_key in [web] cannot be used ({error.strerror}). "
                "They must be PEM files that belong together, and the key must have no passphrase."
            ) from None
    return settings


def _listener(web: Web) -> socket.socket:
    family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
    try:
        listener = socket.create_server((web.host, web.port), family=family)
    except OSError as error:
        raise SctnodeError(
            f"Cannot serve the status page on {web.host}:{web.port}: {error.strerror}. "
            "Stop what uses that port, or change [web] in the configuration."
        ) from None
    # Connections inherit it. Without it, a small answer waits 40 ms behind its own headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
