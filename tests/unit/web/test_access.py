"""Logins, roles, tokens, and what guards every request."""

import re
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx2
import pytest

from clinic.peers import LOOPBACK, free_port
from sctnode.accounts import logins, users
from sctnode.accounts.audit import AuditFilter, read_trail
from sctnode.clock import utc_now
from sctnode.config.web import Web
from sctnode.db.account_tables import Account
from sctnode.errors import SctnodeError
from sctnode.web.api import administration, images, jobs, uploads
from sctnode.web.app import create_app
from sctnode.web.pages import administration as administration_pages
from sctnode.web.pages import queue
from sctnode.web.pages import uploads as upload_pages
from sctnode.web.server import serving

PASSWORD = "correct horse"
MARIA = {"name": "maria", "password": PASSWORD}
BEARER = {"Authorization": "Bearer the-token"}


def requests_to(prefix, *modules):
    words = {"action": "cancel", "kind": "jobs", "plane": "axial", "name": "other"}
    for route in (route for module in modules for route in module.routes.routes):
        yield min(route.methods), prefix + re.sub(r"{(\w+)}", lambda name: words.get(name[1], "1"), route.path)


READING_AND_ACTING = [*requests_to("/api", jobs, images), *requests_to("", queue)]
UPLOADING = [*requests_to("/api", uploads), *requests_to("", upload_pages)]
ADMINISTERING = [*requests_to("/api", administration), *requests_to("", administration_pages)]


def test_health_waits_for_every_role(client, not_ready):
    not_ready.append("convert worker")
    assert (client.get("/healthz").status_code, client.get("/healthz").text) == (503, "not ready: convert worker\n")
    not_ready.clear()
    assert client.get("/healthz").status_code == 200


def test_what_needs_no_login_shows_no_patient(bench, client):
    bench.push_fraction()
    bench.deliver()
    assert 'sctnode_jobs{state="delivered"} 1.0' in client.get("/metrics").text
    for path in ("/", "/healthz", "/metrics", "/api/jobs"):
        assert "phantom" not in client.get(path).text.lower()


def test_every_route_needs_a_login(bench, client):
    bench.push_fraction()
    for method, path in [*READING_AND_ACTING, *UPLOADING, *ADMINISTERING, ("GET", "/api/openapi.json")]:
        answer = client.request(method, path, follow_redirects=False)
        expected = (401, "") if path.startswith("/api") else (303, "/login")
        assert (answer.status_code, answer.headers.get("Location", "")[:6]) == expected, path


def test_each_role_is_kept_to_its_own_routes(bench, visit):
    bench.push_fraction()
    acting = [(method, path) for method, path in READING_AND_ACTING if method != "GET"]
    for role, forbidden in (("viewer", acting + UPLOADING + ADMINISTERING), ("physicist", ADMINISTERING)):
        client = visit(role)
        for method, path in forbidden:
            answer = client.request(method, path, headers={"X-CSRF-Token": client.csrf_token})
            assert (answer.status_code, "needs the role" in answer.text) == (403, True), path
    assert bench.states == ["queued"]


def test_the_api_takes_only_the_right_token(client):
    for header in (b"", b"Bearer", b"Bearer wrong", b"Basic the-token", "Bearer tökén".encode()):
        assert client.get("/api/jobs", headers={"Authorization": header}).status_code == 401
    assert client.get("/api/jobs", headers=BEARER).status_code == 200


@pytest.mark.parametrize("token", [None, ""])
def test_without_a_configured_token_an_empty_one_opens_nothing(bench, browser, token):
    bench.configure(api_token=token)
    assert browser().get("/api/jobs", headers={"Authorization": "Bearer "}).status_code == 401


