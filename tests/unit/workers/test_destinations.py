"""Which destination gets what, and what the node knows of its peers and workers."""

from dataclasses import replace

import pytest
from pydicom import dcmread, uid

from clinic import inline
from clinic.bench import TPS
from clinic.peers import broken_connections, destination, free_port, scripted_peer
from clinic.scans import SLICES, planning_ct
from sctnode.clock import after, utc_now
from sctnode.course.dose_deliveries import offer_rtdose
from sctnode.db.dose_tables import DoseDelivery, StoredRtdose
from sctnode.db.records import Companion, StoredOutput
from sctnode.db.tables import Job
from sctnode.demo.examples import save, structure_set
from sctnode.jobs import actions
from sctnode.jobs.contacts import contacts, probe_destination
from sctnode.workers.dose_sending import send_due_doses
from sctnode.workers.presence import Presence, live_workers
from sctnode.workers.sending import send_job

pytestmark = broken_connections

LINACS = [{"ae_title": "LINAC1"}, {"ae_title": "LINAC2"}]


def written(bench, to):
    slices = planning_ct()
    structures = structure_set(slices)
    *files, companion = (str(path) for path in save([*slices, structures], bench.config.data_dir / "results"))
    companions = (Companion("rtstruct", structures.SeriesInstanceUID, companion),)
    return StoredOutput(slices[0].SeriesInstanceUID, tuple(files), companions, to.form)


def test_a_cbct_goes_only_to_the_destinations_of_its_source_and_only_they_can_hold_it(bench):
    other = TPS | {"name": "other", "sources": ["LINAC2"], "accept_uncommissioned": False}
    bench.configure(sources=LINACS, destinations=[other, TPS | {"sources": ["LINAC1"]}])
    bench.push_fraction()
    bench.convert()
    assert (bench.states, [each.destination for each in bench.job.deliveries]) == (["sending"], ["tps"])


def test_a_cbct_that_no_destination_takes_is_held(bench):
    bench.configure(sources=LINACS, destinations=[TPS | {"sources": ["LINAC2"]}])
    bench.push_fraction()
    bench.convert()
    assert bench.states == ["held"]
    assert "nowhere to send" in bench.job.reason


@pytest.mark.parametrize("name", ["tps", "test"])
@pytest.mark.parametrize("converted", [True, False])
def test_a_job_that_a_node_with_other_destinations_takes_over_is_held(bench, name, converted):
    bench.push_fraction()
    with scripted_peer() as (test_system, received):
        copied = [TPS | {"name": name, "port": test_system.port}]
        bench.configure(destinations=[TPS] if converted else copied)
        bench.convert(outputs={name: written(bench, test_system)})
        bench.configure(destinations=copied)
        send_job(bench.database, bench.config, 1)
        assert (bench.states, received) == (["held"], [])
        assert "meant for tps (TPS at 127.0.0.1:11113)" in bench.job.reason
        bench.act(actions.approve)
        send_job(bench.database, bench.config, 1)
    assert (bench.states, len(received)) == (["delivered"], SLICES)


def test_neither_another_approval_nor_a_new_version_accepts_a_changed_destination(bench):
    bench.push_fraction()
    bench.convert(hold_reasons=("Look.",))
    bench.configure(destinations=[TPS | {"port": free_port()}])
    bench.act(actions.approve)
    send_job(bench.database, bench.config, 1)
    assert bench.job.reason.endswith("[destination-changed]")
    bench.act(actions.recompute)
    bench.convert()
    send_job(bench.database, bench.config, 2)
    assert bench.job.reason.endswith("[destination-changed]")


def test_a_dose_does_not_follow_its_series_to_another_address(bench):
    bench.push_fraction()
    bench.deliver()
    bench.configure(destinations=[TPS | {"port": free_port(), "companions": ["dose"]}])
    with bench.database.writing() as session:
        offer_rtdose(session, session.get_one(Job, 1), StoredRtdose("a.dcm", "", "1.2"), bench.config, bench.now)
    send_due_doses(bench.database, bench.config, lambda: bench.now)
    assert [(each.due_at, each.note[:22]) for each in inline.rows(bench, DoseDelivery)] == [
        (None, "it has another address")
    ]


def test_a_companion_that_is_refused_stops_all_until_it_is_taken_out(bench):
    with scripted_peer() as (tps, received):
        bench.configure(destinations=[wanting := tps.model_copy(update={"companions": ("rtstruct",)})])
        bench.push_fraction()
        bench.convert(outputs={"other": written(bench, tps), "tps": (ours := written(bench, wanting))})
        send_job(bench.database, bench.config, 1)
        assert (bench.states, received) == (["failed"], [])
        assert uid.RTStructureSetStorage.name in bench.job.reason
        bench.configure(destinations=[tps])
        bench.act(actions.retry)
        send_job(bench.database, bench.config, 1)
    assert (bench.states, len(received)) == (["delivered"], SLICES)
    assert all(ours.series_uid.encode() in sent for sent in received)


def test_a_destination_never_gets_a_series_that_was_written_for_other_settings(bench):
    with scripted_peer() as (tps, received):
        bench.configure(destinations=[tps])
        bench.push_fraction()
        bench.convert(outputs={"other": replace(written(bench, tps), form="another density curve")})
        send_job(bench.database, bench.config, 1)
    assert (bench.states, received) == (["failed"], [])


def test_every_destinations_series_is_known_when_it_comes_back_without_our_name(bench):
    bench.push_fraction()
    bench.convert(outputs={"tps": (output := written(bench, bench.config.destinations[0]))})
    assert bench.push(dcmread(output.slices[0])) == [False]


def test_a_destination_that_goes_down_keeps_the_time_it_was_last_reached(bench):
    with scripted_peer() as (tps, _):
        probe_destination(bench.database, bench.config, tps)
    probe_destination(bench.database, bench.config, destination(free_port()))
    with bench.database.reading() as session:
        contact = contacts(session)["tps"]
    assert "no DICOM service answers" in contact.problem
    assert contact.reached_at < contact.at


def test_a_worker_is_listed_until_it_ends_or_falls_silent(bench):
    def listed(after_s):
        with bench.database.reading() as session:
            return [(each.model_name, each.device) for each in live_workers(session, after(utc_now(), after_s))]

    presence = Presence(bench.database, "convert")
    presence.uses("starter", "0" * 64, "cpu")
    with presence.announced():
        assert (listed(0), listed(60)) == ([("starter", "cpu")], [])
    assert listed(0) == []
