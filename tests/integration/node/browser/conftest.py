import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from clinic.visitors import web_bench


@pytest.fixture(scope="package")
def chromium():
    path = shutil.which("chromium")
    assert path, "install Debian's chromium"
    expect.set_options(timeout=240_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def page(chromium):
    """No script may break, nothing may offend the content policy, and nothing may come from elsewhere."""
    faults = []
    with chromium.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(240_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture(scope="package")
def shared_bench(tmp_path_factory):
    with web_bench(tmp_path_factory.mktemp("web")) as bench:
        yield bench


@pytest.fixture
def bench(shared_bench, page):
    """A node of only the web role, with Maria logged in. The tests share it, so each brings its own patients."""
    shared_bench.log_in(page)
    yield shared_bench
    page.close()
