"""Alerts, from the state of the database to a real mail server and web hook."""

import ssl
from contextlib import contextmanager

import pytest
from aiosmtpd.smtp import AuthResult

from clinic.bench import config_for
from clinic.certificates import Authority
from clinic.listeners import mail_server, web_hook
from clinic.peers import LOOPBACK, free_port
from sctnode.clock import after
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.dose_tables import DailyDose
from sctnode.db.node_tables import Process
from sctnode.db.tables import Worker
from sctnode.doctor import probes
from sctnode.errors import SctnodeError
from sctnode.imaging.findings import LARGEST_PATH_CHANGE, Finding
from sctnode.jobs import actions
from sctnode.jobs.contacts import DESTINATION, record_contact
from sctnode.operations.alerting import RETRY_S, Alerting
from sctnode.operations.channels import channels
from sctnode.operations.conditions import Alert, AlertKind
from sctnode.operations.metrics import measure
from sctnode.roles import Role

NAME = "Vanishing"
TEST = [Alert(AlertKind.TEST, "1", "A test.")]


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", LOOPBACK)


class Watch:
    """Its workers report whenever it looks."""

    def __init__(self, bench, send=None, **alerts):
        self.bench, self.told, self.send = bench, [], send
        self.workers = dict.fromkeys(("convert-1@a", "convert-2@a", "send-3@a"), bench.now)
        bench.configure(alerts={"low_disk_gb": 0} | alerts)
        self.restart()

    def restart(self):
        bench, send = self.bench, self.send or self.told.extend
        self.alerting = Alerting(bench.database, bench.config, "channel", send, lambda: bench.now)

    def look(self, after_s=0):
        """The texts of what is newly told."""
        bench = self.bench
        bench.wait(after_s)
        self.told.clear()
        with bench.database.writing() as session:
            for name, started_at in self.workers.items():
                session.merge(Worker(name=name, queue=name.split("-")[0], started_at=started_at, seen_at=bench.now))
            session.merge(Process(key="a", host="a", roles=" ".join(Role), routing="", seen_at=bench.now))
        self.alerting.run()
        return [alert.text for alert in self.told]

    def metric(self, name, /, **labels):
        with self.bench.database.reading() as session:
            return measure(session, self.bench.config, [], self.bench.now).get_sample_value(f"sctnode_{name}", labels)


def test_held_failed_and_stuck_jobs_are_told_once_each_time_and_without_their_reasons(bench):
    watch = Watch(bench)
    bench.push_fraction(PatientID=NAME)
    assert watch.look(1799) == []
    assert watch.look(2) == ["Job 1 from LINAC1 has been queued for over 30 min."]
    bench.finish(bench.claim(), f"The file of {NAME} is damaged.")
    assert watch.look() == ["Job 1 from LINAC1 has failed."]
    watch.restart()
    assert watch.look(3600) == []
    bench.act(actions.retry)
    bench.finish(bench.claim(), "It is damaged still.")
    assert watch.look() == ["Job 1 from LINAC1 has failed."]
    bench.act(actions.retry)
    bench.convert(hold_reasons=(f"The structure {NAME} is cut.",))
    assert watch.look() == ["Job 1 from LINAC1 is held for review."]
    bench.act(actions.approve)
    bench.send()
    assert watch.look(3600) == []


def test_a_dead_worker_is_told_of_unless_another_takes_its_place(bench):
    watch = Watch(bench)
    watch.look()
    del watch.workers["convert-1@a"]
    watch.workers["convert-4@a"] = after(bench.now, 5)
    assert watch.look(60) + watch.look(600) == []
    del watch.workers["convert-2@a"], watch.workers["send-3@a"]
    assert watch.look(60) == []
    assert [text.split()[2] for text in watch.look(60)] == ["convert-2@a", "send-3@a"]
    assert watch.look(120) == ["No worker is running to send."]
    assert watch.look(600) == []
    counts = (
        watch.metric("dead_workers"),
        watch.metric("workers", queue="convert"),
        watch.metric("workers", queue="send"),
    )
    assert counts == (2, 1, 0)


def test_another_process_tells_of_a_missing_scheduler_and_leaves_the_alerts_to_one_that_runs(bench):
    def told(roles, after_s):
        bench.now = after(bench.now, after_s)
        with bench.database.writing() as session:
            session.merge(Process(key="a", host="a", roles=" ".join(roles), routing="", seen_at=bench.now))
        watch.alerting.stand_in()
        return [alert.text for alert in watch.told if alert.kind is AlertKind.NO_ROLE]

    watch, others = Watch(bench), set(Role) - {Role.SCHEDULER}
    assert told(Role, 0) + told(Role, 600) + watch.told == []
    assert told(others, 1) == []
    assert told(others, 180) == ["No scheduler is running, so jobs stand still."]


def test_a_low_disk_and_a_destination_that_stays_away_are_told(bench):
    watch = Watch(bench, low_disk_gb=1e9)
    with bench.database.writing() as session:
        record_contact(session, DESTINATION, "tps", "no DICOM service answers", bench.now)
    assert watch.look() == []
    assert [text[:23] for text in watch.look(60)] == ["The disk is nearly full"]
    assert watch.look(900) == ["The destination tps keeps failing."]
    assert (watch.look(900), watch.metric("disk_low"), watch.metric("destination_up", name="tps")) == ([], 1, 0)