def test_the_shared_token_only_reads_and_a_personal_one_acts_as_its_owner(bench, client, account):
    bench.push_fraction()
    bench.convert(hold_reasons=("Look.",))
    assert client.post("/api/jobs/1/approve", headers=BEARER).status_code == 403
    account("maria")
    with bench.database.writing() as session:
        token = logins.issue_api_token(session, "maria", timedelta(days=1), utc_now(), "setup")
    assert client.post("/api/jobs/1/approve", headers={"Authorization": f"Bearer {token}"}).json()["state"] == "sending"
    assert bench.job.approved_by == "maria"


def test_a_node_without_accounts_shows_how_to_make_one(client):
    assert "sctnode user add" in client.get("/").text


def test_a_wrong_login_opens_nothing_and_what_was_typed_is_not_kept(bench, client, account):
    account("maria")
    for name, password in [("maria", "wrong"), (PASSWORD, PASSWORD), ("", ""), ("a\0b", "c")]:
        assert client.post("/login", data={"name": name, "password": password}).status_code == 401
    assert client.get("/").url.path == "/login"
    with bench.database.reading() as session:
        failures = [each.actor for each in read_trail(session, AuditFilter(), 9) if each.action == "failed to log in"]
        assert session.get_one(Account, 1).password_hash.startswith("$argon2id$")
    assert failures == ["an unknown name"] * 3 + ["maria"]


def test_a_login_leads_back_to_its_page_and_its_cookie_is_dead_after_logging_out(client, account):
    account("maria")
    page = client.post(client.get("/password").url, data=MARIA)
    assert page.url.path == "/password"
    cookie = client.cookies["sctnode_login"]
    client.post("/logout", data={"csrf_token": re.search(r'csrf_token" value="(\w+)', page.text)[1]})
    assert client.get("/api/jobs", headers={"Cookie": f"sctnode_login={cookie}"}).status_code == 401
    assert client.post("/login?next=//other.invalid", data=MARIA, follow_redirects=False).headers["Location"] == "/"


def test_guesses_are_limited_even_when_made_at_once(bench, browser, account):
    account("maria")
    client = browser()
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda guess: client.post("/login", data=MARIA | {"password": guess}), "abcdefgh")
        assert sorted(answer.status_code for answer in answers) == [401] * 5 + [429] * 3
    assert client.post("/login", data=MARIA).status_code == 429
    assert browser(client=("192.0.2.7", 1)).post("/login", data=MARIA).url.path == "/"
    assert logins.log_in(bench.database, "maria", PASSWORD, "testclient", utc_now() + timedelta(minutes=16))


@pytest.mark.parametrize(("name", "address", "allowed"), [("maria", "host{}", 25), ("user{}", "host", 50)])
def test_guesses_are_limited_across_addresses_and_across_names(bench, monkeypatch, name, address, allowed):
    monkeypatch.setattr(logins, "_matches", lambda *_: False)
    for number in range(allowed + 1):
        with pytest.raises(logins.WrongPassword if number < allowed else logins.TooManyAttempts):
            logins.log_in(bench.database, name.format(number), "guess", address.format(number), utc_now())


def test_a_login_expires(bench, visit):
    secret = visit("viewer").cookies["sctnode_login"]
    with bench.database.reading() as session:
        assert logins.holder_of(session, secret, utc_now())
        assert not logins.holder_of(session, secret, utc_now() + timedelta(hours=13))


def test_an_admins_changes_to_an_account_take_effect_at_once(visit):
    admin, first, second = visit("admin"), visit("physicist", "first"), visit("viewer", "second")
    admin.press("/accounts/first", role="viewer")
    assert first.get("/uploads").status_code == 403
    admin.press("/accounts/first", password="another password")
    admin.press("/accounts/second/remove")
    assert [client.get("/api/jobs").status_code for client in (first, second)] == [401, 401]
    assert admin.press("/accounts/admin/remove").status_code == 400
    admin.press("/accounts", name="third", role="physicist", password=PASSWORD)
    assert [each["name"] for each in admin.get("/api/accounts").json()] == ["admin", "first", "third"]


