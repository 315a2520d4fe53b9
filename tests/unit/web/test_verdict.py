"""What the queue's page says of waits for a person, of alerts and backups, and of the disk."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from clinic import scans
from sctnode.accounts import users
from sctnode.clock import utc_now
from sctnode.db.account_tables import Upload
from sctnode.db.operation_tables import Backup
from sctnode.doctor import Reminder, probes
from sctnode.operations.conditions import AlertKind, current_alerts
from sctnode.operations.disk_forecast import record_reading
from sctnode.store.disk import Disk


def alerts(bench):
    with bench.database.reading() as session:
        return {each.kind for each in current_alerts(session, bench.config, bench.now, bench.now)}


def test_a_cbct_that_waits_for_its_planning_ct_is_counted_and_first(bench, visit):
    bench.push(*scans.elekta_cbct(PatientID="WAITS"))
    bench.wait(5)
    bench.push(*scans.planning_ct(), *scans.varian_cbct())  # this one waits too, for the linac's REG
    bench.wait(5)
    client = visit("viewer")
    assert bench.states == ["waiting", "waiting"] and "1 job needs a person" in client.get("/").text
    assert [job["id"] for job in client.get("/api/jobs?order=urgent").json()] == [1, 2]
    assert AlertKind.NO_PLANNING_CT in alerts(bench)
    bench.push(*scans.planning_ct(PatientID="WAITS"))
    bench.wait(5)
    assert client.get("/api/status").json()["need_a_person"] == 0


def test_a_burst_is_converted_from_the_page_of_any_of_its_jobs(bench, visit):
    bench.configure(limits={"old_cbcts": 1})
    for name in "AB":
        bench.push_fraction(PatientID=name, SeriesDate="20200101", AcquisitionDate="20200101", ContentDate="20200101")
    client = visit("physicist")
    assert all(f"/jobs/2/{word}-burst" in client.get("/jobs/2").text for word in ("convert", "cancel"))
    client.press("/jobs/2/convert-burst")
    bench.wait(60 + (utc_now() - bench.now).total_seconds())
    assert bench.states == ["queued", "queued"]


def test_the_lack_of_alerts_and_backups_is_told_until_they_are_set_up_or_declined(bench, visit):
    client = visit("viewer")
    page, doctor = client.get("/").text, dict(probes(bench.config, []))
    for probe, lack in (("alerts", "Nobody is alerted"), ("backups", "No backup has been made")):
        assert lack in page
        with pytest.raises(Reminder, match=lack):
            doctor[probe]()
    for days, lack in ((5, "is 5 days old"), (-700, "in the future"), (1, "")):
        with bench.database.writing() as session:
            session.add(Backup(at=bench.now - timedelta(days=days)))
        reminders = client.get("/api/status").json()["reminders"]
        assert lack in reminders[-1] and (len(reminders) == 2) == bool(lack) == (AlertKind.NO_BACKUP in alerts(bench))
    with bench.database.writing() as session:
        session.add(Backup(at=bench.now - timedelta(days=9)))
    bench.configure(alerts={"declined": True}, backups={"declined": True})
    doctor = dict(probes(bench.config, []))
    assert "declined" in doctor["alerts"]() and "was made on" in doctor["backups"]()


def test_the_page_forecasts_when_the_disk_will_be_full(bench, visit, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=10**12, free=102 * 10**9))
    client = visit("viewer")
    assert "No forecast" in client.get("/").text
    with bench.database.writing() as session:
        for days_ago, free_gb in ((30, 900), (12, 20), (10, 122), (5, 112)):  # it was enlarged after the second
            record_reading(session, Disk(free_gb * 10**9, 10**12, 0, low=False), bench.now - timedelta(days=days_ago))
    assert "Full in about 50 days" in client.get("/").text


def test_an_account_that_is_made_again_gets_none_of_the_earlier_owners_uploads(bench, visit):
    client = visit("physicist", "anna")
    with bench.database.writing() as session:
        session.add(Upload(owner="anna", created_at=bench.now, lease_until=bench.now))
    assert len(client.get("/api/uploads").json()) == 1
    with bench.database.writing() as session:
        users.remove_account(session, "anna", bench.now, "admin")
    assert visit("physicist", "anna").get("/api/uploads").json() == []
