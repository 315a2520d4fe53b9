from datetime import timedelta

import pytest
from fastapi.testclient import TestClient

from clinic.scans import elekta_cbct
from sctnode.errors import SctnodeError
from sctnode.jobs.clock import utc_now
from sctnode.web import accounts, pages
from sctnode.web.access import LOGIN_COOKIE
from sctnode.web.app import create_app

PASSWORD = "correct horse"
BEARER = {"Authorization": "Bearer the-token"}


@pytest.fixture
def not_ready():
    return []


@pytest.fixture
def client(bench, not_ready):
    bench.configure(api_token="the-token")
    with TestClient(create_app(bench.database, bench.config, lambda: not_ready)) as client:
        yield client


@pytest.fixture
def logged_in(bench, client):
    with bench.database.writing() as session:
        accounts.add_user(session, "maria", PASSWORD)
    assert client.post("/login", data={"name": "maria", "password": PASSWORD}).url.path == "/"
    return client


def test_health_waits_for_every_role(client, not_ready):
    not_ready.append("convert worker")
    assert (client.get("/healthz").status_code, client.get("/healthz").text) == (503, "not ready: convert worker\n")
    not_ready.clear()
    assert client.get("/healthz").status_code == 200


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer wrong", b"Basic the-token", "Bearer tökén".encode()])
def test_the_api_needs_the_token(client, header):
    assert client.get("/api/jobs", headers={"Authorization": header}).status_code == 401


@pytest.mark.parametrize("token", [None, ""])
def test_without_a_configured_token_an_empty_one_opens_nothing(bench, token):
    bench.configure(api_token=token)
    with TestClient(create_app(bench.database, bench.config, list)) as client:
        assert client.get("/api/jobs", headers={"Authorization": "Bearer "}).status_code == 401


def test_jobs_come_newest_first_in_pages(bench, client):
    bench.push_fraction()
    bench.deliver()
    bench.push(*elekta_cbct(), *elekta_cbct())

    def ids(query):
        return [job["id"] for job in client.get(f"/api/jobs?{query}", headers=BEARER).json()]

    assert (ids(""), ids("limit=1&offset=1"), ids("state=delivered")) == ([3, 2, 1], [2], [1])
    delivered = client.get("/api/jobs", headers=BEARER).json()[-1]
    assert (delivered["state"], delivered["reason"], delivered["conversion_s"]) == ("delivered", "", 1.5)
    assert client.get("/api/jobs?limit=0", headers=BEARER).status_code == 422


def test_what_needs_no_login_shows_no_patient(bench, client):
    bench.push_fraction()
    bench.deliver()
    assert 'sctnode_jobs{state="delivered"} 1.0' in client.get("/metrics").text
    for path in ("/", "/healthz", "/metrics", "/api/jobs"):
        assert "phantom" not in client.get(path).text.lower()


def test_a_node_without_accounts_shows_how_to_make_one(client):
    assert "sctnode user add" in client.get("/").text


@pytest.mark.parametrize(("name", "password"), [("maria", "wrong"), ("nobody", PASSWORD), ("", ""), ("a\0b", "c")])
def test_a_wrong_login_opens_nothing(logged_in, name, password):
    logged_in.cookies.clear()
    assert logged_in.post("/login", data={"name": name, "password": password}).status_code == 401
    assert logged_in.get("/").url.path == "/login"


def test_a_login_opens_the_api_and_its_cookie_is_dead_after_logging_out(logged_in):
    assert logged_in.get("/api/jobs").status_code == 200
    cookie = logged_in.cookies[LOGIN_COOKIE]
    logged_in.post("/logout")
    assert logged_in.get("/api/jobs", headers={"Cookie": f"{LOGIN_COOKIE}={cookie}"}).status_code == 401


@pytest.mark.parametrize(
    "change", [accounts.remove_user, lambda session, name: accounts.set_password(session, name, "another password")]
)
def test_changing_or_removing_an_account_ends_its_logins(bench, logged_in, change):
    with bench.database.writing() as session:
        change(session, "maria")
    assert logged_in.get("/api/jobs").status_code == 401


def test_a_login_expires(bench, logged_in):
    with bench.database.reading() as session:
        assert not accounts.logged_in_user(session, logged_in.cookies[LOGIN_COOKIE], utc_now() + timedelta(hours=13))


@pytest.mark.parametrize(("name", "password"), [("maria", PASSWORD), ("bob", "short"), ("two words", PASSWORD)])
def test_a_bad_account_is_not_made(bench, logged_in, name, password):
    with pytest.raises(SctnodeError), bench.database.writing() as session:
        accounts.add_user(session, name, password)


def test_markup_in_a_header_stays_text(bench, logged_in):
    bench.push_fraction(PatientName="<b>Bold^Ann", PatientID="<i>7")
    page = logged_in.get("/").text
    assert "&lt;b&gt;Bold, Ann" in page
    assert "<i>" not in page


def test_the_page_leads_to_older_jobs(bench, logged_in, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 1)
    bench.push(*elekta_cbct(PatientID="FIRST"), *elekta_cbct(PatientID="SECOND"))
    newest, older = logged_in.get("/").text, logged_in.get("/?page=2").text
    assert ("FIRST" in newest, "Older" in newest, "FIRST" in older, "Older" in older) == (False, True, True, False)


def test_the_page_shows_what_was_taken_for_a_planning_ct_even_without_a_job(bench, logged_in):
    bench.push(*elekta_cbct(Manufacturer="Acme", ManufacturerModelName="Imager 2"))
    assert bench.jobs == []
    assert "Imager 2" in logged_in.get("/").text