def test_the_replanning_mark_and_the_dose_thresholds_are_told_once_and_name_no_structure(bench):
    watch = Watch(bench)
    for path_mm in (4, -8):
        bench.push_fraction(PatientID=f"P{path_mm}")
        bench.convert(checks=(Finding(f"PTV {NAME}: {LARGEST_PATH_CHANGE}", None, path_mm, None, "mm"),))
        bench.send()
    assert watch.look() == [
        "Job 2 is marked for replanning. The water-equivalent path length (WEPL) "
        "has changed by -8.0 mm since planning; the threshold is 5 mm."
    ]
    watch.look(3600)
    with bench.database.writing() as session:
        done = {"reason": "", "state_since": bench.now}
        session.add(DailyDose(job_id=1, state="failed", **done))
        session.add(DailyDose(job_id=2, state="done", alerts=(f"PTV {NAME}: D95 is down.",), **done))
    assert watch.look() == [
        "Job 2: the dose of the day is past 1 of the site's thresholds.",
        "Job 1: the dose of the day has failed.",
    ]
    assert watch.look(3600) + watch.look(3600) == []
    bench.act(actions.resend)
    bench.send()
    watch.restart()
    assert watch.look() == []


def test_an_alert_that_the_web_hook_does_not_take_outlives_a_restart(bench):
    with web_hook(500, 302) as (url, posts):
        settings = {"webhook_url": url, "webhook_token": "token", "page_url": "https://node.example/"}
        watch = Watch(bench, channels(config_for("unused", alerts=settings))["webhook"])
        bench.push_fraction()
        bench.finish(bench.claim(), "It broke.")
        for status in (500, 302):
            with pytest.raises(SctnodeError, match=f"status {status}"):
                watch.look(RETRY_S)
            watch.restart()
        assert watch.metric("unsent_alerts") == 1
        for _ in range(2):
            watch.look(RETRY_S)
    ((headers, body),) = posts
    assert (headers["Authorization"], watch.metric("unsent_alerts")) == ("Bearer token", 0)
    assert body["text"] == "failed: Job 1 from LINAC1 has failed. https://node.example/jobs/1"
    assert [(each["kind"], each["job_id"]) for each in body["alerts"]] == [("failed", 1)]


def test_jobs_go_on_and_a_second_scheduler_stays_silent_while_an_alert_is_being_sent(bench):
    other = Watch(bench)

    def slowly(alerts):
        assert other.look() == []
        bench.push_fraction(PatientID="NEXT")
        bench.deliver()

    bench.push_fraction()
    bench.finish(bench.claim(), "It broke.")
    Watch(bench, slowly).look()
    assert bench.states == ["failed", "delivered"]


def test_a_database_that_stays_away_is_told_of_once(bench, monkeypatch):
    def away(_):
        raise DatabaseUnavailable

    watch = Watch(bench)
    monkeypatch.setattr(Database, "reading", away)
    for seconds, told in ((0, []), (119, []), (1, [AlertKind.NO_DATABASE]), (3600, [AlertKind.NO_DATABASE])):
        bench.now = after(bench.now, seconds)
        watch.alerting.run()
        assert [alert.kind for alert in watch.told] == told


@contextmanager
def secured_mail_server(authority, security):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("mail", f"IP:{LOOPBACK}"))
    options = {"ssl_context": context, "auth_require_tls": False} if security == "tls" else {"tls_context": context}

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"hunter2", handled=False)

    with mail_server(authenticator=check, **options) as (keys, messages):
        yield keys | {"security": security, "user": "node", "password": "hunter2"}, messages


def mail(keys, alerts=TEST):
    channels(config_for("unused", alerts={"mail": keys}))["mail"](alerts)


@pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")
@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_mail_goes_only_to_a_trusted_server(tmp_path, monkeypatch, security):
    with secured_mail_server(authority := Authority(tmp_path), security) as (keys, messages):
        with pytest.raises(SctnodeError, match="certificate verify failed"):
            mail(keys)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
        with pytest.raises(SctnodeError, match="code 535"):
            mail(keys | {"password": "wrong"})
        mail(keys, [Alert(AlertKind.HELD, "1", "Job 1 is held. Look.", 1), *TEST])
    ((subject, to, body),) = [(each["Subject"], each["To"], each.get_content()) for each in messages]
    assert (subject, to) == ("[SCTNODE] Job 1 is held (and 1 more)", "physics@example.org")
    assert body.splitlines()[:2] == ["held: Job 1 is held. Look.", "test: A test."]


def test_doctor_sends_a_test_and_neither_drops_tls_nor_prints_the_hooks_address(tmp_path):
    def doctor(**alerts):
        return dict(probes(config_for(tmp_path, alerts=alerts), [], alert=True))["alerts"]()

    with mail_server() as (keys, messages), web_hook() as (url, posts):
        with pytest.raises(SctnodeError, match="STARTTLS"):
            doctor(mail=keys)
        assert doctor(mail=keys | {"security": "none"}, webhook_url=url) == "by mail and webhook; a test was sent"
    assert len(messages) == len(posts) == 1
    with pytest.raises(SctnodeError, match="Connection refused") as error:
        doctor(webhook_url=f"http://{LOOPBACK}:{free_port()}/hunter2")
    assert "hunter2" not in str(error.value)
