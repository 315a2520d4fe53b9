import re
from contextlib import ExitStack
from functools import cache

import pytest
from fastapi.testclient import TestClient

from sctnode.accounts import logins, users
from sctnode.clock import utc_now
from sctnode.db.account_roles import AccountRole
from sctnode.web.app import create_app

_hashed = cache(users.hashed)


@pytest.fixture
def not_ready():
    return []


@pytest.fixture
def browser(bench, not_ready):
    """Makes clients of one application, which has the bench's configuration as of the first."""

    @cache
    def app():
        return create_app(bench.database, bench.config, lambda: not_ready)

    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(TestClient(app(), **options))


@pytest.fixture
def client(bench, browser):
    bench.configure(api_token="the-token")
    return browser()


@pytest.fixture
def account(bench):
    def add(name, role="physicist"):
        with bench.database.writing() as session:
            person = users.Person(name, AccountRole(role))
            users.add_account(session, person, _hashed("correct horse"), utc_now(), "setup")

    return add


@pytest.fixture
def visit(bench, browser, account):
    """Makes an account and a logged-in browser, without the slow password check. `press` posts a page's form."""

    def as_a(role, name=None):
        account(name := name or role, role)
        with bench.database.writing() as session:
            secret = logins.issue_api_token(session, name, logins.LOGIN_LIFETIME, utc_now(), "setup")
        client = browser(cookies={"sctnode_login": secret})
        client.csrf_token = re.search(r'name="csrf_token" value="(\w+)"', client.get("/password").text)[1]
        client.press = lambda path, **fields: client.post(path, data=fields | {"csrf_token": client.csrf_token})
        return client

    return as_a
