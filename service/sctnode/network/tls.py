"""DICOM over TLS 1.2 or later, where both ends show a certificate.

The files are read for each connection, so a renewed certificate needs no restart.
"""

import ipaddress
import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from sctnode.config import Source, Tls
from sctnode.errors import SctnodeError
from sctnode.network.pynetdicom_patches import register_server, socket_of

log = logging.getLogger(__name__)

HANDSHAKE_S = 10  # as long as a connection may take to open
# What BCP 195 recommends for TLS 1.2. All of TLS 1.3's suites are sound.
# DHE serves only the calls that the node makes: its listener has no Diffie-Hellman parameters.
CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM:!aNULL:!aDSS"

Context = TypeVar("Context", bound=ssl.SSLContext)


class _ClientSocket(ssl.SSLSocket):
    """Records why a connection failed, which pynetdicom does not pass on."""

    def do_handshake(self, block: bool = False) -> None:
        with self._recording_failure():
            super().do_handshake(block)

    def recv_into(self, buffer: Any, nbytes: int | None = None, flags: int = 0) -> int:  # noqa: ANN401
        # In TLS 1.3, the peer's refusal of our certificate comes only after the handshake.
        with self._recording_failure():
            return super().recv_into(buffer, nbytes, flags)

    def shutdown(self, how: int) -> None:
        with suppress(OSError):  # else pynetdicom would not go on to close it
            super().shutdown(how)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLError as error:
            assert isinstance(self.context, ClientContext)
            self.context.failure = f" ({_cause(error)})"
            raise


class ClientContext(ssl.SSLContext):
    """The context of one connection, which keeps the reason if that fails."""

    sslsocket_class = _ClientSocket
    failure = ""


def client_context(tls: Tls) -> ClientContext:
    return _loaded(ClientContext(ssl.PROTOCOL_TLS_CLIENT), tls)


def server_context(tls: Tls) -> ssl.SSLContext:
    context = _loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), tls)
    context.num_tickets = 0  # no later connection has this context to resume with
    return context


def start_tls_server(entity: AE, address: tuple[str, int], tls: Tls, handlers: list) -> ThreadedAssociationServer:
    """Like `entity.start_server`, whose own TLS lets one silent client keep every other waiting."""

    class Server(ThreadedAssociationServer):
        daemon_threads = True

        def finish_request(self, request: Any, client_address: Any) -> None:  # noqa: ANN401
            if secured := _handshake(request, client_address[0], tls):
                super().finish_request(secured, client_address)

    server_context(tls)  # so that unusable files stop the start
    server = entity.make_server(address, evt_handlers=handlers, server_class=Server)
    assert isinstance(server, Server)
    register_server(entity, server)
    threading.Thread(target=server.serve_forever, name="DICOM over TLS", daemon=True).start()
    return server


def is_certified(association: Association, source: Source) -> bool:
    """Whether the caller has shown a certificate in the source's name. Wildcards do not count."""
    connection = socket_of(association).socket
    certificate: Any = connection.getpeercert() if isinstance(connection, ssl.SSLSocket) else None
    if not certificate:
        return False
    names = [name for kind, name in certificate.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    common_names = [name for part in certificate["subject"] for kind, name in part if kind == "commonName"]
    return _canonical(source.certificate_name or source.host or "") in map(_canonical, names or common_names)


def _canonical(name: str) -> str:
    try:
        return str(ipaddress.ip_address(name.strip()))
    except ValueError:
        return name.lower()


def _handshake(connection: socket.socket, address: str, tls: Tls) -> ssl.SSLSocket | None:
    with connection:  # wrapping takes its descriptor over
        connection.settimeout(HANDSHAKE_S)
        try:
            return server_context(tls).wrap_socket(connection, server_side=True)
        except (OSError, SctnodeError) as error:
            log.warning("No TLS connection with %s: %s", address, _cause(error))
            return None


def _loaded(context: Context, tls: Tls) -> Context:
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that `trust` may hold a peer's own certificate
    context.set_ciphers(CIPHERS)
    try:
        context.load_verify_locations(tls.trust)
    except OSError as error:
        raise SctnodeError(f"{tls.trust} must hold the trusted certificates as PEM ({_cause(error)}).") from None
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")  # with none, OpenSSL would prompt
    except OSError as error:
        raise SctnodeError(
            f"{tls.certificate} and {tls.key} must be a PEM certificate and its key, "
            f"without a passphrase ({_cause(error)})."
        ) from None
    return context


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is refused: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        return (error.reason or "not PEM").lower().replace("_", " ")
    return getattr(error, "strerror", None) or str(error)
