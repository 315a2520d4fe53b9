"""How quickly the queue page answers with many jobs, the review shows the next slice, and the weekly review opens.

    python tests/benchmarks/status_page.py [--jobs 100000] [--postgres] [--only queue|slices|weekly]

CPU time is given beside the time on the clock, which means little on a busy machine. The jobs and images are generated.
"""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import httpx2
import numpy as np
from playwright.sync_api import sync_playwright
from sqlalchemy import text

sys.path.insert(0, str(Path(__file__).parents[1]))

from clinic.bench import Bench, config_for
from clinic.peers import free_port
from clinic.reviews import box_structure
from clinic.services import postgres_server
from clinic.visitors import web_bench
from clinic.weeks import Weeks
from sctnode.accounts import logins, users
from sctnode.db.account_roles import AccountRole
from sctnode.db.database import open_database
from sctnode.db.tables import Job, Series
from sctnode.imaging.findings import Finding
from sctnode.imaging.review import Review
from sctnode.imaging.volume import Grid
from sctnode.web.app import create_app
from sctnode.web.server import serving

SHAPE, SPACING_MM, STRUCTURES = (120, 400, 512), (3.0, 1.0, 1.0), 30
NEXT_SLICE = """([plane, key]) => new Promise(done => {
  const start = performance.now();
  const row = document.querySelector(`[data-plane=${plane}]`), before = row.dataset.index;
  const watcher = new MutationObserver(() => {
    if (row.dataset.index === before) return;
    watcher.disconnect();
    requestAnimationFrame(() => done(performance.now() - start));
  });
  watcher.observe(row, {attributes: true});
  row.querySelector("input").dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
})"""


def copy_jobs(bench, count):
    """Copies of the first job: 25 a patient, and one in 500 held."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    changes = {
        Series: {
            "id": "i + 10",
            "uid": "'2.25.' || i",
            "frame_uid": "'2.27.' || i",
            "patient_id": "'P' || (i / 25)",
            "patient_name": "'family' || (i / 25) || '^given'",
            "source": "'LINAC' || (i % 8)",
        },
        Job: {
            "id": "i",
            "cbct_id": "i + 10",
            "series_uid": "'2.26.' || i",
            "state": "CASE WHEN i % 500 = 0 THEN 'held' ELSE state END",
        },
    }
    with bench.database.writing() as session:
        for table, first in ((Series, bench.job.cbct_id), (Job, 1)):
            names = [column.name for column in table.__table__.columns]
            values = ", ".join(changes[table].get(name, name) for name in names)
            copies = f"{numbers} SELECT {values} FROM n, {table.__tablename__} WHERE id = {first}"
            session.execute(text(f"INSERT INTO {table.__tablename__} ({', '.join(names)}) {copies}"))
        for rest, columns in (
            ("deliveries", "destination, state, attempts, note, free_at"),
            ("events", "at, state, reason, actor"),
        ):
            copies = f"{numbers} SELECT i, {columns} FROM n, {rest} WHERE job_id = 1"
            session.execute(text(f"INSERT INTO {rest} (job_id, {columns}) {copies}"))
        if bench.config.database_url:
            session.execute(text("ANALYZE"))


def save_review(folder):
    """A noisy pelvis-sized cylinder, since noise is what makes a slice costly to compress."""
    _, y, x = np.ogrid[: SHAPE[0], -200:200, -256:256]
    body = np.broadcast_to((y / 150) ** 2 + (x / 220) ** 2 < 1, SHAPE)
    noise = np.random.default_rng(0).normal(0, 25, (4, 1, *SHAPE[1:])).astype(np.int16)
    layers = [np.where(body, 0, -1000).astype(np.int16) + each for each in noise[:3]]
    sizes = [140, *range(12, 11 + STRUCTURES)]
    structures = [box_structure(f"S{mm}", (-mm, -mm, -mm), (mm, mm, mm), "ORGAN") for mm in sizes]
    Review(Grid.axial(SHAPE, SPACING_MM), *layers, np.abs(noise[3]) * body, body, -1000, 0, tuple(structures)).save(
        folder
    )


def time_queue(url, secret, count):
    paths = ["", "?state=delivered", f"?page={count // 50}", "?search=family77", "?search=nobody", "?search=4321"]
    paths += ["?source=LINAC3", "?source=NONE", "?until=2001-01-01", "jobs/77", "jobs/77/course", "api/jobs"]
    print(f"{'Page':22} {'CPU ms':>8} {'clock ms':>9} {'least':>6}   medians of 7; a database server's CPU is left out")
    with httpx2.Client(base_url=url, cookies={"sctnode_login": secret}, trust_env=False, timeout=300) as client:
        for path in paths:
            client.get(path).raise_for_status()
            cpu, clock = zip(*(timed(lambda path=path: client.get(path)) for _ in range(7)), strict=True)
            print(f"/{path:21} {median(cpu):8.0f} {median(clock):9.0f} {min(clock):6.0f}", flush=True)


def timed(work):
    cpu, clock = time.process_time(), time.perf_counter()
    work()
    return 1000 * (time.process_time() - cpu), 1000 * (time.perf_counter() - clock)


def cpu_meter(page):
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    metrics = partial(tools.send, "Performance.getMetrics")
    return lambda: next(1000 * each["value"] for each in metrics()["metrics"] if each["name"] == "TaskDuration")


def time_slices(url, secret):
    """An arrow key finds its slice fetched ahead. A jump of five does not. CPU times include the fetch ahead."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(300_000)
        page.context.add_cookies([{"name": "sctnode_login", "value": secret, "url": url}])
        browser_ms = cpu_meter(page)

        def open_page():
            with page.expect_response("**/contours"):
                page.goto(f"{url}jobs/1/review")

        print(
            "Opening the review, with its contours: {:.0f} ms of the server's CPU, {:.0f} ms on the clock".format(
                *timed(open_page)
            )
        )
        page.wait_for_selector("[data-plane=sagittal][data-index]")
        print(f"{'Plane, key':18} {'server CPU ms':>14} {'page CPU ms':>12} {'clock ms':>9} {'least':>6}")
        for (number, plane), key in product(enumerate(("axial", "coronal", "sagittal"), 1), ("ArrowUp", "PageUp")):
            page.keyboard.press(str(number))
            server, drawing, clock = time.process_time(), browser_ms(), []
            for _ in range(9):
                clock.append(page.evaluate(NEXT_SLICE, [plane, key]))
                page.wait_for_timeout(300)
            server, drawing = 1000 * (time.process_time() - server) / 9, (browser_ms() - drawing) / 9
            print(f"{plane:9}{key:9} {server:14.0f} {drawing:12.0f} {median(clock):9.0f} {min(clock):6.0f}", flush=True)


