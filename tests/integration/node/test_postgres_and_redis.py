"""The production set-up: the same node on Postgres and Redis, with its worker in another process."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from clinic.bench import Bench, config_for
from clinic.peers import free_port, wait_for
from clinic.scans import SLICES, elekta_cbct
from clinic.services import redis_server
from sctnode.jobs import daily_doses  # noqa: F401 (its table)
from sctnode.jobs.database import open_database
from sctnode.jobs.tables import Base, Series


@pytest.fixture(params=["sqlite", "postgres"])
def bench(request, tmp_path):
    url = request.getfixturevalue("new_postgres_database")() if request.param == "postgres" else None
    config = config_for(tmp_path, database_url=url)
    with open_database(config) as database:
        yield Bench(database, config)


def test_the_migrations_build_the_tables_that_the_code_expects(bench):
    with bench.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_of_many_workers_only_one_claims_a_job(bench):
    bench.push_fraction()
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(bench.claim, [1] * 8))
    assert len(list(filter(None, claims))) == 1


def test_senders_that_push_one_series_at_once_make_one_job(bench):
    copies = elekta_cbct(), elekta_cbct()
    for first, second in zip(*copies, strict=True):
        second.SOPInstanceUID, second.SeriesInstanceUID = first.SOPInstanceUID, first.SeriesInstanceUID
    with ThreadPoolExecutor(8) as pool:
        kept = [each for (each,) in pool.map(bench.push, [*copies[0], *copies[1]])]
    with bench.database.reading() as session:
        assert (sum(kept), session.get_one(Series, 1).images, len(bench.jobs)) == (SLICES, SLICES, 1)


def test_a_job_outlives_an_emptied_broker_and_a_killed_worker(site, new_postgres_database, varian_example, tmp_path):
    redis_port = free_port()
    with redis_server(tmp_path, redis_port) as broker_url:
        urls = f'database_url = "{new_postgres_database()}"\nbroker_url = "{broker_url}"'
        site.configure(top=urls, limits="lease_s = 3\nconversion_attempts = 10")
        site.start_tps()
        site.start("node", "serve", *("--role", "listener", "--role", "scheduler", "--role", "web"))
        site.start("sender", "worker", "--queue", "send")
    site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
    wait_for(lambda: "the broker took no message" in site.log("node"), "a lost message")

    with redis_server(tmp_path, redis_port):
        site.start("converter", "worker", "--queue", "convert")
        wait_for(lambda: "Job 1 is running" in site.log("converter"), "the conversion")
        site.kill("converter")
        site.start("converter", "worker", "--queue", "convert")
        site.assert_one_series(site.wait_until("delivered"), len(varian_example.planning))
    assert not (site.folder / "data/sctnode.sqlite").exists()
