"""The patches are right only for the code of pynetdicom that they were written against."""

import hashlib
import inspect
import pkgutil

import pytest

# Each function whose behaviour a patch relies on, with the start of its source's SHA-256 in pynetdicom 3.0.4.
RELIED_ON = {
    "ae:ApplicationEntity._create_socket": "f56bca8888e1",
    "ae:ApplicationEntity.make_server": "6569298ac5cf",
    "association:Association._run_reactor": "f28838c5559e",
    "association:Association._serve_request": "2f24c1759cdf",
    "association:Association.run_reactor": "ed8bbbe3b3d6",
    "association:Association.send_c_store": "fa5a8127f349",
    "dimse:DIMSEServiceProvider.get_msg": "890e3e04283f",
    "dimse:DIMSEServiceProvider.receive_primitive": "5f99c86b14a1",
    "dimse:DIMSEServiceProvider.send_msg": "a839cf2fb469",
    "dimse_messages:DIMSEMessage.decode_msg": "f51c777e841a",
    "dimse_messages:DIMSEMessage.message_to_primitive": "f8f43d34e434",
    "dul:DULServiceProvider._read_pdu_data": "19f2d4e38c13",
    "dul:DULServiceProvider.idle_timer_expired": "0150c19fda68",
    "dul:DULServiceProvider.receive_pdu": "fa67339834ca",
    "fsm:DT_2": "9ec543394e0b",
    "transport:AssociationServer.shutdown": "e8e2c3a41009",
    "transport:AssociationSocket._shutdown_socket": "e2b2628faa81",
    "transport:AssociationSocket.close": "c726c8db5381",
    "transport:AssociationSocket.recv": "6bc20a33b1b7",
    "transport:AssociationSocket.send": "1ea8158c0b51",
    "transport:RequestHandler.handle": "034823fb4df3",
}


@pytest.mark.parametrize("name", RELIED_ON)
def test_what_a_patch_relies_on_has_not_changed(name):
    source = inspect.getsource(pkgutil.resolve_name(f"pynetdicom.{name}"))
    assert hashlib.sha256(source.encode()).hexdigest()[:12] == RELIED_ON[name], (
        "Check pynetdicom_patches.py against the new source, and then put the new hash here."
    )