def time_weekly_review(folder):
    """A patient of 35 CBCTs and 40 structures, among 20 of 5 CBCTs. The last image is as large as a pelvis."""
    with web_bench(folder) as bench, sync_playwright() as playwright:
        for number in range(20, -1, -1):
            weeks = Weeks(bench, f"P{number}", structures=40)
            for day in range(5 if number else 35):
                weeks.scan(-day / 5, gy=2.0 if day == 34 else None)
            weeks.sum(27)
        save_review(folder / bench.job.result.review)
        with playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser:
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.set_default_timeout(300_000)
            bench.log_in(page)
            browser_ms = cpu_meter(page)
            print(f"{'Page':12} {'server CPU ms':>14} {'page CPU ms':>12} {'clock ms':>9}   medians of 5")
            for name, url, ready in (
                ("A patient", weeks.url, "[data-shown]"),
                ("The list", bench.url("patients"), "h1"),
            ):
                rows = []
                for _ in range(6):
                    server, clock = timed(lambda url=url, ready=ready: (page.goto(url), page.wait_for_selector(ready)))
                    rows.append((server, browser_ms(), clock))  # each document's count starts at zero
                print("{:12} {:14.0f} {:12.0f} {:9.0f}".format(name, *np.median(rows[1:], 0)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--only", choices=("queue", "slices", "weekly"))
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(postgres_server())() if options.postgres else None
        config = config_for(folder, database_url=url, web={"port": free_port()})
        bench = Bench(stack.enter_context(open_database(config)), config)
        bench.push_fraction()
        files = tuple(f"results/1/CT.{number:04}.dcm" for number in range(100))
        bench.convert(files=files, review="review", checks=(Finding("overlap", None, 1, 25, "%"),) * 15)
        bench.send()
        with bench.database.writing() as session:
            users.add_account(session, users.Person("timer", AccountRole.VIEWER), "", bench.now, "setup")
            secret = logins.issue_api_token(session, "timer", logins.LOGIN_LIFETIME, bench.now, "setup")
        stack.enter_context(serving(create_app(bench.database, config, list), config.web))
        if options.only in (None, "queue"):
            copy_jobs(bench, options.jobs)
            time_queue(config.web.url, secret, options.jobs)
        if options.only in (None, "slices"):
            save_review(folder / "review")
            time_slices(config.web.url, secret)
        if options.only in (None, "weekly"):
            time_weekly_review(folder / "weekly")


if __name__ == "__main__":
    main()
