"""DICOM over TLS in both directions, with DCMTK at the other end where it has a tool for that."""

import socket
import ssl
import subprocess
from contextlib import contextmanager, nullcontext
from queue import Queue

import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import (
    StorageCommitmentPushModel,
    StorageCommitmentPushModelInstance,
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelMove,
    Verification,
)

from clinic.bench import TPS, config_for
from clinic.certificates import Authority
from clinic.inline import listener
from clinic.peers import LOOPBACK, broken_connections, destination, free_port, listens, wait_for
from clinic.scans import SLICES, varian_cbct
from clinic.site import dcmtk, environment
from sctnode.config import Tls
from sctnode.demo.examples import save
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import celery_app, check_broker
from sctnode.network import tls
from sctnode.network.archive import querying
from sctnode.network.association import PeerError
from sctnode.network.sender import echo, send_files

pytestmark = [broken_connections, pytest.mark.filterwarnings("ignore:unclosed <ssl.SSLSocket:ResourceWarning")]

DHE = "DHE-RSA-AES256-GCM-SHA384"
needs_dhe = pytest.mark.skipif(
    subprocess.run(["openssl", "ciphers", DHE], capture_output=True).returncode != 0, reason="this OpenSSL has no DHE"
)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    authority, stranger = Authority(tmp_path_factory.mktemp("clinic")), Authority(tmp_path_factory.mktemp("stranger"))
    return {
        "node": authority.table("node", f"IP:{LOOPBACK}"),
        "linac": authority.table("linac1.test"),
        "tps": authority.table("tps", "DNS:tps.test", f"IP:{LOOPBACK}"),
        "stranger": stranger.table("linac1.test", f"IP:{LOOPBACK}") | {"trust": authority.certificate},
    }


@pytest.fixture(scope="module")
def rsa_clinic(tmp_path_factory):
    """DHE needs an RSA key."""
    return {"node": Authority(tmp_path_factory.mktemp("rsa"), ["rsa:2048"]).table("node", f"IP:{LOOPBACK}")}


@pytest.fixture
def files(tmp_path):
    return save(varian_cbct(), tmp_path / "linac")


def as_party(table):
    return ["+tls", table["key"], table["certificate"], "+cf", table["trust"]]


@contextmanager
def node(bench, clinic, **source):
    linac = {"ae_title": "LINAC1", "tls": True, "certificate_name": "LINAC1.test"} | source
    with listener(bench, {"tls": clinic["node"], "tls_port": free_port()}, sources=[linac, {"ae_title": "OLD"}]):
        yield bench.config.dicom


def storescu(port, files, *options, ae_title="LINAC1"):
    command = [dcmtk("storescu"), "-R", *options, "-aet", ae_title, "-aec", "SCTNODE", LOOPBACK, str(port), *files]
    subprocess.run(command, env=environment(), capture_output=True, timeout=120, check=False)


def stored(bench):
    return len(list(bench.config.data_dir.rglob("*.dcm")))


def storescp(folder, table):
    port = free_port()
    return serving([dcmtk("storescp"), *as_party(table), "--require-peer-cert", str(port)], port, folder)


@contextmanager
def serving(command, port, folder):
    with subprocess.Popen(command, env=environment(), cwd=folder) as server:
        try:
            wait_for(lambda: listens(port), command[0])
            yield port
        finally:
            server.kill()


def serving_as(table):
    return tls.server_context(Tls(**table))


@contextmanager
def provider(context, sop_classes, handler, **roles):
    entity = AE("PEER")
    for sop_class in sop_classes:
        entity.add_supported_context(sop_class, **roles)
    try:
        yield entity.start_server((LOOPBACK, 0), False, context, [handler]).server_address[1]
    finally:
        entity.shutdown()


def test_only_the_holder_of_the_sources_certificate_stores(bench, clinic, files, caplog):
    with node(bench, clinic) as dicom:
        storescu(dicom.port, files)
        storescu(dicom.tls_port, files)
        storescu(dicom.tls_port, files, "--anonymous-tls", "+cf", clinic["node"]["trust"])
        storescu(dicom.tls_port, files, *as_party(clinic["stranger"]))
        storescu(dicom.tls_port, files, *as_party(clinic["tps"]))
        assert stored(bench) == 0
        wait_for(lambda: caplog.text.count("No TLS connection with 127.0.0.1") == 3, "the log")
        assert caplog.text.count("it must use TLS, with a certificate in its name") == 2
        storescu(dicom.port, files[:1], ae_title="OLD")
        assert stored(bench) == 1
        storescu(dicom.tls_port, files, *as_party(clinic["linac"]))
        assert stored(bench) == SLICES


@pytest.mark.parametrize(
    ("suite", "accepted"),
    [
        ("ECDHE-RSA-AES256-GCM-SHA384", True),
        ("ECDHE-RSA-CHACHA20-POLY1305", True),
        pytest.param(DHE, False, marks=needs_dhe),
        ("AES256-GCM-SHA384", False),
    ],
)
def test_the_listener_takes_the_suites_that_the_conformance_statement_names(bench, rsa_clinic, suite, accepted):
    context = tls.client_context(Tls(**rsa_clinic["node"]))
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(suite)
    with (
        node(bench, rsa_clinic) as dicom,
        socket.create_connection((LOOPBACK, dicom.tls_port)) as connection,
        nullcontext() if accepted else pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"),
        context.wrap_socket(connection, server_hostname=LOOPBACK) as secured,
    ):
        assert secured.cipher()[0] == suite