def test_changing_ones_own_password_needs_the_current_one(visit):
    client, new = visit("viewer", "maria"), {"new": "battery staple", "again": "battery staple"}
    assert client.press("/password", current="wrong", **new).status_code == 400
    assert client.press("/password", current=PASSWORD, **new).url.path == "/login"
    assert client.post("/login", data=MARIA | {"password": "battery staple"}, follow_redirects=False).is_redirect


def test_a_bad_account_is_not_made(account):
    account("maria")
    for name in ("maria", "Maria", "two words", "node", ".."):
        with pytest.raises(SctnodeError):
            account(name)
    with pytest.raises(SctnodeError):
        users.hashed("short")


def test_a_form_needs_its_own_logins_token_and_this_site_as_its_origin(bench, visit):
    bench.push_fraction()
    client, other = visit("physicist"), visit("admin")
    own = {"csrf_token": client.csrf_token}
    refused = [
        client.post("/jobs/1/cancel"),
        client.post("/api/jobs/1/cancel", json={}),
        client.post("/logout"),
        client.post("/jobs/1/cancel", data={"csrf_token": other.csrf_token}),
        client.post("/jobs/1/cancel", data=own, headers={"Sec-Fetch-Site": "same-site"}),
        client.post("/login", data=MARIA, headers={"Origin": "http://other.invalid"}),
    ]
    assert ([answer.status_code for answer in refused], bench.states) == ([403] * 6, ["queued"])
    client.post("/jobs/1/cancel", data=own, headers={"Origin": "http://testserver"})
    assert bench.states == ["cancelled"]


def test_large_requests_are_refused(client):
    assert client.post("/login", data={"name": "x" * 70_000}).status_code == 413
    assert client.post("/login", content=iter([b"name=x"])).status_code == 411
    assert client.post("/api/uploads", headers={"Content-Length": str(2_000_000_001)}).status_code == 413


def test_every_answer_has_the_safe_headers(client):
    for answer in (client.get("/login"), client.get("/nothing"), client.post("/login", content=b"x" * 70_000)):
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert answer.headers["Cache-Control"] == "no-store"


def test_a_plain_connection_from_the_network_is_pointed_out(browser, account):
    account("maria")
    for url, warned in (("http://node.invalid", True), ("https://node.invalid", False), ("http://localhost", False)):
        assert ("not encrypted" in browser(base_url=url).get("/login").text) == warned


def test_https_is_served_with_a_secure_cookie(bench, account, tmp_path):
    account("maria")
    certificate, key = tmp_path / "web.crt", tmp_path / "web.key"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    app, web = create_app(bench.database, bench.config, list), Web(port=free_port(), tls_certificate=certificate)
    with pytest.raises(SctnodeError, match="tls_key"), serving(app, web):
        pass
    web, trust = web.model_copy(update={"tls_key": key}), ssl.create_default_context(cafile=certificate)
    with serving(app, web):
        answer = httpx2.post(f"{web.url}login", data=MARIA, verify=trust, trust_env=False, timeout=60)
    assert re.fullmatch(r"__Host-\S+; HttpOnly; Path=/; SameSite=lax; Secure", answer.headers["Set-Cookie"])
    assert "Strict-Transport-Security" in answer.headers


@pytest.mark.parametrize(("trusted", "address"), [([LOOPBACK], "192.0.2.7"), ([], LOOPBACK)])
def test_only_a_trusted_proxy_says_who_is_asking(bench, account, trusted, address):
    account("maria")
    web, forwarded = Web(port=free_port(), trusted_proxies=trusted), {"X-Forwarded-For": "192.0.2.7"}
    with serving(create_app(bench.database, bench.config, list), web):
        httpx2.post(f"{web.url}login", data=MARIA, headers=forwarded, trust_env=False, timeout=60)
    with bench.database.reading() as session:
        assert read_trail(session, AuditFilter(actor="maria"), 1)[0].detail == f"From {address}"
