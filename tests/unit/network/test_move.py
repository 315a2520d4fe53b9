"""A C-MOVE from an archive that says little: it sends no pending response, or only a status of failure."""

from contextlib import contextmanager
from queue import Queue

from pynetdicom import AE, evt
from pynetdicom.dimse_primitives import C_MOVE

from clinic.inline import listener, rows
from clinic.linac import store
from clinic.peers import LOOPBACK, broken_connections
from clinic.scans import varian_cbct
from sctnode.clock import utc_now
from sctnode.config import Archive
from sctnode.db.tables import Contact, Instance
from sctnode.network.archive import FIND, MOVE, ArchiveClient
from sctnode.store.retrieval import poll

pytestmark = broken_connections


@contextmanager
def terse_archive(images, statuses):
    """It answers a C-MOVE only with the next status that is put into the queue."""

    def find(event):
        for image in images if event.identifier.QueryRetrieveLevel == "IMAGE" else images[:1]:
            yield 0xFF00, image

    def accept(event):
        association, serve = event.assoc, event.assoc._serve_request

        def serve_tersely(request, context_id):
            if not isinstance(request, C_MOVE):
                return serve(request, context_id)
            response = C_MOVE()
            response.MessageIDBeingRespondedTo, response.Status = request.MessageID, statuses.get(timeout=60)
            response.ErrorComment = "No route for Doe^Jane"
            return association.is_established and association.dimse.send_msg(response, context_id)

        association._serve_request = serve_tersely

    entity = AE("LINAC1")
    for sop_class in (FIND, MOVE):
        entity.add_supported_context(sop_class)
    handlers = [(evt.EVT_C_FIND, find), (evt.EVT_ACCEPTED, accept)]
    try:
        port = entity.start_server((LOOPBACK, 0), False, evt_handlers=handlers).server_address[1]
        yield Archive(name="archive", ae_title="LINAC1", host=LOOPBACK, port=port)
    finally:
        entity.shutdown()


def polled(bench, monkeypatch, slices, status):
    """Poll for four slices, of which so many come, one in each timeout. Then the archive gives that status, or none.

    Returns how many the node has, and the archive's problem.
    """
    images, statuses, move = varian_cbct(4, SeriesDate=f"{utc_now():%Y%m%d}"), Queue(), ArchiveClient.move
    to_come = [[], *([image] for image in images[:slices])]  # the node counts once before it asks

    def move_in_step(client, series, arrived, *uids):
        def count():
            if to_come and (batch := to_come.pop(0)):
                store(node, batch)
            if not to_come and status is not None:
                client.association.dimse_timeout = 60
                statuses.put(status)
            return arrived()

        client.association.dimse_timeout = 0.01
        return move(client, series, count, *uids)

    monkeypatch.setattr(ArchiveClient, "move", move_in_step)
    sources = [{"ae_title": "LINAC1", "quiet_s": 0}]
    with listener(bench, sources=sources) as node, terse_archive(images, statuses) as archive:
        poll(bench.database, bench.config, archive)
        statuses.put(0)
    return len(rows(bench, Instance)), rows(bench, Contact)[0].problem


def test_a_move_is_waited_for_while_its_slices_arrive(bench, monkeypatch):
    assert polled(bench, monkeypatch, slices=4, status=0) == (4, None)


def test_a_move_ends_when_nothing_more_arrives(bench, monkeypatch):
    assert polled(bench, monkeypatch, slices=2, status=None) == (2, "it broke off or stopped answering a C-MOVE")


def test_the_status_of_a_failure_is_passed_on_without_its_comment(bench, monkeypatch):
    came, problem = polled(bench, monkeypatch, slices=0, status=0xA702)
    assert (came, "Doe" in problem) == (0, False)
    assert "4 of the 4 CT objects, and ended the C-MOVE with status 0xA702 (refused: out of resources" in problem