@needs_dhe
def test_the_node_calls_a_peer_that_has_only_dhe(rsa_clinic, tmp_path):
    group = ["-genparam", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048", "-out", tmp_path / "group.pem"]
    subprocess.run(["openssl", "genpkey", *group], check=True)
    context = serving_as(rsa_clinic["node"])
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(DHE)
    context.load_dh_params(tmp_path / "group.pem")
    suites = []
    note = evt.EVT_C_ECHO, lambda event: suites.append(event.assoc.dul.socket.socket.cipher()[0]) or 0
    with provider(context, [Verification], note) as port:
        echo(destination(port, tls=rsa_clinic["node"]), "SCTNODE", 60)
    assert suites == [DHE]


def test_a_client_that_never_shakes_hands_keeps_nobody_waiting(bench, clinic, monkeypatch):
    monkeypatch.setattr(tls, "HANDSHAKE_S", 3600)
    with node(bench, clinic) as dicom, socket.create_connection((LOOPBACK, dicom.tls_port)):
        echo(destination(dicom.tls_port, ae_title="SCTNODE", tls=clinic["linac"]), "LINAC1", 60)


def test_a_series_goes_only_to_the_holder_of_the_destinations_certificate(clinic, files, tmp_path):
    def send(port, ours="node", **keys):
        config = config_for(tmp_path, dicom={"tls": clinic[ours]}, destinations=[TPS | {"port": port} | keys])
        send_files(files, config.destinations[0], "SCTNODE", 60)

    with storescp(tmp_path, clinic["stranger"]) as port, pytest.raises(PeerError, match="its certificate is refused"):
        send(port, tls=True)
    with storescp(tmp_path, clinic["tps"]) as port:
        with pytest.raises(PeerError, match="Hostname mismatch") as refusal:
            send(port, tls=True, certificate_name="other.test")
        with pytest.raises(PeerError, match="over TLS"):
            send(port, "stranger", tls=True)
        assert refusal.value.retry and not list(tmp_path.glob("CT.*"))
        send(port, tls=True, certificate_name="tps.test")
    assert len(list(tmp_path.glob("CT.*"))) == SLICES


def test_an_archive_is_asked_over_tls_and_must_store_over_it(clinic, tmp_path):
    asked = []
    find = evt.EVT_C_FIND, lambda event: asked.append(event.identifier.PatientID) or ()
    sop_classes = StudyRootQueryRetrieveInformationModelFind, StudyRootQueryRetrieveInformationModelMove
    with provider(serving_as(clinic["tps"]), sop_classes, find) as port:
        archive = {"name": "pacs", "ae_title": "PEER", "host": LOOPBACK, "port": port, "tls": True}
        config = config_for(tmp_path, dicom={"tls": clinic["node"]}, archives=[archive])
        with querying(config.archives[0], config) as queries:
            assert queries.series_of("P1") == []
    assert asked == ["P1"] and config.source("PEER").tls


def test_a_commitment_report_is_brought_over_tls(bench, clinic):
    reports, request, linac = Queue(), Dataset(), AE("LINAC1")
    request.TransactionUID, request.ReferencedSOPSequence = uid.generate_uid(), [Dataset()]
    linac.add_requested_context(StorageCommitmentPushModel)
    report = evt.EVT_N_EVENT_REPORT, lambda event: reports.put(event.event_information.TransactionUID) or (0, None)
    both_roles = {"scu_role": True, "scp_role": True}
    with (
        provider(serving_as(clinic["linac"]), [StorageCommitmentPushModel], report, **both_roles) as port,
        node(bench, clinic, commitment_port=port) as dicom,
    ):
        secured = tls.client_context(Tls(**clinic["linac"])), LOOPBACK
        association = linac.associate(LOOPBACK, dicom.tls_port, ae_title="SCTNODE", tls_args=secured)
        association.send_n_action(request, 1, StorageCommitmentPushModel, StorageCommitmentPushModelInstance)
        association.release()
        assert reports.get(timeout=60) == request.TransactionUID


def test_a_broker_over_tls_must_have_a_trusted_certificate(clinic, tmp_path, monkeypatch):
    port, files = free_port(), clinic["node"]
    secured = "--tls-cert-file", files["certificate"], "--tls-key-file", files["key"], "--tls-auth-clients", "no"
    command = ["redis-server", "--bind", LOOPBACK, "--port", "0", "--tls-port", str(port), *secured, "--save", ""]
    config = config_for(tmp_path, broker_url=f"rediss://{LOOPBACK}:{port}/0")
    with serving(command, port, tmp_path):
        with pytest.raises(SctnodeError, match="certificate verify failed"):
            check_broker(celery_app(config))
        monkeypatch.setenv("SSL_CERT_FILE", str(files["trust"]))
        check_broker(celery_app(config))


@pytest.mark.parametrize(("wrong", "message"), [("key", "key values mismatch"), ("trust", "trusted certificates")])
def test_unusable_files_stop_the_listener_with_their_names(bench, clinic, wrong, message):
    broken = clinic | {"node": clinic["node"] | {wrong: clinic["tps"]["key"]}}
    with pytest.raises(SctnodeError, match=rf"tps\.key.*{message}"), node(bench, broken):
        pass


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"destinations": [TPS | {"tls": True}]}, r"needs a \[dicom.tls\]"),
        ({"sources": [{"ae_title": "A", "tls": True, "host": "a"}]}, r"needs a \[dicom.tls\]"),
        ({"sources": [{"ae_title": "A", "tls": True}]}, "give certificate_name or host"),
        ({"destinations": [TPS | {"certificate_name": "tps.test"}]}, "needs tls = true"),
    ],
)
def test_half_a_setting_is_an_error_and_never_plain_text(tmp_path, keys, message):
    with pytest.raises(ValueError, match=message):
        config_for(tmp_path, **keys)
